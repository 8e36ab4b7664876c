//! An index of one kind of object, which a watch keeps current.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use kube::runtime::watcher::Event;
use serde::de::DeserializeOwned;
use uuid::Uuid;

pub use super::watch::Freshness;
use super::{Collection, collection::Object, watch::Watch};

/// What is kept of the objects of one kind, under keys of its own choosing.
pub trait Index: Default + Send + Sync + 'static {
    /// For the log.
    const KIND: &str;
    /// Whether a cluster may lack this kind.
    const OPTIONAL: bool = false;
    type Spec: Clone + DeserializeOwned + Send + 'static;
    type Status: Clone + DeserializeOwned + Send + 'static;
    type Key: PartialEq + Send;

    /// Adds or replaces an object's entries, and returns their keys. `None` if it is to have none.
    fn insert(&self, object: Object<Self::Spec, Self::Status>) -> Option<Vec<Self::Key>>;

    fn remove(&self, uid: Uuid, key: &Self::Key);

    fn freshness(&self) -> &Freshness;
}

/// The writing side of an index.
pub struct Writer<I: Index> {
    pub index: Arc<I>,
    /// The keys that each object was last seen with, by its uid.
    keys: HashMap<Uuid, Vec<I::Key>>,
    /// Those that the list under way has yet to show.
    unlisted: HashSet<Uuid>,
}

impl<I: Index> Writer<I> {
    pub fn new() -> Self {
        Self { index: Arc::default(), keys: HashMap::new(), unlisted: HashSet::new() }
    }

    /// Follows the collection for as long as the process runs.
    pub fn follow(collection: Collection) -> Arc<I> {
        let mut writer = Self::new();
        let index = writer.index.clone();
        writer.watch(collection).start(move |event, _| writer.handle(event));
        index
    }

    /// Fills an index once, for a command that must not wait on a failing watch.
    pub async fn once(collection: Collection) -> kube::Result<Arc<I>> {
        let mut writer = Self::new();
        let watch = writer.watch(collection);
        watch.list(Duration::from_secs(60), &mut |event, _| writer.handle(event)).await?;
        Ok(writer.index)
    }

    pub fn apply(&mut self, object: Object<I::Spec, I::Status>) {
        let uid = object.metadata.uid;
        let (before, now) = (self.keys.remove(&uid), self.index.insert(object));
        for key in
            before.iter().flatten().filter(|key| now.as_ref().is_none_or(|now| !now.contains(key)))
        {
            self.index.remove(uid, key);
        }
        self.keys.extend(now.map(|keys| (uid, keys)));
    }

    pub fn delete(&mut self, uid: Uuid) {
        for key in self.keys.remove(&uid).unwrap_or_default() {
            self.index.remove(uid, &key);
        }
    }

    fn watch(&self, collection: Collection) -> Watch {
        let freshness = self.index.freshness().clone();
        Watch { optional: I::OPTIONAL, freshness, ..Watch::new(I::KIND, collection) }
    }

    fn handle(&mut self, event: Event<Object<I::Spec, I::Status>>) {
        match event {
            Event::Init => self.unlisted = self.keys.keys().copied().collect(),
            Event::InitApply(object) | Event::Apply(object) => {
                self.unlisted.remove(&object.metadata.uid);
                self.apply(object);
            }
            Event::InitDone => {
                std::mem::take(&mut self.unlisted).into_iter().for_each(|uid| self.delete(uid))
            }
            Event::Delete(object) => self.delete(object.metadata.uid),
        }
    }
}
