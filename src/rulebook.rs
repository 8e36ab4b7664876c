//! What the admission rules need beside an object, for everything that applies them.

use std::sync::Arc;

use jiff::Timestamp;
use sandgate_tenancy::Directory;
use sandgate_webhook::{Context, SandboxIds, Settings};

use crate::{cluster::Sandboxes, live::Live};

#[derive(Clone)]
pub struct Rulebook {
    pub directory: Arc<Live<Directory>>,
    pub settings: Arc<Settings>,
    pub sandboxes: Option<Arc<Sandboxes>>,
}

impl Rulebook {
    /// Calls `judge` with the state of this moment.
    pub fn now<T>(&self, judge: impl FnOnce(Context) -> T) -> T {
        judge(Context {
            directory: &self.directory.get(),
            settings: &self.settings,
            ids: self.sandboxes.as_deref().map(|sandboxes| sandboxes as &dyn SandboxIds),
            now: Timestamp::now(),
        })
    }
}
