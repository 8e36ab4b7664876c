//! Tenants, Projects and Memberships as cluster resources. docs/tenants.md describes each field.

mod resolve;
mod schema;
mod settings;
mod spec;
#[cfg(test)]
mod tests;
mod validity;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::{
    resolve::{DesiredNamespace, NotReady, Resolved, resolve},
    schema::definitions,
    settings::{OPEN_SERVICES, SANDBOXES},
    spec::{
        DeletionPolicy, Inherit, KeySpec, MemberSpec, MembershipSpec, ProjectSpec, Space, Tenant,
        TenantSpec,
    },
    validity::check_validity,
};
use crate::{Namespace, policy::Quantity};

pub const GROUP: &str = "sandgate.io";
pub const VERSION: &str = "v1alpha1";

/// On a provisioned namespace, the tenant's uid. Unlike its name, no later tenant has it.
pub const TENANT_ID_LABEL: &str = "sandgate.io/tenant-id";

/// On a provisioned namespace, the uid of the Tenant or Project that has it.
pub const OWNER_LABEL: &str = "sandgate.io/owner";

/// On a namespace, the Unix time at which its data begins. The server's database may hold older
/// snapshots and templates under the same name, and those are an earlier namespace's. Unlike
/// `creationTimestamp`, it survives a restore from a backup.
pub const DATA_SINCE_LABEL: &str = "sandgate.io/data-since";

/// Who made a Tenant, Project or Membership: a subject of the gateway's, or a Kubernetes user.
pub const CREATED_BY_ANNOTATION: &str = "sandgate.io/created-by";

/// The name of what is provisioned in a namespace.
pub const PROVISIONED: &str = "sandgate";

/// The name of the second NetworkPolicy there, which lets the tenant's pods reach each other.
pub const PEERS_POLICY: &str = "sandgate-peers";

#[derive(Clone, Debug, Deserialize)]
pub struct Object<Spec> {
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub resource_version: String,
    pub creation_timestamp: Timestamp,
    pub deletion_timestamp: Option<Timestamp>,
    pub owner_references: Vec<Owner>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub uid: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Written by the leader. It records who holds what, so that every replica settles a conflict the
/// same way, and for the present owner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Status {
    /// Set once the namespace is provisioned. Until then nobody has access to it.
    pub namespace: Option<Namespace>,
    /// The digests of the keys that this tenant holds.
    pub keys: Vec<String>,
    /// A tenant's server and issuers, and the project that each bound key was first found with.
    pub holds: Vec<String>,
    /// `Delete` for as long as Kubernetes may delete the namespace with this object.
    #[serde(rename = "deletionPolicy")]
    pub deletion_policy: DeletionPolicy,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: Timestamp,
}

impl<Spec> Object<Spec> {
    /// The `Ready` condition, if it is about the present spec.
    pub fn ready(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| {
            condition.kind == "Ready" && condition.observed_generation == self.metadata.generation
        })
    }
}

pub type Quota = BTreeMap<String, Quantity>;

#[derive(Clone, Default)]
pub struct Objects {
    pub tenants: Vec<Arc<Object<TenantSpec>>>,
    pub projects: Vec<Arc<Object<ProjectSpec>>>,
    pub memberships: Vec<Arc<Object<MembershipSpec>>>,
}
