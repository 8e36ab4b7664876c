//! Keeps an index current, and knows when it is not.
//!
//! A watch that has lost its API server looks just like a quiet one. So each is asked to end after a
//! few seconds, and the index counts as current only while they do so on time.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::TryStreamExt;
use kube::api::WatchEvent;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;
use uuid::Uuid;

use super::{Collection, collection::Object};

const WATCH: Duration = Duration::from_secs(4);
const GRACE: Duration = Duration::from_secs(2);
const LIST: Duration = Duration::from_secs(300);
const RETRY: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(5)];

/// What is kept of the objects of one kind, under keys of its own choosing.
pub trait Index: Default + Send + Sync + 'static {
    /// For the log.
    const KIND: &str;
    /// Whether a cluster may lack this kind.
    const OPTIONAL: bool = false;
    type Spec: Clone + DeserializeOwned + Send;
    type Status: Clone + DeserializeOwned + Send;
    type Key: PartialEq + Send;

    /// Adds or replaces an object's entries, and returns their keys. `None` if it is to have none.
    fn insert(&self, object: Object<Self::Spec, Self::Status>) -> Option<Vec<Self::Key>>;

    fn remove(&self, uid: Uuid, key: &Self::Key);

    fn freshness(&self) -> &Freshness;
}

#[derive(Default)]
pub struct Freshness {
    listed: AtomicBool,
    current: AtomicBool,
}

impl Freshness {
    pub fn is_listed(&self) -> bool {
        self.listed.load(Ordering::Acquire)
    }

    /// Whether the API server was heard from within the last few seconds, with nothing missed.
    pub fn is_current(&self) -> bool {
        self.current.load(Ordering::Acquire)
    }
}

/// The writing side of an index.
pub struct Writer<I: Index> {
    pub index: Arc<I>,
    /// The keys that each object was last seen with, by its uid.
    keys: HashMap<Uuid, Vec<I::Key>>,
}

impl<I: Index> Writer<I> {
    pub fn new() -> Self {
        Self { index: Arc::default(), keys: HashMap::new() }
    }

    /// Follows the collection for as long as the process runs.
    pub fn follow(collection: Collection) -> Arc<I> {
        let writer = Self::new();
        let index = writer.index.clone();
        tokio::spawn(writer.keep_current(collection));
        index
    }

    /// Fills an index once, for a command that must not wait on a failing watch.
    pub async fn once(collection: Collection) -> kube::Result<Arc<I>> {
        let mut writer = Self::new();
        writer.list(&collection).await?;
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

    /// Returns the version to watch from, unless the cluster lacks an optional kind.
    async fn list(&mut self, collection: &Collection) -> kube::Result<Option<String>> {
        let mut unseen: HashSet<_> = self.keys.keys().copied().collect();
        let visit = |object: Object<I::Spec, I::Status>| {
            unseen.remove(&object.metadata.uid);
            self.apply(object);
        };
        let version = match collection.each(visit).await {
            Err(kube::Error::Api(status)) if status.code == 404 && I::OPTIONAL => None,
            listed => Some(listed?),
        };
        unseen.into_iter().for_each(|uid| self.delete(uid));
        self.index.freshness().listed.store(true, Ordering::Release);
        Ok(version)
    }

    async fn keep_current(mut self, collection: Collection) {
        let (mut version, mut pause) = (None, RETRY[0]);
        loop {
            let outcome = match &mut version {
                Some(version) => timeout(WATCH + GRACE, self.watch(&collection, version)).await,
                None => {
                    let listed = timeout(LIST, self.list(&collection)).await;
                    listed.map(|listed| {
                        version = listed?;
                        Ok(version.is_some())
                    })
                }
            };
            let current = matches!(outcome, Ok(Ok(true)));
            self.index.freshness().current.store(current, Ordering::Release);
            match outcome {
                Ok(Ok(_)) => {}
                // Our version is too old, or after a restore too new.
                Ok(Err(kube::Error::Api(status))) if matches!(status.code, 410 | 504) => {
                    version = None
                }
                Ok(Err(error)) => warn!(%error, "cannot watch {}; trying again", I::KIND),
                Err(_) => warn!("the watch of {} is silent; trying again", I::KIND),
            }
            if current {
                pause = RETRY[0];
            } else {
                sleep(pause).await;
                pause = RETRY[1].min(pause * 2);
            }
        }
    }

    /// Whether it lasted its time, and so has brought all that there was.
    async fn watch(&mut self, collection: &Collection, version: &mut String) -> kube::Result<bool> {
        let began = Instant::now();
        let events =
            collection.watch::<Object<I::Spec, I::Status>>(version, WATCH.as_secs() as u32);
        let mut events = pin!(events.await?);
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    version.clone_from(&object.metadata.resource_version);
                    self.apply(object);
                }
                WatchEvent::Deleted(object) => {
                    *version = object.metadata.resource_version;
                    self.delete(object.metadata.uid);
                }
                WatchEvent::Bookmark(mark) => *version = mark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            }
        }
        Ok(began.elapsed() >= WATCH.mul_f32(0.9))
    }
}
