//! The addresses that the gateway may dial for a sandbox.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use crate::cluster::Address;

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

pub fn is_outside(address: Address, ranges: &[IpNet]) -> bool {
    let address = match address {
        Address::Pending => return false,
        Address::Unreadable => return true,
        Address::Ip(address) => address,
    };
    let link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    let never = link_local || address.is_unspecified() || METADATA.contains(&address);
    never || !ranges.iter().any(|range| range.contains(&address))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::Sandbox;

    fn is_dialled(address: &str, ranges: &[IpNet]) -> bool {
        let annotations =
            json!({ "sandbox.opensandbox.io/endpoints": json!([address]).to_string() });
        let metadata = serde_json::from_value(json!({ "annotations": annotations })).unwrap();
        !is_outside(Sandbox::of(&metadata).address, ranges)
    }

    #[test]
    fn only_addresses_in_the_ranges_are_dialled() {
        let (private, all) =
            (private_ranges(), ["0.0.0.0/0", "::/0"].map(|it| it.parse().unwrap()));
        for inside in [
            "10.1.2.3",
            "172.31.255.255",
            "192.168.0.1",
            "100.64.0.9",
            "fd12::1",
            "::ffff:10.1.2.3",
        ] {
            assert!(is_dialled(inside, &private), "{inside}");
        }
        for outside in ["127.0.0.1", "::1", "172.32.0.1", "203.0.113.7", "2001:db8::1"] {
            assert!(!is_dialled(outside, &private) && is_dialled(outside, &all), "{outside}");
        }
        let link_local = ["169.254.169.254", "::ffff:169.254.169.254", "fe80::1"];
        let metadata = ["100.100.100.200", "fd00:ec2::254"];
        let no_address = ["0.0.0.0", "::", "localhost", "10.1.2.3:80", "10.1.2.3/x", "012.1.2.3"];
        for never in [&link_local[..], &metadata, &no_address].concat() {
            assert!(!is_dialled(never, &all), "{never}");
        }
    }
}
