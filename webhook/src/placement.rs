//! How pods are kept to the right nodes.
//!
//! Every pod carries a required node affinity, which the scheduler and the kubelet both enforce, and
//! tolerates only the taints that its tenant may.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodSpec};
use sandgate_tenancy::{Policy, TenantName, policy::Quantity};

use crate::{input::RuleInput, pod::items};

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

/// Admission adds the first three to pods. The affinity decides who runs on a node with the last.
const ALWAYS_TOLERATED: [&str; 4] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/memory-pressure",
    NODE_LABEL,
];

/// Tells whether this pod may tolerate the taint of a key.
pub fn may_tolerate<'a>(spec: &'a PodSpec, policy: &'a Policy) -> impl Fn(&str) -> bool + 'a {
    let keys: HashSet<_> = extended_resources(spec).chain(ALWAYS_TOLERATED).collect();
    move |key| keys.contains(key) || policy.tolerations.contains(key)
}

/// Such as `nvidia.com/gpu`. Nodes that have one are by convention tainted with its name, to keep
/// them for the pods that ask for it.
pub fn extended_resources(spec: &PodSpec) -> impl Iterator<Item = &str> {
    let containers = spec.containers.iter().chain(items(&spec.init_containers));
    let limits =
        containers.filter_map(|container| container.resources.as_ref()?.limits.as_ref()).flatten();
    let is_positive =
        |amount: &str| amount.parse().is_ok_and(|quantity: Quantity| quantity.thousandths > 0);
    // A pod may request none of a name like `node-role.kubernetes.io/control-plane`, whatever its limit.
    let is_extended = |name: &str| name.contains('/') && !name.contains("kubernetes.io/");
    limits
        .filter(move |(name, amount)| is_extended(name) && is_positive(&amount.0))
        .map(|(name, _)| &**name)
}

impl RuleInput<'_> {
    pub fn dedicated_to(&self) -> Option<&TenantName> {
        self.tenant.filter(|_| self.policy.dedicated_nodes).map(|tenant| &tenant.name)
    }
}
