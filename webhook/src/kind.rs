//! The kinds of workload that admission understands, and where each keeps what the rules read.

use serde::Serialize;

use crate::{
    review::GroupVersionKind,
    rules::shared_controller::types::{self, Decodes},
};

pub const GROUP: &str = "sandbox.opensandbox.io";
pub const VERSION: &str = "v1alpha1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Kind {
    BatchSandbox,
    Pool,
    SandboxSnapshot,
    /// Made directly, in a provisioned namespace.
    Pod,
}

/// One row of the table. A JSON pointer is absent where the kind has no such field.
pub(crate) struct Description {
    group: &'static str,
    version: &'static str,
    name: &'static str,
    plural: &'static str,
    /// The steps to its pod template. A Pod is its own.
    pub template: Option<&'static [&'static str]>,
    /// The patches that make its pods differ from the template.
    pub shard_patches: Option<&'static str>,
    /// How many pods it may have.
    pub replicas: Option<&'static str>,
    /// When the controller deletes it.
    pub expiry: Option<&'static str>,
    /// What the controller has its pods run.
    pub task: Option<&'static str>,
    /// What the shared controller decodes: each field of `spec` by itself, and `status`.
    pub decoded: &'static [(&'static str, Decodes)],
}

const BATCH_SANDBOX: Description = Description {
    group: GROUP,
    version: VERSION,
    name: "BatchSandbox",
    plural: "batchsandboxes",
    template: Some(&["spec", "template"]),
    shard_patches: Some("/spec/shardPatches"),
    replicas: Some("/spec/replicas"),
    expiry: Some("/spec/expireTime"),
    task: Some("/spec/taskTemplate"),
    decoded: &types::BATCH_SANDBOX,
};

const POOL: Description = Description {
    group: GROUP,
    version: VERSION,
    name: "Pool",
    plural: "pools",
    template: Some(&["spec", "template"]),
    shard_patches: None,
    replicas: Some("/spec/capacitySpec/poolMax"),
    expiry: None,
    task: None,
    decoded: &types::POOL,
};

const SANDBOX_SNAPSHOT: Description = Description {
    group: GROUP,
    version: VERSION,
    name: "SandboxSnapshot",
    plural: "sandboxsnapshots",
    template: None,
    shard_patches: None,
    replicas: None,
    expiry: None,
    task: None,
    decoded: &types::SANDBOX_SNAPSHOT,
};

const POD: Description = Description {
    group: "",
    version: "v1",
    name: "Pod",
    plural: "pods",
    template: Some(&[]),
    shard_patches: None,
    replicas: None,
    expiry: None,
    task: None,
    decoded: &[],
};

impl Kind {
    /// OpenSandbox's own.
    pub const ALL: [Self; 3] = [Self::BatchSandbox, Self::Pool, Self::SandboxSnapshot];

    pub(crate) const fn description(self) -> &'static Description {
        match self {
            Self::BatchSandbox => &BATCH_SANDBOX,
            Self::Pool => &POOL,
            Self::SandboxSnapshot => &SANDBOX_SNAPSHOT,
            Self::Pod => &POD,
        }
    }

    pub fn of(gvk: &GroupVersionKind) -> Option<Self> {
        Self::ALL.into_iter().chain([Self::Pod]).find(|kind| {
            let Description { group, version, name, .. } = kind.description();
            (*group, *version, *name) == (&gvk.group, &gvk.version, &gvk.kind)
        })
    }

    pub fn name(self) -> &'static str {
        self.description().name
    }

    pub const fn plural(self) -> &'static str {
        self.description().plural
    }
}
