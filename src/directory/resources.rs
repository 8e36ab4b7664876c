//! Feeds the cluster's Tenants, Projects and Memberships into the directory, on every replica.

use std::{collections::HashMap, fs, sync::Arc, time::Duration};

use kube::Client;
use sandgate_tenancy::{
    Directory, PolicyDigest, TenantName,
    resources::{Objects, Resolved, resolve},
};
use serde::de::DeserializeOwned;
use tokio::{sync::Notify, task::block_in_place, time::sleep};
use tracing::error;

use super::{TenantsFile, registry::Registry};
use crate::{
    audit::{Audit, Record},
    k8s::{Collection, Store, own_resource},
    metrics::METRICS,
    util::{files::read_text, text, watched::Watched},
};

/// Changes that come together are taken together.
const GATHER: Duration = Duration::from_millis(30);

/// How soon a changed file in `server_keys` is noticed.
const POLL: Duration = Duration::from_secs(5);

/// The objects, and what was made of them.
pub struct View {
    pub objects: Objects,
    pub resolved: Resolved,
    /// Each kind, and the resource version up to which its changes are in force.
    pub versions: [(&'static str, String); 3],
}

/// The keys of tenants' own servers, by the tenant's name.
type ServerKeys = HashMap<String, String>;

pub type Views = Arc<Watched<Option<View>>>;

/// The directory is partial until all three kinds have been listed.
pub fn follow(
    client: &Client,
    source: TenantsFile,
    file: Arc<Watched<Directory>>,
    audit: Audit,
) -> (Arc<Watched<Directory>>, Views) {
    fn store<T: DeserializeOwned + Send + Sync + 'static>(
        kind: &'static str,
        client: &Client,
        changed: &Arc<Notify>,
    ) -> Store<T> {
        let resource = own_resource(kind);
        let (all, changed) = (Collection::new(client, &resource, None), changed.clone());
        Store::start(&resource.plural, all, move |_| changed.notify_one())
    }
    let changed = Arc::new(Notify::new());
    let (tenants, projects) =
        (store("Tenant", client, &changed), store("Project", client, &changed));
    let memberships = store("Membership", client, &changed);
    let mut partial = Directory::default();
    partial.partial = true;
    let (directory, views) = (Watched::new(partial), Watched::new(None::<View>));
    let out = (directory.clone(), views.clone());
    let mut reloads = file.subscribe();
    crate::util::supervisor::spawn("resolving tenants", async move {
        let (mut last_server_keys, mut specs) = (ServerKeys::new(), Vec::new());
        loop {
            let polled = tokio::select! {
                () = changed.notified() => false,
                _ = reloads.changed() => false,
                () = sleep(POLL), if source.server_keys.is_some() => true,
            };
            sleep(GATHER).await;
            let (Some(tenants), Some(projects), Some(memberships)) =
                (tenants.versioned(), projects.versioned(), memberships.versioned())
            else {
                continue;
            };
            let versions =
                [("Tenant", tenants.1), ("Project", projects.1), ("Membership", memberships.1)];
            let objects = Objects {
                tenants: tenants.0.into_values().collect(),
                projects: projects.0.into_values().collect(),
                memberships: memberships.0.into_values().collect(),
            };
            let server_keys = block_in_place(|| source.server_keys());
            if polled && server_keys == last_server_keys {
                continue;
            }
            let mut resolved = block_in_place(|| source.with(&file.get(), &objects, &server_keys));
            last_server_keys = server_keys;
            let known = views.get();
            for refused in &resolved.refused_of_file {
                if !known.iter().any(|view| view.resolved.refused_of_file.contains(refused)) {
                    error!(
                        "ignoring {refused} in the tenants file: a Tenant or Project has it already"
                    );
                }
            }
            let current = std::mem::take(&mut resolved.directory);
            let mut record = Record::system("reload");
            (record.policy, record.tenants) = (Some(current.digest), Some(current.tenants().len()));
            METRICS.tenants.set(current.tenants().len() as i64);
            // A status that was merely written is no change.
            let is_news = std::mem::replace(&mut specs, generations(&objects)) != specs
                || current.digest != directory.get().digest;
            directory.set(current);
            views.set(Some(View { objects, resolved, versions }));
            if is_news {
                audit.record(record);
            }
        }
    });
    out
}

fn generations(objects: &Objects) -> Vec<(String, i64)> {
    let all = objects
        .tenants
        .iter()
        .map(|tenant| &tenant.metadata)
        .chain(objects.projects.iter().map(|project| &project.metadata));
    let all = all.chain(objects.memberships.iter().map(|membership| &membership.metadata));
    let mut generations: Vec<_> =
        all.map(|metadata| (metadata.uid.clone(), metadata.generation)).collect();
    generations.sort();
    generations
}

impl TenantsFile {
    /// The same once, for a command.
    pub async fn load_with_resources(&self, client: &Client) -> anyhow::Result<Directory> {
        let registry = Registry(client.clone());
        let objects = Objects {
            tenants: registry.list("Tenant").await?,
            projects: registry.list("Project").await?,
            memberships: Vec::new(),
        };
        Ok(self.with(&self.load()?.directory, &objects, &self.server_keys()).directory)
    }

    fn with(&self, file: &Directory, objects: &Objects, server_keys: &ServerKeys) -> Resolved {
        let secret = |(name, key): (&String, &String)| (name.clone(), key.as_str().into());
        let mut resolved =
            resolve(file, objects, &self.reserved, &server_keys.iter().map(secret).collect());
        resolved.directory.digest = PolicyDigest::of(&resolved.directory, &*self.settings);
        resolved
    }

    fn server_keys(&self) -> ServerKeys {
        let entries = self.server_keys.iter().flat_map(fs::read_dir).flatten().flatten();
        let read = |entry: fs::DirEntry| {
            let name = entry
                .file_name()
                .into_string()
                .ok()
                .filter(|name| name.parse::<TenantName>().is_ok())?;
            Some((name, text::secret(&read_text(&entry.path()).ok()?).to_owned()))
        };
        entries.filter_map(read).collect()
    }
}
