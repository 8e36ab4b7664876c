//! The OpenSandbox objects that admission understands.

use serde::Serialize;
use serde_json::Value;

use crate::review::GroupVersionKind;

pub const GROUP: &str = "sandbox.opensandbox.io";
pub const VERSION: &str = "v1alpha1";

/// The label that holds the id which the server gave a sandbox.
pub const ID_LABEL: &str = "opensandbox.io/id";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Kind {
    BatchSandbox,
    Pool,
    SandboxSnapshot,
    /// Made directly, in a provisioned namespace. It is its own template.
    Pod,
}

impl Kind {
    /// OpenSandbox's own.
    pub const ALL: [Self; 3] = [Self::BatchSandbox, Self::Pool, Self::SandboxSnapshot];

    pub fn of(gvk: &GroupVersionKind) -> Option<Self> {
        if gvk.is("", "Pod") {
            return Some(Self::Pod);
        }
        let known = gvk.group == GROUP && gvk.version == VERSION;
        Self::ALL.into_iter().find(|kind| known && kind.name() == gvk.kind)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::BatchSandbox => "BatchSandbox",
            Self::Pool => "Pool",
            Self::Pod => "Pod",
            Self::SandboxSnapshot => "SandboxSnapshot",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::BatchSandbox => "batchsandboxes",
            Self::Pool => "pools",
            Self::Pod => "pods",
            Self::SandboxSnapshot => "sandboxsnapshots",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub kind: Kind,
    pub json: &'a Value,
}

impl<'a> Object<'a> {
    pub fn new(kind: Kind, json: Option<&'a Value>) -> Option<Self> {
        json.filter(|json| json.is_object()).map(|json| Self { kind, json })
    }

    /// A snapshot has no pod template, and that of a sandbox taken from a pool is null.
    pub fn template(self) -> Option<&'a Value> {
        let template = self.template_path().iter().fold(self.json, |json, step| &json[step]);
        (self.kind != Kind::SandboxSnapshot && !template.is_null()).then_some(template)
    }

    pub fn template_path(self) -> &'static [&'static str] {
        if self.kind == Kind::Pod { &[] } else { &["spec", "template"] }
    }

    /// Null unless this is a BatchSandbox that has some.
    pub fn shard_patches(self) -> &'a Value {
        if self.kind == Kind::BatchSandbox {
            &self.json["spec"]["shardPatches"]
        } else {
            &Value::Null
        }
    }

    pub fn annotation(self, key: &str) -> &'a Value {
        &self.json["metadata"]["annotations"][key]
    }
}
