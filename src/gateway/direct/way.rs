//! Whether a request goes to a pod, goes to the server, or is refused.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use ipnet::IpNet;
use sandgate_tenancy::KeyDigest;
use uuid::Uuid;

use crate::{
    cluster::{Address, Sandbox},
    gateway::refusal::Refusal,
};

/// What the watch says about the sandbox of this id in the caller's namespace.
pub enum Sight {
    Stale,
    Unseen,
    Seen(Arc<Sandbox>),
}

impl From<Option<Arc<Sandbox>>> for Sight {
    fn from(found: Option<Arc<Sandbox>>) -> Self {
        found.map_or(Self::Unseen, Self::Seen)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Way {
    /// The sandbox's uid, and its address.
    Pod(Uuid, IpAddr),
    /// One of [`HANDOVERS`].
    Server(&'static str),
}

pub const HANDOVERS: [&str; 4] = ["stale", "unseen", "not_running", "lifecycle"];

/// The metadata services of Alibaba, Azure, Oracle, AWS and Google that are not link-local.
const METADATA: [IpAddr; 6] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

pub fn private_ranges() -> Vec<IpNet> {
    let ranges = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"];
    ranges.iter().flat_map(|range| range.parse()).collect()
}

/// `token` is the caller's `OpenSandbox-Secure-Access`.
pub fn way(
    sight: &Sight,
    tenant: &str,
    token: Option<&[u8]>,
    ranges: &[IpNet],
) -> Result<Way, Refusal> {
    let sandbox = match sight {
        Sight::Stale => return Ok(Way::Server("stale")),
        // The server hides a sandbox that an earlier owner of the namespace has left.
        Sight::Seen(it) if it.tenant.as_deref().is_none_or(|label| label == tenant) => it,
        _ => return Ok(Way::Server("unseen")),
    };
    let address = match sandbox.address {
        Address::Pending => return Ok(Way::Server("not_running")),
        Address::Ip(address) if is_pod(address, ranges) => address.to_canonical(),
        // Not handed over either: the server would dial it.
        _ => return Err(Refusal::NotAPod),
    };
    if sandbox.deleted {
        return Ok(Way::Server("not_running"));
    }
    if sandbox.token.is_some_and(|needed| token.map(KeyDigest::of) != Some(needed)) {
        return Err(Refusal::SecureAccess);
    }
    Ok(if sandbox.counts_access {
        Way::Server("lifecycle")
    } else {
        Way::Pod(sandbox.uid, address)
    })
}

fn is_pod(address: IpAddr, ranges: &[IpNet]) -> bool {
    let address = address.to_canonical();
    let link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    let never = link_local || address.is_unspecified() || METADATA.contains(&address);
    !never && ranges.iter().any(|range| range.contains(&address))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const ENDPOINTS: &str = "sandbox.opensandbox.io/endpoints";

    fn seen(mut metadata: Value, endpoints: &str) -> Sight {
        metadata["annotations"][ENDPOINTS] = json!(endpoints);
        let metadata = serde_json::from_value(metadata).unwrap();
        Sight::Seen(Arc::new(Sandbox::of(Uuid::nil(), &metadata)))
    }

    fn pod(address: &str) -> Result<Way, Refusal> {
        Ok(Way::Pod(Uuid::nil(), address.parse().unwrap()))
    }

    #[test]
    fn only_addresses_in_the_ranges_are_dialled() {
        let at = |address: &str, ranges: &[IpNet]| {
            way(&seen(json!({}), &json!([address]).to_string()), "a", None, ranges)
        };
        let (private, all) =
            (private_ranges(), ["0.0.0.0/0", "::/0"].map(|it| it.parse().unwrap()));
        for inside in ["10.1.2.3", "172.31.255.255", "192.168.0.1", "100.64.0.9", "fd12::1"] {
            assert_eq!(at(inside, &private), pod(inside));
        }
        assert_eq!(at("::ffff:10.1.2.3", &private), pod("10.1.2.3"));
        for outside in ["127.0.0.1", "::1", "172.32.0.1", "203.0.113.7", "2001:db8::1"] {
            assert_eq!(at(outside, &private), Err(Refusal::NotAPod), "{outside}");
            assert_eq!(at(outside, &all), pod(outside));
        }
        let link_local = ["169.254.169.254", "::ffff:169.254.169.254", "fe80::1"];
        let metadata = ["100.100.100.200", "fd00:ec2::254"];
        let no_address = ["0.0.0.0", "::", "localhost", "10.1.2.3:80", "10.1.2.3/x", "012.1.2.3"];
        for never in [&link_local[..], &metadata, &no_address].concat() {
            assert_eq!(at(never, &all), Err(Refusal::NotAPod), "{never}");
        }
    }

    #[test]
    fn the_server_gets_what_only_it_can_answer() {
        let running = r#"["10.0.0.1", "10.0.0.2"]"#;
        let label = |tenant| json!({ "labels": { "opensandbox.io/tenant": tenant } });
        let annotated = |key: &str| json!({ "annotations": { key: "300" } });
        let renews = || annotated("opensandbox.io/access-renew-extend-seconds");
        let deleted = json!({ "deletionTimestamp": "2026-01-01T00:00:00Z" });
        for (sight, expected) in [
            (seen(label("a"), running), pod("10.0.0.1")),
            (Sight::Stale, Ok(Way::Server("stale"))),
            (Sight::Unseen, Ok(Way::Server("unseen"))),
            (seen(label("b"), running), Ok(Way::Server("unseen"))),
            (seen(json!({}), "[]"), Ok(Way::Server("not_running"))),
            (seen(json!({}), r#"["", "10.0.0.2"]"#), Ok(Way::Server("not_running"))),
            (seen(deleted.clone(), running), Ok(Way::Server("not_running"))),
            (seen(deleted, r#"["203.0.113.7"]"#), Err(Refusal::NotAPod)),
            (seen(renews(), running), Ok(Way::Server("lifecycle"))),
            (
                seen(annotated("sandbox.opensandbox.io/idle-policy"), running),
                Ok(Way::Server("lifecycle")),
            ),
            (seen(renews(), r#"["169.254.169.254"]"#), Err(Refusal::NotAPod)),
            (seen(json!({}), r#""1""#), Err(Refusal::NotAPod)),
        ] {
            assert_eq!(way(&sight, "a", None, &private_ranges()), expected);
        }
    }

    #[test]
    fn a_secured_sandbox_needs_its_token() {
        let secured = json!({ "annotations": { "opensandbox.io/secure-access-token": "right" } });
        let sight = seen(secured, r#"["10.0.0.1"]"#);
        let with =
            |token: Option<&str>| way(&sight, "a", token.map(str::as_bytes), &private_ranges());
        assert_eq!(with(Some("right")), pod("10.0.0.1"));
        for wrong in [None, Some(""), Some("righ"), Some("Right")] {
            assert_eq!(with(wrong), Err(Refusal::SecureAccess));
        }
    }
}
