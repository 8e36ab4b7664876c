//! Which namespaces have a finished snapshot of which image.

use std::sync::Arc;

use dashmap::DashMap;
use kube::Client;
use sandgate_webhook::{Kind, SnapshotImages, snapshot_keys};
use serde::{Deserialize, de::IgnoredAny};
use uuid::Uuid;

use super::{
    Collection,
    collection::Object,
    index::{Freshness, Index, Writer},
};

#[derive(Default)]
pub struct Snapshots {
    /// The uid and the namespace of each snapshot that has the key.
    by_key: DashMap<String, Vec<(Uuid, String)>>,
    pub freshness: Freshness,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct SnapshotStatus {
    phase: String,
    containers: Vec<ContainerSnapshot>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerSnapshot {
    image_uri: String,
    image_digest: Option<String>,
}

impl Snapshots {
    pub fn watch(client: &Client) -> Arc<Self> {
        Writer::follow(Self::collection(client))
    }

    pub async fn list(client: &Client) -> kube::Result<Arc<Self>> {
        Writer::once(Self::collection(client)).await
    }

    fn collection(client: &Client) -> Collection {
        Collection::new(client, &super::resource(Kind::SandboxSnapshot), None)
    }
}

impl SnapshotImages for Snapshots {
    fn namespaces(&self, key: &str) -> Option<Vec<String>> {
        let found = self.by_key.get(key);
        let holders = found.iter().flat_map(|holders| holders.iter());
        let mut namespaces: Vec<_> = holders.map(|(_, namespace)| namespace.clone()).collect();
        namespaces.dedup();
        self.freshness.is_listed().then_some(namespaces)
    }
}

impl Index for Snapshots {
    const KIND: &str = "SandboxSnapshots";
    /// Early releases of OpenSandbox have none.
    const OPTIONAL: bool = true;
    type Spec = IgnoredAny;
    type Status = SnapshotStatus;
    type Key = String;

    /// The image's name is in the status before anything has been pushed, and proves nothing until then.
    fn insert(
        &self,
        Object { metadata, status, .. }: Object<IgnoredAny, SnapshotStatus>,
    ) -> Option<Vec<String>> {
        let containers = status.filter(|status| status.phase == "Succeed")?.containers;
        let keys = containers.iter().flat_map(|container| {
            snapshot_keys(&container.image_uri, container.image_digest.as_deref())
        });
        let keys: Vec<_> = keys.collect();
        for key in &keys {
            let mut holders = self.by_key.entry(key.clone()).or_default();
            holders.retain(|(uid, _)| *uid != metadata.uid);
            holders.push((metadata.uid, metadata.namespace.clone()));
        }
        Some(keys)
    }

    fn remove(&self, uid: Uuid, key: &String) {
        self.by_key.remove_if_mut(key, |_, holders| {
            holders.retain(|(holder, _)| *holder != uid);
            holders.is_empty()
        });
    }

    fn freshness(&self) -> &Freshness {
        &self.freshness
    }
}
