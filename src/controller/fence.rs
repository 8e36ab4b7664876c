//! What is provisioned in each namespace. Every default is spelled out, so that a stored object can
//! be compared with the wanted one.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::{LimitRange, ResourceQuota},
    networking::v1::NetworkPolicy,
    rbac::v1::RoleBinding,
};
use kube::api::ApiResource;
use sandgate_tenancy::{
    Namespace,
    policy::Quantity,
    resources::{Site, TENANT_ID_LABEL},
};
use sandgate_webhook::GATEWAY_USER;
use serde::Deserialize;
use serde_json::{Value, json};

/// `[provisioning]`.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Provisioning {
    pub file_tenants: bool,
    pub platform_namespaces: Vec<Namespace>,
    dns_namespace: String,
    allowed_cidrs: Vec<ipnet::IpNet>,
    pub default_sandboxes: u32,
    default_limits: BTreeMap<String, Quantity>,
    default_requests: BTreeMap<String, Quantity>,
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
                .flat_map(|it| it.parse())
                .collect(),
            dns_namespace: "kube-system".into(),
            allowed_cidrs: Vec::new(),
            default_sandboxes: 1000,
            default_limits: amounts("500m", "512Mi"),
            default_requests: amounts("50m", "64Mi"),
        }
    }
}

/// Private and link-local ranges, which hold the cluster and every cloud's metadata service, and
/// Azure's and Oracle's addresses outside them.
const CLOSED_V4: [&str; 7] = [
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "100.64.0.0/10",
    "169.254.0.0/16",
    "168.63.129.16/32",
    "192.0.0.192/32",
];
const CLOSED_V6: [&str; 2] = ["fc00::/7", "fe80::/10"];
const NODE_LOCAL_DNS: &str = "169.254.20.10/32";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Quota,
    Limits,
    Network,
    Binding,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Quota, Self::Limits, Self::Network, Self::Binding];

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Quota => ApiResource::erase::<ResourceQuota>(&()),
            Self::Limits => ApiResource::erase::<LimitRange>(&()),
            Self::Network => ApiResource::erase::<NetworkPolicy>(&()),
            Self::Binding => ApiResource::erase::<RoleBinding>(&()),
        }
    }
}

impl Provisioning {
    /// The object's fields other than its metadata.
    pub fn wanted(&self, part: Part, site: &Site, hard: &Value) -> Value {
        match part {
            Part::Quota => json!({ "spec": { "hard": hard } }),
            Part::Limits => {
                let limits = json!({ "type": "Container", "default": self.default_limits, "defaultRequest": self.default_requests });
                json!({ "spec": { "limits": [limits] } })
            }
            Part::Network => json!({ "spec": self.network_policy(site) }),
            Part::Binding => binding("sandgate-tenant", GATEWAY_USER),
        }
    }

    /// The platform may call in. Of it, a pod may call only the gateway: the server and the ingress
    /// would pass it on to other tenants' sandboxes.
    fn network_policy(&self, site: &Site) -> Value {
        let own =
            json!({ "namespaceSelector": { "matchLabels": { TENANT_ID_LABEL: site.tenant_uid } } });
        let named = |name: &str| json!({ "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": name } } });
        let platform = self.platform_namespaces.iter().map(|name| named(name.as_str()));
        let gateway = platform.clone().map(|mut peer| {
            peer["podSelector"] =
                json!({ "matchLabels": { "app.kubernetes.io/name": "sandgate" } });
            peer
        });
        let internet = [
            json!({ "ipBlock": { "cidr": "0.0.0.0/0", "except": CLOSED_V4 } }),
            json!({ "ipBlock": { "cidr": "::/0", "except": CLOSED_V6 } }),
        ];
        let allowed =
            self.allowed_cidrs.iter().map(|cidr| json!({ "ipBlock": { "cidr": cidr.trunc() } }));
        let mut egress = vec![
            json!({ "to": internet.into_iter().chain([own.clone()]).chain(allowed).collect::<Value>() }),
            json!({
                "to": [named(&self.dns_namespace), { "ipBlock": { "cidr": NODE_LOCAL_DNS } }],
                "ports": [{ "protocol": "UDP", "port": 53 }, { "protocol": "TCP", "port": 53 }],
            }),
        ];
        // A rule with no peers would be for everyone.
        if !self.platform_namespaces.is_empty() {
            egress.push(json!({ "to": gateway.collect::<Value>(), "ports": [{ "protocol": "TCP", "port": "gateway" }] }));
        }
        json!({
            "podSelector": {},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{ "from": platform.chain([own]).collect::<Value>() }],
            "egress": egress,
        })
    }
}

pub fn binding(role: &str, user: &str) -> Value {
    let rbac = "rbac.authorization.k8s.io";
    json!({
        "roleRef": { "apiGroup": rbac, "kind": "ClusterRole", "name": role },
        "subjects": [{ "apiGroup": rbac, "kind": "User", "name": user }],
    })
}

/// The API server writes a quantity back in its shortest form.
pub fn is_same(stored: &Value, wanted: &Value) -> bool {
    match (stored, wanted) {
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len() && one.iter().all(|(key, it)| is_same(it, &wanted[key]))
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_same(a, b))
        }
        _ => stored == wanted || amount(stored).is_some_and(|it| Some(it) == amount(wanted)),
    }
}

/// In thousandths.
pub fn amount(quantity: &Value) -> Option<u128> {
    Some(quantity.as_str()?.parse::<Quantity>().ok()?.thousandths)
}
