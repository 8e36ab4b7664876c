//! A workload, as the JSON of a review has it.

use serde_json::Value;

use crate::Kind;

/// The label that holds the id which the server gave a sandbox.
pub const ID_LABEL: &str = "opensandbox.io/id";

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
        let steps = self.kind.description().template?;
        Some(steps.iter().fold(self.json, |json, step| &json[step]))
            .filter(|template| !template.is_null())
    }

    pub fn template_path(self) -> &'static [&'static str] {
        self.kind.description().template.unwrap_or_default()
    }

    /// Null unless this is a BatchSandbox that has some.
    pub fn shard_patches(self) -> &'a Value {
        self.field(self.kind.description().shard_patches)
    }

    /// The value at one of the pointers of its kind's description, or null.
    pub fn field(self, pointer: Option<&str>) -> &'a Value {
        pointer.and_then(|pointer| self.json.pointer(pointer)).unwrap_or(&Value::Null)
    }

    pub fn annotation(self, key: &str) -> &'a Value {
        &self.json["metadata"]["annotations"][key]
    }
}
