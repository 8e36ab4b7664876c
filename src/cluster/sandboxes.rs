//! Which namespace has which sandbox id, and where its pod is, from a watch of metadata alone.

mod follow;

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use dashmap::DashMap;
use kube::{
    Api, Client,
    api::{DynamicObject, ListParams, ObjectMeta},
    core::PartialObjectMeta,
    runtime::watcher::Event,
};
use sandgate_webhook::{ID_LABEL, Kind, SandboxIds, server_id};
use uuid::Uuid;

use super::Sandbox;

type Metadata = PartialObjectMeta<DynamicObject>;

#[derive(Default)]
pub struct Sandboxes {
    /// One holder each, unless there were duplicates before sandgate came.
    holders: DashMap<Uuid, Vec<Holder>>,
    listed: AtomicBool,
    current: AtomicBool,
}

struct Holder {
    uid: Uuid,
    namespace: Box<str>,
    /// The server finds a sandbox by name. Absent if that is not its id.
    sandbox: Option<Arc<Sandbox>>,
}

impl SandboxIds for Sandboxes {
    fn is_elsewhere(&self, id: Uuid, namespace: &str) -> Option<bool> {
        let elsewhere = |holder: &Holder| *holder.namespace != *namespace;
        self.is_listed().then(|| self.holders.get(&id).is_some_and(|it| it.iter().any(elsewhere)))
    }
}

impl Sandboxes {
    pub fn watch(client: Client) -> Arc<Self> {
        let index = Index::default();
        let sandboxes = index.sandboxes.clone();
        tokio::spawn(follow::follow(Self::api(client), index));
        sandboxes
    }

    /// Fills the index once, from pages, for a command that must not wait on a failing watch.
    pub async fn list(client: &Client) -> kube::Result<Arc<Self>> {
        let mut index = Index::default();
        index.list(&Self::api(client.clone())).await?;
        Ok(index.sandboxes)
    }

    fn api(client: Client) -> Api<Metadata> {
        Api::all_with(client, &super::resource(Kind::BatchSandbox))
    }

    /// The namespace that has this id, unless `namespace` has it too.
    pub fn only_outside(&self, id: Uuid, namespace: &str) -> Option<Box<str>> {
        let holders = self.holders.get(&id)?;
        let at_home = holders.iter().any(|holder| *holder.namespace == *namespace);
        holders.first().filter(|_| !at_home).map(|holder| holder.namespace.clone())
    }

    pub fn find(&self, namespace: &str, id: &str) -> Option<Arc<Sandbox>> {
        let holders = self.holders.get(&exact_id(id)?)?;
        holders.iter().filter(|it| *it.namespace == *namespace).find_map(|it| it.sandbox.clone())
    }

    /// Whether the API server was heard from within the last few seconds, with nothing missed.
    pub fn is_current(&self) -> bool {
        self.current.load(Ordering::Acquire)
    }

    pub fn is_listed(&self) -> bool {
        self.listed.load(Ordering::Acquire)
    }
}

/// The writing side.
#[derive(Default)]
struct Index {
    sandboxes: Arc<Sandboxes>,
    /// The id that each object was last seen with, by its uid.
    ids: HashMap<Uuid, Uuid>,
    /// During a new list, the objects that it has not brought yet.
    unseen: HashSet<Uuid>,
}

impl Index {
    async fn list(&mut self, api: &Api<Metadata>) -> kube::Result<String> {
        self.apply(Event::Init);
        let labelled = ListParams::default().labels(ID_LABEL);
        let version = super::list(api, labelled, |it| self.apply(Event::InitApply(it))).await?;
        self.apply(Event::InitDone);
        Ok(version)
    }

    fn apply(&mut self, event: Event<Metadata>) {
        match event {
            Event::Init => self.unseen = self.ids.keys().copied().collect(),
            Event::InitApply(object) | Event::Apply(object) => drop(self.insert(object.metadata)),
            Event::Delete(object) => {
                uid(&object.metadata).into_iter().for_each(|it| self.remove(it))
            }
            Event::InitDone => {
                std::mem::take(&mut self.unseen).into_iter().for_each(|uid| self.remove(uid));
                self.sandboxes.listed.store(true, Ordering::Release);
            }
        }
    }

    fn insert(&mut self, metadata: ObjectMeta) -> Option<()> {
        let uid = uid(&metadata)?;
        let id = metadata.labels.as_ref().and_then(|labels| server_id(labels.get(ID_LABEL)?));
        self.unseen.remove(&uid);
        if self.ids.get(&uid) != id.as_ref() {
            self.remove(uid);
        }
        let named = metadata.name.as_deref().and_then(exact_id) == id;
        let sandbox = named.then(|| Arc::new(Sandbox::of(uid, &metadata)));
        let holder = Holder { uid, namespace: metadata.namespace?.into(), sandbox };
        let mut holders =
            self.sandboxes.holders.entry(id?).or_insert_with(|| Vec::with_capacity(1));
        holders.retain(|holder| holder.uid != uid);
        holders.push(holder);
        self.ids.insert(uid, id?);
        Some(())
    }

    fn remove(&mut self, uid: Uuid) {
        let Some(id) = self.ids.remove(&uid) else { return };
        self.sandboxes.holders.remove_if_mut(&id, |_, holders| {
            holders.retain(|holder| holder.uid != uid);
            holders.is_empty()
        });
    }
}

/// Names are case-sensitive.
fn exact_id(name: &str) -> Option<Uuid> {
    server_id(name).filter(|_| !name.bytes().any(|byte| byte.is_ascii_uppercase()))
}

fn uid(metadata: &ObjectMeta) -> Option<Uuid> {
    metadata.uid.as_ref()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn follows_changes_and_a_new_list() {
        let [uid, first, second] = [1, 2, 3].map(Uuid::from_u128);
        let object = |id: Uuid| {
            let metadata = json!({ "uid": uid, "namespace": "ns-b", "labels": { ID_LABEL: id } });
            serde_json::from_value(json!({ "metadata": metadata })).unwrap()
        };
        let mut index = Index::default();
        for (event, expected) in [
            (Event::InitApply(object(first)), [None, None]),
            (Event::InitDone, [Some(true), Some(false)]),
            (Event::Apply(object(second)), [Some(false), Some(true)]),
            (Event::Init, [Some(false), Some(true)]),
            (Event::InitDone, [Some(false), Some(false)]),
        ] {
            index.apply(event);
            assert_eq!(
                [first, second].map(|id| index.sandboxes.is_elsewhere(id, "ns-a")),
                expected
            );
        }
        assert!(index.sandboxes.holders.is_empty());
    }
}
