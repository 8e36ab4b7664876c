//! Which namespaces exist.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, api::ApiResource, runtime::watcher::Event};
use uuid::Uuid;

use super::{Collection, Object, watch::Watch};
use crate::util::watched::Watched;

/// The uid of each namespace, by its name; `None` until the first full list has arrived.
pub type Namespaces = Option<HashMap<String, Uuid>>;

pub fn watch_namespaces(client: &Client) -> Arc<Watched<Namespaces>> {
    let namespaces = Watched::new(None);
    let (watched, mut uids) = (namespaces.clone(), HashMap::new());
    Watch::new("namespace-names", collection(client)).start(move |event: Event<Object>, _| {
        let changed = match event {
            Event::Init => {
                uids.clear();
                false
            }
            Event::InitApply(Object { metadata, .. }) => {
                uids.insert(metadata.name, metadata.uid);
                false
            }
            Event::InitDone => true,
            Event::Apply(Object { metadata, .. }) => {
                uids.insert(metadata.name, metadata.uid) != Some(metadata.uid)
            }
            Event::Delete(namespace) => uids.remove(&namespace.metadata.name).is_some(),
        };
        if changed {
            watched.set(Some(uids.clone()));
        }
    });
    namespaces
}

pub async fn list_namespaces(client: &Client) -> kube::Result<Arc<Watched<Namespaces>>> {
    let mut uids = HashMap::new();
    let add = |Object { metadata, .. }: Object| _ = uids.insert(metadata.name, metadata.uid);
    collection(client).each(add).await?;
    Ok(Watched::new(Some(uids)))
}

fn collection(client: &Client) -> Collection {
    Collection::new(client, &ApiResource::erase::<Namespace>(&()), None).metadata_only()
}
