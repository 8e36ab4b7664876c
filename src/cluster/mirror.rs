//! A local copy of the objects of one kind, which tells whoever waits when it has changed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
    runtime::watcher::{Config, Event},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::Notify;
use tracing::error;

/// By namespace if the kind has one, and otherwise by name. So a watch of a namespaced kind must be
/// for one name.
pub type Items<T> = HashMap<String, Arc<T>>;

pub struct Mirror<T>(Arc<Mutex<Option<Items<T>>>>);

impl<T: DeserializeOwned + Send + Sync + 'static> Mirror<T> {
    pub fn start(
        what: &'static str,
        client: &Client,
        resource: &ApiResource,
        config: Config,
        changed: Arc<Notify>,
    ) -> Self {
        let (mirror, mut listing) = (Self(Arc::default()), Items::new());
        let ours = Self(mirror.0.clone());
        let api = Api::<DynamicObject>::all_with(client.clone(), resource);
        super::watch(what, api, config, move |event| {
            match event {
                Event::Init => return listing.clear(),
                Event::InitApply(object) => return put(&mut listing, &object),
                Event::InitDone => *ours.lock() = Some(std::mem::take(&mut listing)),
                Event::Apply(object) => {
                    ours.lock().iter_mut().for_each(|items| put(items, &object))
                }
                Event::Delete(object) => {
                    ours.lock().iter_mut().for_each(|items| drop(items.remove(key(&object))))
                }
            }
            changed.notify_one();
        });
        mirror
    }

    /// `None` until the first full list has arrived.
    pub fn items(&self) -> Option<Items<T>> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Items<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn key(object: &DynamicObject) -> &str {
    object.metadata.namespace.as_deref().or(object.metadata.name.as_deref()).unwrap_or_default()
}

fn put<T: DeserializeOwned>(items: &mut Items<T>, object: &DynamicObject) {
    let mut json = json!(object);
    json["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
    match serde_json::from_value(json) {
        Ok(item) => drop(items.insert(key(object).to_owned(), Arc::new(item))),
        Err(error) => {
            error!(name = key(object), %error, "ignoring an object that cannot be read; apply `sandgate crds` again");
            items.remove(key(object));
        }
    }
}
