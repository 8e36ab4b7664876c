//! Tenants, Projects and Memberships as cluster resources. docs/tenants.md describes each field.

mod resolve;
mod schema;
mod settings;
#[cfg(test)]
mod tests;
mod validity;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::{
    resolve::{Resolved, Site, Trouble, resolve},
    schema::definitions,
    settings::{OPEN_SERVICES, SANDBOXES},
    validity::check_validity,
};
use crate::{
    Namespace, Origin, TenantName,
    access::{Issuer, Role, Who},
    policy::Quantity,
};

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

/// The name of everything that is provisioned in a namespace.
pub const PROVISIONED: &str = "sandgate";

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

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub uid: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Written by the leader. It records who holds what, so that every replica settles a conflict the
/// same way, and for the present owner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// Set once the namespace is provisioned. Until then nobody has access to it.
    pub namespace: Option<Namespace>,
    pub keys: Vec<String>,
    /// A tenant's server and issuers, and the project that each bound key was first found with.
    pub holds: Vec<String>,
    /// `Delete` for as long as Kubernetes may delete the namespace with this object.
    #[serde(rename = "deletionPolicy")]
    pub deletion_policy: DeletionPolicy,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
        self.status
            .conditions
            .iter()
            .find(|it| it.kind == "Ready" && it.observed_generation == self.metadata.generation)
    }
}

/// What a Tenant and a Project both say about their namespace.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Space {
    pub namespace: Option<Namespace>,
    pub adopt_namespace: bool,
    pub deletion_policy: DeletionPolicy,
    pub policy: Map<String, Value>,
    pub limits: Map<String, Value>,
    pub quota: BTreeMap<String, Value>,
    pub inherit: Option<Inherit>,
}

pub type Quota = BTreeMap<String, Quantity>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inherit {
    pub secrets: Vec<String>,
    pub config_maps: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TenantSpec {
    pub display_name: String,
    pub keys: Vec<KeySpec>,
    pub members: Vec<MemberSpec>,
    pub issuers: Vec<Issuer>,
    pub upstream: Option<UpstreamSpec>,
    pub max_projects: usize,
    #[serde(flatten)]
    pub space: Space,
}

#[derive(Clone, Debug, Deserialize)]
pub struct UpstreamSpec {
    url: String,
}

impl UpstreamSpec {
    fn origin(&self) -> Option<Origin> {
        self.url.parse().ok()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeySpec {
    pub name: TenantName,
    pub sha256: String,
    pub role: Role,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(rename = "createdBy", skip_serializing_if = "Option::is_none")]
    pub created_by: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<String>,
    pub role: Role,
}

impl MemberSpec {
    pub fn who(&self, tenant: &TenantName) -> Result<Who, &'static str> {
        match (&self.user, &self.group, &self.service_account) {
            (Some(name), None, None) => Who::of("user", name, tenant),
            (None, Some(name), None) => Who::of("group", name, tenant),
            (None, None, Some(name)) => Who::of("service_account", name, tenant),
            _ => Err("name one user, group or service account"),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ProjectSpec {
    pub tenant: String,
    pub name: String,
    /// Made by the tenant's own admin, who may then delete it.
    #[serde(default, rename = "selfService")]
    pub self_service: bool,
    #[serde(flatten)]
    pub space: Space,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MembershipSpec {
    pub tenant: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    #[serde(default)]
    pub invited: bool,
    pub expires: Option<Timestamp>,
    #[serde(flatten)]
    pub member: MemberSpec,
}

#[derive(Clone, Default)]
pub struct Objects {
    pub tenants: Vec<Arc<Object<TenantSpec>>>,
    pub projects: Vec<Arc<Object<ProjectSpec>>>,
    pub memberships: Vec<Arc<Object<MembershipSpec>>>,
}
