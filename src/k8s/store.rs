//! A local copy of the objects of one kind, which tells whoever waits when it has changed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use kube::runtime::watcher::Event;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tracing::error;

use super::{Collection, watch::Watch};

/// By namespace if the kind has one, and otherwise by name. So a watch of a namespaced kind must be
/// for one name.
pub type Items<T> = HashMap<String, Arc<T>>;

pub struct Store<T>(Arc<Mutex<Option<Contents<T>>>>);

/// The objects, and the collection's version when they last changed.
type Contents<T> = (Items<T>, String);

impl<T: DeserializeOwned + Send + Sync + 'static> Store<T> {
    /// `changed` gets the key of each object that has changed, or `None` after a full list.
    pub fn start(
        kind: &str,
        collection: Collection,
        changed: impl Fn(Option<&str>) + Send + 'static,
    ) -> Self {
        let (store, mut listing) = (Self(Arc::default()), Items::new());
        let ours = Self(store.0.clone());
        Watch::new(kind, collection).start(move |event: Event<Value>, version| {
            let changed_key = match &event {
                Event::Apply(object) | Event::Delete(object) => Some(key(object).to_owned()),
                _ => None,
            };
            let mut contents = ours.lock();
            match (event, contents.as_mut()) {
                (Event::Init, _) => return listing.clear(),
                (Event::InitApply(object), _) => return put(&mut listing, object),
                (Event::InitDone, _) => {
                    *contents = Some((std::mem::take(&mut listing), String::new()))
                }
                (Event::Apply(object), Some((items, _))) => put(items, object),
                (Event::Delete(object), Some((items, _))) => drop(items.remove(key(&object))),
                (_, None) => {}
            }
            contents.iter_mut().for_each(|(_, at)| version.clone_into(at));
            drop(contents);
            changed(changed_key.as_deref());
        });
        store
    }

    pub fn is_listed(&self) -> bool {
        self.lock().is_some()
    }

    pub fn get(&self, key: &str) -> Option<Arc<T>> {
        self.lock().as_ref()?.0.get(key).cloned()
    }

    /// `None` until the first full list has arrived.
    pub fn items(&self) -> Option<Items<T>> {
        Some(self.versioned()?.0)
    }

    pub fn versioned(&self) -> Option<Contents<T>> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Contents<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An object as text, which takes a tenth of the memory, for one that is seldom read.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub struct Packed(Box<str>);

impl From<Value> for Packed {
    fn from(object: Value) -> Self {
        Self(object.to_string().into())
    }
}

impl Packed {
    pub fn unpack(&self) -> Option<Value> {
        serde_json::from_str(&self.0).ok()
    }
}

fn key(object: &Value) -> &str {
    let metadata = &object["metadata"];
    metadata["namespace"].as_str().or(metadata["name"].as_str()).unwrap_or_default()
}

fn put<T: DeserializeOwned>(items: &mut Items<T>, mut object: Value) {
    let name = key(&object).to_owned();
    object["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
    match serde_json::from_value(object) {
        Ok(item) => drop(items.insert(name, Arc::new(item))),
        Err(error) => {
            items.remove(&name);
            error!(name, %error, "ignoring an object that cannot be read; apply `sandgate crds` again");
        }
    }
}
