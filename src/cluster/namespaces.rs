//! Which namespaces exist.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, ResourceExt,
    core::PartialObjectMeta,
    runtime::watcher::{Config, Event},
};

use crate::live::Live;

/// The names of all namespaces; `None` until the first full list has arrived.
pub type Namespaces = Option<HashSet<String>>;

pub fn watch_namespaces(client: Client) -> Arc<Live<Namespaces>> {
    let namespaces = Live::new(None);
    let (live, mut names) = (namespaces.clone(), HashSet::new());
    let api = Api::<PartialObjectMeta<Namespace>>::all(client);
    super::watch("namespaces", api, Config::default(), move |event| {
        let changed = match event {
            Event::Init => {
                names.clear();
                false
            }
            Event::InitApply(namespace) => {
                names.insert(namespace.name_any());
                false
            }
            Event::InitDone => true,
            Event::Apply(namespace) => names.insert(namespace.name_any()),
            Event::Delete(namespace) => names.remove(&namespace.name_any()),
        };
        if changed {
            live.set(Some(names.clone()));
        }
    });
    namespaces
}
