//! The settings for provisioned namespaces.

use std::collections::BTreeMap;

use sandgate_tenancy::{Namespace, policy::Quantity};
use serde::Deserialize;
use serde_json::json;

/// `[provisioning]`.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provisioning {
    pub file_tenants: bool,
    pub platform_namespaces: Vec<Namespace>,
    pub dns_namespace: String,
    pub allowed_cidrs: Vec<ipnet::IpNet>,
    pub default_sandboxes: u32,
    pub default_limits: BTreeMap<String, Quantity>,
    pub default_requests: BTreeMap<String, Quantity>,
}

impl Default for Provisioning {
    fn default() -> Self {
        let amounts = |cpu, memory| {
            serde_json::from_value(json!({ "cpu": cpu, "memory": memory })).unwrap_or_default()
        };
        Self {
            file_tenants: true,
            platform_namespaces: ["opensandbox-system", "sandgate-system"]
                .iter()
                .flat_map(|name| name.parse())
                .collect(),
            dns_namespace: "kube-system".into(),
            allowed_cidrs: Vec::new(),
            default_sandboxes: 1000,
            default_limits: amounts("500m", "512Mi"),
            default_requests: amounts("50m", "64Mi"),
        }
    }
}
