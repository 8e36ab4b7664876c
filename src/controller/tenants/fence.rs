//! What is provisioned in each namespace. Every default is spelled out, so that a stored object can
//! be compared with the wanted one.

use k8s_openapi::api::{
    core::v1::{LimitRange, ResourceQuota},
    networking::v1::NetworkPolicy,
    rbac::v1::RoleBinding,
};
use kube::api::ApiResource;
use sandgate_tenancy::{
    SCOPE_LABEL,
    policy::Quantity,
    resources::{DesiredNamespace, PEERS_POLICY, PROVISIONED, TENANT_ID_LABEL},
};
use sandgate_webhook::GATEWAY_USER;
use serde_json::{Value, json};

use crate::{config::Provisioning, net::addresses::internal_ranges};

const NODE_LOCAL_DNS: &str = "169.254.20.10/32";

/// An object that sandgate keeps in each provisioned namespace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ManagedResource {
    Quota,
    Limits,
    Peers,
    Network,
    Binding,
}

impl ManagedResource {
    pub const ALL: [Self; 5] =
        [Self::Quota, Self::Limits, Self::Peers, Self::Network, Self::Binding];

    pub fn name(self) -> &'static str {
        if self == Self::Peers { PEERS_POLICY } else { PROVISIONED }
    }

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Quota => ApiResource::erase::<ResourceQuota>(&()),
            Self::Limits => ApiResource::erase::<LimitRange>(&()),
            Self::Peers | Self::Network => ApiResource::erase::<NetworkPolicy>(&()),
            Self::Binding => ApiResource::erase::<RoleBinding>(&()),
        }
    }
}

/// The object's fields other than its metadata.
pub fn wanted(
    managed: ManagedResource,
    desired: &DesiredNamespace,
    settings: &Provisioning,
    hard: &Value,
) -> Value {
    match managed {
        ManagedResource::Quota => json!({ "spec": { "hard": hard } }),
        ManagedResource::Limits => {
            let limits = json!({ "type": "Container", "default": settings.default_limits, "defaultRequest": settings.default_requests });
            json!({ "spec": { "limits": [limits] } })
        }
        ManagedResource::Peers => json!({ "spec": peers_policy(desired) }),
        ManagedResource::Network => json!({ "spec": network_policy(desired, settings) }),
        ManagedResource::Binding => binding("sandgate-tenant", GATEWAY_USER),
    }
}

/// The platform may call in. Of it, a pod may call only the gateway: the server and the ingress
/// would pass it on to other tenants' sandboxes.
fn network_policy(desired: &DesiredNamespace, settings: &Provisioning) -> Value {
    let own = tenants_namespaces(desired);
    let named = |name: &str| json!({ "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": name } } });
    let platform = settings.platform_namespaces.iter().map(|name| named(name.as_str()));
    let gateway = platform.clone().map(|mut peer| {
        peer["podSelector"] = json!({ "matchLabels": { "app.kubernetes.io/name": "sandgate" } });
        peer
    });
    let (closed_v4, closed_v6): (Vec<_>, Vec<_>) =
        internal_ranges().into_iter().partition(|range| range.addr().is_ipv4());
    let internet = [
        json!({ "ipBlock": { "cidr": "0.0.0.0/0", "except": closed_v4 } }),
        json!({ "ipBlock": { "cidr": "::/0", "except": closed_v6 } }),
    ];
    let allowed =
        settings.allowed_cidrs.iter().map(|cidr| json!({ "ipBlock": { "cidr": cidr.trunc() } }));
    let mut egress = vec![
        json!({ "to": internet.into_iter().chain([own]).chain(allowed).collect::<Value>() }),
        json!({
            "to": [named(&settings.dns_namespace), { "ipBlock": { "cidr": NODE_LOCAL_DNS } }],
            "ports": [{ "protocol": "UDP", "port": 53 }, { "protocol": "TCP", "port": 53 }],
        }),
    ];
    let mut policy = json!({ "podSelector": {}, "policyTypes": ["Ingress", "Egress"] });
    // A rule with no peers would be for everyone.
    if !settings.platform_namespaces.is_empty() {
        egress.push(json!({ "to": gateway.collect::<Value>(), "ports": [{ "protocol": "TCP", "port": "gateway" }] }));
        policy["ingress"] = json!([{ "from": platform.collect::<Value>() }]);
    }
    policy["egress"] = egress.into();
    policy
}

/// Lets the tenant's pods call each other. execd asks for no credential, so a sandbox of the scope
/// `own` neither takes such calls nor makes them.
fn peers_policy(desired: &DesiredNamespace) -> Value {
    let shared =
        json!({ "matchExpressions": [{ "key": SCOPE_LABEL, "operator": "DoesNotExist" }] });
    let mut peer = if desired.connected { tenants_namespaces(desired) } else { json!({}) };
    peer["podSelector"] = shared.clone();
    json!({ "podSelector": shared, "policyTypes": ["Ingress"], "ingress": [{ "from": [peer] }] })
}

