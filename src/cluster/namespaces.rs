//! Which namespaces exist.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, api::ApiResource, runtime::watcher::Event};

use super::{Collection, Object, watch::Watch};
use crate::live::Live;

/// The names of all namespaces; `None` until the first full list has arrived.
pub type Namespaces = Option<HashSet<String>>;

pub fn watch_namespaces(client: Client) -> Arc<Live<Namespaces>> {
    let namespaces = Live::new(None);
    let (live, mut names) = (namespaces.clone(), HashSet::new());
    let all = Collection::new(&client, &ApiResource::erase::<Namespace>(&()), None);
    Watch::new("namespace-names", all.metadata_only()).start(move |event: Event<Object>, _| {
        let changed = match event {
            Event::Init => {
                names.clear();
                false
            }
            Event::InitApply(namespace) => {
                names.insert(namespace.metadata.name);
                false
            }
            Event::InitDone => true,
            Event::Apply(namespace) => names.insert(namespace.metadata.name),
            Event::Delete(namespace) => names.remove(&namespace.metadata.name),
        };
        if changed {
            live.set(Some(names.clone()));
        }
    });
    namespaces
}
