//! The addresses that the gateway may dial for a sandbox.

use std::sync::LazyLock;

use ipnet::IpNet;

use crate::{k8s::Address, net::addresses::metadata_ranges};

static NEVER: LazyLock<Vec<IpNet>> = LazyLock::new(metadata_ranges);

pub fn is_outside(address: Address, ranges: &[IpNet]) -> bool {
    let address = match address {
        Address::Pending => return false,
        Address::Unreadable => return true,
        Address::Ip(address) => address,
    };
    let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
    address.is_unspecified() || is_in(&NEVER) || !is_in(ranges)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{k8s::Sandbox, net::addresses::private_ranges};

    fn is_dialled(address: &str, ranges: &[IpNet]) -> bool {
        let annotations =
            json!({ "sandbox.opensandbox.io/endpoints": json!([address]).to_string() });
        let metadata = serde_json::from_value(json!({ "annotations": annotations })).unwrap();
        !is_outside(Sandbox::of(&metadata).address, ranges)
    }

    #[test]
    fn only_addresses_in_the_ranges_are_dialled() {
        let (private, all) =
            (private_ranges(), ["0.0.0.0/0", "::/0"].map(|range| range.parse().unwrap()));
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
