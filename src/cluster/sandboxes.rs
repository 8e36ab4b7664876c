//! Which namespace has which sandbox id, from a watch of metadata alone.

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
    runtime::watcher::{Config, Event},
};
use sandgate_webhook::{ID_LABEL, Kind, SandboxIds, server_id};
use uuid::Uuid;

#[derive(Default)]
pub struct Sandboxes {
    /// One holder each, unless there were duplicates before sandgate came.
    holders: DashMap<Uuid, Vec<Holder>>,
    listed: AtomicBool,
}

struct Holder {
    uid: Uuid,
    namespace: Box<str>,
}

impl SandboxIds for Sandboxes {
    fn is_elsewhere(&self, id: Uuid, namespace: &str) -> Option<bool> {
        let elsewhere = |holder: &Holder| *holder.namespace != *namespace;
        self.is_listed().then(|| self.holders.get(&id).is_some_and(|it| it.iter().any(elsewhere)))
    }
}

impl Sandboxes {
    pub fn watch(client: Client) -> Arc<Self> {
        let mut index = Index::default();
        let sandboxes = index.sandboxes.clone();
        let config = Config::default().labels(ID_LABEL);
        super::watch("BatchSandboxes", Self::api(client), config, move |event| index.apply(event));
        sandboxes
    }

    /// Fills the index once, from pages, for a command that must not wait on a failing watch.
    pub async fn list(client: &Client) -> kube::Result<Arc<Self>> {
        let mut index = Index::default();
        let (api, labelled) = (Self::api(client.clone()), ListParams::default().labels(ID_LABEL));
        super::each(&api, labelled, |object| index.apply(Event::InitApply(object))).await?;
        index.apply(Event::InitDone);
        Ok(index.sandboxes)
    }

    fn api(client: Client) -> Api<PartialObjectMeta<DynamicObject>> {
        Api::all_with(client, &super::resource(Kind::BatchSandbox))
    }

    /// The namespace that has this id, unless `namespace` has it too.
    pub fn only_outside(&self, id: Uuid, namespace: &str) -> Option<Box<str>> {
        let holders = self.holders.get(&id)?;
        let at_home = holders.iter().any(|holder| *holder.namespace == *namespace);
        holders.first().filter(|_| !at_home).map(|holder| holder.namespace.clone())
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
    fn apply(&mut self, event: Event<PartialObjectMeta<DynamicObject>>) {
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
            let holder = Holder { uid, namespace: metadata.namespace?.into() };
            self.sandboxes.holders.entry(id?).or_default().push(holder);
            self.ids.insert(uid, id?);
        }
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
