//! How pods are kept to the right nodes.
//!
//! Taints cannot do it, because the stock template tolerates them all. So every pod carries a
//! required node affinity, which the scheduler and the kubelet both enforce.

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm};
use sandgate_tenancy::TenantName;

use crate::{case::Case, pod::items};

/// Dedicates a node to a tenant. A kubelet cannot change a label with this prefix.
pub const NODE_LABEL: &str = "node-restriction.kubernetes.io/sandgate-tenant";

/// The tenant's own nodes, or with `None` those of nobody.
pub fn requirement(dedicated_to: Option<&TenantName>) -> NodeSelectorRequirement {
    NodeSelectorRequirement {
        key: NODE_LABEL.into(),
        operator: if dedicated_to.is_some() { "In" } else { "DoesNotExist" }.into(),
        values: dedicated_to.map(|name| vec![name.to_string()]),
    }
}

/// Such a term matches no node. Adding a requirement would make it match nearly all.
pub fn is_empty(term: &NodeSelectorTerm) -> bool {
    items(&term.match_expressions).is_empty() && items(&term.match_fields).is_empty()
}

impl Case<'_> {
    pub fn dedicated_to(&self) -> Option<&TenantName> {
        self.tenant.filter(|_| self.policy.dedicated_nodes).map(|tenant| &tenant.name)
    }
}
