//! What an operator writes in a Tenant, a Project and a Membership.
//!
//! The CustomResourceDefinitions are derived from these types. A field's doc comment is its description
//! there, and the API server refuses what the schema can tell is wrong.

#![expect(clippy::duplicated_attributes, reason = "it takes two columns of one type for the same")]

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Status,
    schema::{self, DNS_LABEL, OBJECT_NAME, SUBJECT, immutable},
};
use crate::{
    Limits, Namespace, Policy, TenantName,
    access::{ADMIN_HAS_ALL, Issuer, Member, Role, Scope, Subject},
};

/// A tenant, with a namespace of its own.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "sandgate.io",
    version = "v1alpha1",
    kind = "Tenant",
    category = "sandgate",
    status = "Status"
)]
#[kube(doc = "A tenant of sandgate")]
#[kube(printcolumn(name = "Display name", type_ = "string", json_path = ".spec.displayName"))]
#[kube(printcolumn(name = "Namespace", type_ = "string", json_path = ".status.namespace"))]
#[serde(default, rename_all = "camelCase")]
pub struct TenantSpec {
    /// A name for people.
    pub display_name: String,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub keys: Vec<KeySpec>,
    #[schemars(length(max = 1000))]
    pub members: Vec<MemberSpec>,
    pub issuers: Vec<Issuer>,
    pub upstream: Option<UpstreamSpec>,
    /// How many projects the tenant's admins may make.
    pub max_projects: usize,
    /// Whether pods may reach those in the tenant's other namespaces.
    pub connect_projects: bool,
    #[serde(flatten)]
    pub space: Space,
}

impl Default for TenantSpec {
    fn default() -> Self {
        let (display_name, keys, members, issuers, upstream, space) = Default::default();
        let (max_projects, connect_projects) = (10, false);
        Self {
            display_name,
            keys,
            members,
            issuers,
            upstream,
            max_projects,
            connect_projects,
            space,
        }
    }
}

/// A further namespace of a tenant.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "sandgate.io",
    version = "v1alpha1",
    kind = "Project",
    category = "sandgate",
    status = "Status"
)]
#[kube(doc = "A further namespace of a tenant")]
#[kube(printcolumn(name = "Tenant", type_ = "string", json_path = ".spec.tenant"))]
#[kube(printcolumn(name = "Namespace", type_ = "string", json_path = ".status.namespace"))]
#[serde(rename_all = "camelCase")]
pub struct ProjectSpec {
    /// The Tenant's name.
    #[schemars(pattern(DNS_LABEL), length(max = 512), transform = immutable)]
    pub tenant: String,
    /// Its name within the tenant.
    #[schemars(pattern(DNS_LABEL), length(max = 512), transform = immutable)]
    pub name: String,
    /// Whether the tenant's own admin made it, and so may delete it.
    #[serde(default)]
    pub self_service: bool,
    #[serde(flatten)]
    pub space: Space,
}

/// A role in a tenant or project, for one user, group or service account.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "sandgate.io",
    version = "v1alpha1",
    kind = "Membership",
    category = "sandgate",
    status = "Status"
)]
#[kube(doc = "A role in a tenant or project")]
#[kube(printcolumn(name = "Tenant", type_ = "string", json_path = ".spec.tenant"))]
#[kube(printcolumn(name = "Project", type_ = "string", json_path = ".spec.project"))]
#[kube(printcolumn(name = "User", type_ = "string", json_path = ".spec.user"))]
#[kube(printcolumn(name = "Group", type_ = "string", json_path = ".spec.group"))]
#[kube(printcolumn(name = "Account", type_ = "string", json_path = ".spec.serviceAccount"))]
#[kube(printcolumn(name = "Role", type_ = "string", json_path = ".spec.role"))]
#[kube(printcolumn(name = "Scope", type_ = "string", json_path = ".spec.scope"))]
pub struct MembershipSpec {
    /// The Tenant's name.
    #[schemars(pattern(DNS_LABEL), length(max = 512), transform = immutable)]
    pub tenant: String,
    /// The one project that it is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DNS_LABEL), length(max = 512), transform = immutable)]
    pub project: Option<String>,
    /// Whether the tenant's own admin made it.
    #[serde(default)]
    pub invited: bool,
    pub expires: Option<Timestamp>,
    #[serde(flatten)]
    pub member: MemberSpec,
}

