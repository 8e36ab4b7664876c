//! Which namespace has which sandbox id, and where its pod is said to be, from a watch of metadata alone.

use std::sync::Arc;

use dashmap::DashMap;
use kube::Client;
use sandgate_webhook::{ID_LABEL, Kind, SandboxIds, server_id};
use serde::de::IgnoredAny;
use uuid::Uuid;

use super::{
    Collection, Sandbox,
    collection::Object,
    index::{Freshness, Index, Writer},
};

#[derive(Default)]
pub struct Sandboxes {
    /// One holder each, unless there were duplicates before sandgate came.
    holders: DashMap<Uuid, Vec<Holder>>,
    pub freshness: Freshness,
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
        let found = || self.holders.get(&id).is_some_and(|holders| holders.iter().any(elsewhere));
        self.freshness.is_listed().then(found)
    }
}

impl Sandboxes {
    pub fn watch(client: &Client) -> Arc<Self> {
        Writer::follow(Self::collection(client))
    }

    pub async fn list(client: &Client) -> kube::Result<Arc<Self>> {
        Writer::once(Self::collection(client)).await
    }

    fn collection(client: &Client) -> Collection {
        Collection::new(client, &super::resource(Kind::BatchSandbox), None)
            .metadata_only()
            .labels(ID_LABEL)
    }

    /// The namespace that has this id, unless `namespace` has it too.
    pub fn only_outside(&self, id: Uuid, namespace: &str) -> Option<Box<str>> {
        let holders = self.holders.get(&id)?;
        let at_home = holders.iter().any(|holder| *holder.namespace == *namespace);
        holders.first().filter(|_| !at_home).map(|holder| holder.namespace.clone())
    }

    pub fn find(&self, namespace: &str, id: &str) -> Option<Arc<Sandbox>> {
        let holders = self.holders.get(&exact_id(id)?)?;
        holders
            .iter()
            .filter(|holder| *holder.namespace == *namespace)
            .find_map(|holder| holder.sandbox.clone())
    }
}

impl Index for Sandboxes {
    const KIND: &str = "BatchSandboxes";
    type Spec = IgnoredAny;
    type Status = IgnoredAny;
    type Key = Uuid;

    fn insert(&self, Object { metadata, .. }: Object) -> Option<Vec<Uuid>> {
        let (uid, id) = (metadata.uid, server_id(metadata.labels.get(ID_LABEL)?)?);
        let mut sandbox = (exact_id(&metadata.name) == Some(id)).then(|| Sandbox::of(&metadata));
        let mut holders = self.holders.entry(id).or_insert_with(|| Vec::with_capacity(1));
        let earlier =
            holders.extract_if(.., |holder| holder.uid == uid).find_map(|holder| holder.sandbox);
        match (earlier, &mut sandbox) {
            (Some(earlier), Some(now)) => now.succeed(&earlier),
            (Some(earlier), None) => earlier.note_gone(),
            (None, _) => {}
        }
        holders.push(Holder {
            uid,
            namespace: metadata.namespace.into(),
            sandbox: sandbox.map(Arc::new),
        });
        Some(vec![id])
    }

    fn remove(&self, uid: Uuid, id: &Uuid) {
        self.holders.remove_if_mut(id, |_, holders| {
            let gone = holders
                .extract_if(.., |holder| holder.uid == uid)
                .filter_map(|holder| holder.sandbox);
            gone.for_each(|sandbox| sandbox.note_gone());
            holders.is_empty()
        });
    }

    fn freshness(&self) -> &Freshness {
        &self.freshness
    }
}

/// Names are case-sensitive.
fn exact_id(name: &str) -> Option<Uuid> {
    server_id(name).filter(|_| !name.bytes().any(|byte| byte.is_ascii_uppercase()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(id: Uuid, address: &str) -> Object {
        let annotations =
            json!({ "sandbox.opensandbox.io/endpoints": json!([address]).to_string() });
        let metadata = json!({
            "uid": Uuid::max(), "name": id, "namespace": "ns-b", "labels": { ID_LABEL: id },
            "annotations": annotations, "managedFields": [{ "time": "9999-12-31T23:59:59Z" }],
        });
        serde_json::from_value(json!({ "metadata": metadata })).unwrap()
    }

    #[test]
    fn follows_a_changed_id_and_a_deletion() {
        let [first, second] = [2, 3].map(Uuid::from_u128);
        let mut writer = Writer::<Sandboxes>::new();
        let held = |writer: &Writer<Sandboxes>| {
            [first, second].map(|id| writer.index.only_outside(id, "ns-a").is_some())
        };
        writer.apply(object(first, ""));
        assert_eq!(
            (held(&writer), writer.index.is_elsewhere(first, "ns-a")),
            ([true, false], None)
        );
        writer.apply(object(second, ""));
        assert_eq!(held(&writer), [false, true]);
        writer.delete(Uuid::max());
        assert!(writer.index.holders.is_empty());
    }

    #[test]
    fn a_sandbox_has_moved_once_its_address_changes_or_it_is_gone() {
        let (id, mut writer) = (Uuid::from_u128(2), Writer::<Sandboxes>::new());
        let mut at = |address| {
            writer.apply(object(id, address));
            writer.index.find("ns-b", &id.to_string()).unwrap()
        };
        let seen = [at("10.0.0.1"), at("10.0.0.2"), at("10.0.0.2")];
        assert_eq!(
            seen.each_ref().map(|sandbox| sandbox.moved.is_cancelled()),
            [true, false, false]
        );
        writer.delete(Uuid::max());
        assert!(seen.iter().all(|sandbox| sandbox.moved.is_cancelled()));
    }
}
