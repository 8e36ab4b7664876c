//! The leader's work: a fenced namespace for each tenant and project, and the status that says so.
//!
//! Each pass compares what should be with local copies of what is, and writes only the difference.

mod allot;
mod claim;
mod demand;
mod fence;
mod inherit;
mod quota;
mod status;
mod tenant;

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use k8s_openapi::api::{core::v1::Namespace, storage::v1::StorageClass};
use kube::{Client, api::ApiResource};
use sandgate_tenancy::{
    Directory,
    file::Reserved,
    resources::{Inherit, PROVISIONED, Quota, Site, Space},
};
use serde_json::Value;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

pub use self::{claim::FILE_PREFIX, demand::Demand, fence::Provisioning};
use self::{claim::Namespaces, fence::Part, tenant::Outcome};
use crate::{
    cluster::{Collection, Items, Mirror, Packed},
    leader::Leader,
    live::Live,
    registry::short_hash,
    tenants::resources::Views,
};

const CONCURRENCY: usize = 16;
const GATHER: Duration = Duration::from_millis(30);

/// How soon what failed is tried again.
const RETRY: Duration = Duration::from_secs(2);

/// Inherited Secrets are not watched, since that would take access to all Secrets.
const COPY_INTERVAL: Duration = Duration::from_secs(10);

pub struct Controller {
    pub client: Client,
    pub leader: Leader,
    pub provisioning: Provisioning,
    pub reserved: Reserved,
    pub own_user: String,
    pub file: Arc<Live<Directory>>,
    pub directory: Arc<Live<Directory>>,
    /// Absent when only the file's tenants are provisioned.
    pub views: Option<Views>,
}

/// The cluster as one pass sees it.
struct Seen {
    namespaces: Namespaces,
    storage_classes: Vec<String>,
    parts: [Items<Packed>; 4],
}

/// A tenant's last pass. It stands until something that it read has changed, or `again`.
struct Done {
    inputs: u64,
    again: Option<Instant>,
    outcomes: Vec<Outcome>,
}

impl Controller {
    pub async fn run(self) {
        while !self.leader.is_leader() {
            sleep(Duration::from_millis(100)).await;
        }
        let changed = Arc::new(Notify::new());
        let all = |resource: &ApiResource| Collection::new(&self.client, resource, None);
        let mirror = |resource: ApiResource| {
            Mirror::<Value>::start(&resource.plural, all(&resource), changed.clone())
        };
        let namespaces = mirror(ApiResource::erase::<Namespace>(&()));
        let classes = mirror(ApiResource::erase::<StorageClass>(&()));
        let parts = Part::ALL.map(|part| {
            let ours = all(&part.resource()).fields(&format!("metadata.name={PROVISIONED}"));
            Mirror::<Packed>::start(&part.resource().plural, ours, changed.clone())
        });
        let mut updates =
            self.views.as_ref().map_or_else(|| self.file.subscribe(), |views| views.subscribe());
        let (mut done, hasher) = (HashMap::new(), RandomState::new());
        let mut due = Instant::now();
        loop {
            tokio::select! {
                () = changed.notified() => {}
                _ = updates.changed() => {}
                () = tokio::time::sleep_until(due) => {}
            }
            sleep(GATHER).await;
            due = Instant::now() + RETRY;
            let [Some(a), Some(b), Some(c), Some(d)] = parts.each_ref().map(Mirror::items) else {
                continue;
            };
            let (Some(namespaces), Some(classes)) = (namespaces.items(), classes.items()) else {
                continue;
            };
            if !self.leader.is_leader() {
                done.clear();
                continue;
            }
            let mut storage_classes: Vec<_> = classes.into_keys().collect();
            storage_classes.sort();
            let seen = Seen {
                namespaces: Namespaces::new(namespaces),
                storage_classes,
                parts: [a, b, c, d],
            };
            self.pass(&seen, &mut done, &hasher).await;
        }
    }

    async fn pass(&self, seen: &Seen, done: &mut HashMap<String, Done>, hasher: &RandomState) {
        let (views, file, directory) =
            (self.views.as_ref().map(|views| views.get()), self.file.get(), self.directory.get());
        let view = match views.as_deref() {
            Some(None) => return,
            view => view.and_then(Option::as_ref),
        };
        let of_file = self.sites_of(&file);
        let mut tenants: BTreeMap<&str, Vec<&Site>> = BTreeMap::new();
        for site in view.iter().flat_map(|view| &view.resolved.sites).chain(&of_file) {
            tenants.entry(&site.tenant_uid).or_default().push(site);
        }
        done.retain(|uid, _| tenants.contains_key(uid.as_str()));
        let others = claim::Others::new(&file, view.map(|view| &view.objects), &self.reserved);

        let mut work = Vec::new();
        for (uid, sites) in tenants {
            let claims: Vec<_> =
                sites.iter().map(|site| claim::choose(site, &seen.namespaces, &others)).collect();
            let inputs = hasher.hash_one(tenant::inputs(&sites, &claims, seen));
            let stands = |done: &Done| {
                done.inputs == inputs && done.again.is_none_or(|at| Instant::now() < at)
            };
            if !done.get(uid).is_some_and(stands) {
                work.push((uid, sites, claims, inputs));
            }
        }
        let results = stream::iter(work).map(|(uid, sites, claims, inputs)| async move {
            let outcomes = self.reconcile(&sites, claims, seen).await;
            let copies = sites.iter().any(|site| site.inherit != Inherit::default());
            let troubled = outcomes.iter().any(|it| it.trouble.is_some());
            let wait = troubled.then_some(RETRY).or(copies.then_some(COPY_INTERVAL));
            (
                uid.to_owned(),
                Done { inputs, again: wait.map(|wait| Instant::now() + wait), outcomes },
            )
        });
        // Boxed, or the compiler cannot tell that the closure is `Send`.
        done.extend(results.boxed().buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await);
        if let Some(view) = view {
            let outcomes = done
                .values()
                .flat_map(|done| &done.outcomes)
                .map(|it| (it.uid.as_str(), it))
                .collect();
            status::write(&self.client, view, &outcomes, &directory).await;
        }
    }

    /// The operator wrote these namespaces down, so they are adopted.
    fn sites_of(&self, file: &Directory) -> Vec<Site> {
        let tenants = file.tenants().iter().filter(|_| self.provisioning.file_tenants);
        let site = |it: &Arc<sandgate_tenancy::Tenant>| Site {
            uid: format!(
                "{}{}",
                claim::FILE_PREFIX,
                short_hash(&format!("{}/{}", it.name, it.namespace), 32)
            ),
            object_name: String::new(),
            tenant: it.name.clone(),
            tenant_uid: format!("{}{}", claim::FILE_PREFIX, short_hash(it.name.as_str(), 32)),
            project: None,
            space: Space {
                namespace: Some(it.namespace.clone()),
                adopt_namespace: true,
                ..Space::default()
            },
            policy: it.policy.clone(),
            limits: it.limits.clone(),
            quota: Quota::new(),
            inherit: Inherit::default(),
            held: None,
        };
        tenants.map(site).collect()
    }
}
