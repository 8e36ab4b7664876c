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
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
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
        super::watch(what, api, config.page_size(super::PAGE), move |event| {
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

/// An object as text, which takes a tenth of the memory, for one that is seldom read.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub struct Packed {
    pub version: Box<str>,
    text: Box<str>,
}

impl From<Value> for Packed {
    fn from(object: Value) -> Self {
        let version = object["metadata"]["resourceVersion"].as_str().unwrap_or_default().into();
        Self { version, text: object.to_string().into() }
    }
}

impl Packed {
    pub fn unpack(&self) -> Option<Value> {
        serde_json::from_str(&self.text).ok()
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