fn tenants_namespaces(desired: &DesiredNamespace) -> Value {
    json!({ "namespaceSelector": { "matchLabels": { TENANT_ID_LABEL: desired.tenant_uid } } })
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
            one.len() == other.len() && one.iter().all(|(key, value)| is_same(value, &wanted[key]))
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(a, b)| is_same(a, b))
        }
        _ => {
            stored == wanted || amount(stored).is_some_and(|stored| Some(stored) == amount(wanted))
        }
    }
}

/// In thousandths.
pub fn amount(quantity: &Value) -> Option<u128> {
    Some(quantity.as_str()?.parse::<Quantity>().ok()?.thousandths)
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use ipnet::IpNet;
    use serde::Deserialize;

    use super::{super::testing::desired, *};

    fn peers<'a>(rules: &'a Value, key: &'a str) -> impl Iterator<Item = (&'a Value, &'a Value)> {
        let rules = rules.as_array().unwrap().iter();
        rules.flat_map(move |rule| {
            rule[key].as_array().unwrap().iter().map(|peer| (peer, &rule["ports"]))
        })
    }

    /// Whether a pod may call this address on every port.
    fn is_open(settings: &Provisioning, address: &str) -> bool {
        let address: IpAddr = address.parse().unwrap();
        let has =
            |range: &Value| IpNet::deserialize(range).is_ok_and(|range| range.contains(&address));
        peers(&network_policy(&desired("a"), settings)["egress"], "to").any(|(peer, ports)| {
            let mut closed = peer["ipBlock"]["except"].as_array().into_iter().flatten();
            ports.is_null() && has(&peer["ipBlock"]["cidr"]) && !closed.any(has)
        })
    }

    #[test]
    fn pods_reach_the_internet_and_no_internal_address_unless_it_is_allowed() {
        let mut settings = Provisioning::default();
        assert!(is_open(&settings, "203.0.113.7") && is_open(&settings, "2001:db8::1"));
        let private = ["10.0.0.1", "172.31.0.1", "192.168.0.1", "100.64.0.1", "fd12::1"];
        for closed in [&private[..], &["169.254.169.254", "168.63.129.16", "fe80::1"]].concat() {
            assert!(!is_open(&settings, closed), "{closed}");
        }
        settings.allowed_cidrs.push("10.0.0.0/24".parse().unwrap());
        assert!(is_open(&settings, "10.0.0.1") && !is_open(&settings, "10.0.1.1"));
    }

    #[test]
    fn only_the_platform_calls_in_and_only_dns_and_the_gateway_are_called() {
        let policy = network_policy(&desired("a"), &Provisioning::default());
        let selected = |rules, key| {
            let describe = |(peer, ports): (&Value, &Value)| {
                let name = peer["namespaceSelector"]["matchLabels"].as_object()?.values().next()?;
                Some(format!("{} {}", name.as_str()?, ports[0]["port"]))
            };
            peers(&policy[rules], key).filter_map(describe).collect::<Vec<_>>()
        };
        assert_eq!(
            selected("ingress", "from"),
            ["opensandbox-system null", "sandgate-system null"]
        );
        assert_eq!(
            selected("egress", "to"),
            [
                "uid-a null",
                "kube-system 53",
                "opensandbox-system \"gateway\"",
                "sandgate-system \"gateway\""
            ]
        );
    }

    #[test]
    fn a_projects_pods_are_peers_only_if_the_tenant_says_so() {
        let reaches_out = |connected| {
            let policy = peers_policy(&DesiredNamespace { connected, ..desired("a") });
            sandgate_webhook::openings(&json!({ "spec": policy })).count()
        };
        assert_eq!([false, true].map(reaches_out), [0, 1]);
    }

    #[test]
    fn no_rule_is_left_without_peers() {
        let settings = Provisioning { platform_namespaces: Vec::new(), ..Provisioning::default() };
        let policy = network_policy(&desired("a"), &settings);
        let mut rules = policy["egress"].as_array().unwrap().iter();
        assert!(rules.all(|rule| !rule["to"][0].is_null()) && policy["ingress"].is_null());
    }

    #[test]
    fn a_stored_object_is_the_same_whatever_the_form_of_its_quantities() {
        let wanted = json!({ "cpu": "1000m", "names": ["a"] });
        assert!(is_same(&json!({ "cpu": "1", "names": ["a"] }), &wanted));
        for other in [
            json!({ "cpu": "2", "names": ["a"] }),
            json!({ "cpu": "1", "names": ["a", "b"] }),
            json!({ "cpu": "1" }),
        ] {
            assert!(!is_same(&other, &wanted), "{other}");
        }
    }
}