/// What a Tenant and a Project both say about their namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.__namespace__) == has(oldSelf.__namespace__)",
    "message": "namespace cannot change",
}]))]
pub struct Space {
    /// By default, the tenant's name, or TENANT-PROJECT.
    #[schemars(transform = immutable)]
    pub namespace: Option<Namespace>,
    /// Takes the namespace even if it exists.
    pub adopt_namespace: bool,
    /// Whether the namespace is deleted with this object.
    pub deletion_policy: DeletionPolicy,
    /// As in tenants.toml.
    #[schemars(with = "Policy")]
    pub policy: Map<String, Value>,
    /// As in tenants.toml.
    #[schemars(with = "Limits")]
    pub limits: Map<String, Value>,
    /// As in a ResourceQuota, and `sandboxes`.
    #[schemars(schema_with = "schema::quota")]
    pub quota: BTreeMap<String, Value>,
    pub inherit: Option<Inherit>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

/// What is copied from the tenant's namespace into its projects'.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Inherit {
    #[schemars(inner(pattern(OBJECT_NAME)))]
    pub secrets: Vec<String>,
    #[schemars(inner(pattern(OBJECT_NAME)))]
    pub config_maps: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UpstreamSpec {
    /// The tenant's own OpenSandbox server.
    pub url: String,
}

const NO_OWN_ADMIN: &str = "self.role != 'admin' || !has(self.scope) || self.scope != 'own'";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{ "rule": NO_OWN_ADMIN, "message": ADMIN_HAS_ALL }]))]
pub struct KeySpec {
    /// What the audit log calls it.
    pub name: TenantName,
    /// The key's digest, from `sandgate key new`.
    #[schemars(pattern("^[0-9a-f]{64}$"), length(max = 512))]
    pub sha256: String,
    pub role: Role,
    /// With own, the role is only for what its holder has made. By default, tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Timestamp>")]
    pub expires: Option<String>,
    /// The one project that the key is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(DNS_LABEL), length(max = 512))]
    pub project: Option<String>,
    /// Who made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_by: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.user) ? 1 : 0) + (has(self.group) ? 1 : 0) + (has(self.serviceAccount) ? 1 : 0) == 1",
    "message": "name one user, group or serviceAccount",
}, { "rule": NO_OWN_ADMIN, "message": ADMIN_HAS_ALL }]))]
pub struct MemberSpec {
    /// With its source, as in corp:ann.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(SUBJECT), length(max = 512))]
    pub user: Option<String>,
    /// With its source, as in corp:staff.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(SUBJECT), length(max = 512))]
    pub group: Option<String>,
    /// As namespace/name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[^/:]+/[^/:]+$"), length(max = 512))]
    pub service_account: Option<String>,
    pub role: Role,
    /// With own, the role is only for what its holder has made. By default, tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
}

impl MemberSpec {
    /// As if the operator had listed it.
    pub fn listed(&self, tenant: &TenantName) -> Result<Member, &'static str> {
        let scope = Scope::for_role(self.scope, self.role)?;
        Ok(Member::listed(self.subject(tenant)?, self.role, scope))
    }

    pub fn subject(&self, tenant: &TenantName) -> Result<Subject, &'static str> {
        match (&self.user, &self.group, &self.service_account) {
            (Some(name), None, None) => Subject::of("user", name, tenant),
            (None, Some(name), None) => Subject::of("group", name, tenant),
            (None, None, Some(name)) => Subject::of("service_account", name, tenant),
            _ => Err("name one user, group or service account"),
        }
    }
}
