//! Watches the cluster and the directory, and works out which tenants each change concerns.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use k8s_openapi::api::{core::v1::Namespace, storage::v1::StorageClass};
use kube::{
    Client,
    api::{ApiResource, ObjectMeta},
    core::PartialObjectMetaExt,
    runtime::{reflector::store::Writer, watcher::Event},
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::{
    sync::{Notify, mpsc::UnboundedSender},
    time::sleep,
};

use super::{Context, TenantKey, fence::ManagedResource, namespaces::Namespaces, plan::Plan};
use crate::k8s::{Collection, Packed, Store};

/// Changes that come together are taken together.
const GATHER: Duration = Duration::from_millis(30);

/// How soon a replica notices that it leads again.
const LEADER_POLL: Duration = Duration::from_millis(500);

pub struct Stores {
    namespaces: Store<Value>,
    pub storage_classes: Store<IgnoredAny>,
    /// In the order of [`ManagedResource::ALL`].
    pub managed: [Store<Packed>; ManagedResource::ALL.len()],
    changes: Arc<(Mutex<Changes>, Notify)>,
}

/// What has changed since the last look.
#[derive(Default)]
struct Changes {
    everything: bool,
    /// The namespaces that have changed themselves.
    namespaces: HashSet<String>,
    /// Those in which a managed resource has.
    contents: HashSet<String>,
}

impl Stores {
    pub fn start(client: &Client) -> Self {
        type Note = fn(&mut Changes, &str);
        fn store<T: DeserializeOwned + Send + Sync + 'static>(
            (kind, collection): (String, Collection),
            changes: &Arc<(Mutex<Changes>, Notify)>,
            note: Note,
        ) -> Store<T> {
            let shared = changes.clone();
            Store::start(&kind, collection, move |key| {
                let mut changes = shared.0.lock().unwrap_or_else(PoisonError::into_inner);
                match key {
                    Some(key) => note(&mut changes, key),
                    None => changes.everything = true,
                }
                shared.1.notify_one();
            })
        }
        let changes = Arc::default();
        let all = |resource: ApiResource| {
            (resource.plural.clone(), Collection::new(client, &resource, None))
        };
        let managed = ManagedResource::ALL.map(|managed| {
            let (kind, collection) = all(managed.resource());
            let ours = collection.fields(&format!("metadata.name={}", managed.name()));
            store((kind, ours), &changes, |changes, name| _ = changes.contents.insert(name.into()))
        });
        Self {
            namespaces: store(
                all(ApiResource::erase::<Namespace>(&())),
                &changes,
                |changes, name| {
                    changes.namespaces.insert(name.into());
                },
            ),
            storage_classes: store(
                all(ApiResource::erase::<StorageClass>(&())),
                &changes,
                |changes, _| {
                    changes.everything = true;
                },
            ),
            managed,
            changes,
        }
    }

    fn are_listed(&self) -> bool {
        self.namespaces.is_listed()
            && self.storage_classes.is_listed()
            && self.managed.iter().all(Store::is_listed)
    }

    fn take_changes(&self) -> Changes {
        std::mem::take(&mut self.changes.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Keeps the context's state and the controller's `keys` current, and sends each tenant that is `due`.
pub async fn follow(
    context: &Context,
    mut keys: Writer<TenantKey>,
    due: UnboundedSender<TenantKey>,
) {
    let (controller, stores) = (&context.controller, &context.stores);
    let mut updates = match &controller.views {
        Some(views) => views.subscribe(),
        None => controller.file.subscribe(),
    };
    keys.apply_watcher_event(&Event::InitDone);
    let mut was_leading = false;
    loop {
        let is_replanned = tokio::select! {
            () = stores.changes.1.notified() => false,
            _ = updates.changed() => true,
            () = sleep(LEADER_POLL) => false,
        };
        sleep(GATHER).await;
        let is_loaded = controller.views.as_ref().is_none_or(|views| views.get().is_some());
        let leads = controller.leader.is_leader() && is_loaded && stores.are_listed();
        let mut changes = stores.take_changes();
        changes.everything |= !std::mem::replace(&mut was_leading, leads);
        if !leads {
            // No retry may act on a plan that is not kept current.
            *context.state.write().unwrap_or_else(PoisonError::into_inner) = Default::default();
            keys.apply_watcher_event(&Event::Init);
            keys.apply_watcher_event(&Event::InitDone);
            continue;
        }
        let plan = (is_replanned || changes.everything).then(|| Plan::of(controller));

        let state = &mut *context.state.write().unwrap_or_else(PoisonError::into_inner);
        let mut concerned = apply(changes, plan, state, context);
        for name in concerned.drain() {
            let exists = state.0.tenants.contains_key(&name);
            let key = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() }
                .into_response_partial();
            if exists {
                keys.apply_watcher_event(&Event::Apply(key.clone()));
                let _ = due.send(key);
            } else {
                keys.apply_watcher_event(&Event::Delete(key));
                context.failures.remove(&name);
            }
        }
    }
}

/// Returns the names of the tenants that the changes concern, those that have gone included.
fn apply(
    changes: Changes,
    new_plan: Option<Plan>,
    (plan, namespaces): &mut (Plan, Namespaces),
    context: &Context,
) -> HashSet<String> {
    let mut concerned = HashSet::new();
    if new_plan.is_some() || !changes.namespaces.is_empty() {
        context.waiting.retain(|name| {
            concerned.insert(name.clone());
            false
        });
    }
    if let Some(new) = new_plan {
        concerned.extend(plan.differences(&new).cloned());
        *plan = new;
    }
    if changes.everything {
        *namespaces = Namespaces::new(context.stores.namespaces.items().unwrap_or_default());
        concerned.extend(plan.tenants.keys().cloned());
    }
    // A namespace that loses its label, or goes, concerns the tenant that had it.
    for name in &changes.namespaces {
        concerned.extend(namespaces.tenant_of(name).map(str::to_owned));
        namespaces.set(name, context.stores.namespaces.get(name));
    }
    let changed = changes.namespaces.iter().chain(&changes.contents);
    concerned.extend(changed.filter_map(|name| namespaces.tenant_of(name)).map(str::to_owned));
    concerned
}
