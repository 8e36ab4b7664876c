//! What the admission rules need beside an object, for everything that applies them.

use std::sync::Arc;

use jiff::Timestamp;
use sandgate_tenancy::Directory;
use sandgate_webhook::{Context, SandboxIds, Settings, SnapshotImages};

use crate::{
    k8s::{Namespaces, Sandboxes, Snapshots},
    util::watched::Watched,
};

#[derive(Clone)]
pub struct AdmissionState {
    pub directory: Arc<Watched<Directory>>,
    pub settings: Arc<Settings>,
    /// These three are absent with no cluster.
    pub sandboxes: Option<Arc<Sandboxes>>,
    pub snapshots: Option<Arc<Snapshots>>,
    pub namespaces: Option<Arc<Watched<Namespaces>>>,
}

impl AdmissionState {
    /// Whether the first lists from the cluster have arrived, if there are to be any.
    pub fn is_listed(&self) -> bool {
        self.sandboxes.as_ref().is_none_or(|sandboxes| sandboxes.freshness.is_listed())
            && self.snapshots.as_ref().is_none_or(|snapshots| snapshots.freshness.is_listed())
    }

    /// Calls `judge` with the state of this moment.
    pub fn now<T>(&self, judge: impl FnOnce(Context) -> T) -> T {
        let namespaces = self.namespaces.as_ref().map(|watched| watched.get());
        judge(Context {
            directory: &self.directory.get(),
            settings: &self.settings,
            ids: self.sandboxes.as_deref().map(|sandboxes| sandboxes as &dyn SandboxIds),
            snapshots: self.snapshots.as_deref().map(|snapshots| snapshots as &dyn SnapshotImages),
            namespaces: namespaces.as_deref().and_then(Option::as_ref),
            now: Timestamp::now(),
        })
    }
}
