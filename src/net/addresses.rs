//! The IP address ranges that have a special meaning.

use std::net::IpAddr;

use ipnet::IpNet;

/// Where clusters usually have their pods, nodes and services.
const PRIVATE: [&str; 5] =
    ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"];

/// Most clouds have their metadata service here.
const LINK_LOCAL: [&str; 2] = ["169.254.0.0/16", "fe80::/10"];

/// The metadata services that are not link-local: Azure's and Oracle's public addresses, and then the
/// private ones of Alibaba, Oracle, AWS and Google.
const METADATA: [&str; 6] = [
    "168.63.129.16/32",
    "192.0.0.192/32",
    "100.100.100.200/32",
    "fd00:c1::a9fe:a9fe/128",
    "fd00:ec2::254/128",
    "fd20:ce::254/128",
];

fn parse(ranges: &[&str]) -> Vec<IpNet> {
    ranges.iter().flat_map(|range| range.parse()).collect()
}

pub fn private_ranges() -> Vec<IpNet> {
    parse(&PRIVATE)
}

/// Where a cloud's metadata service may be.
pub fn metadata_ranges() -> Vec<IpNet> {
    [parse(&LINK_LOCAL), parse(&METADATA)].concat()
}

/// Everything that is not the internet, with no range inside another.
pub fn internal_ranges() -> Vec<IpNet> {
    let mut ranges = private_ranges();
    let mut others = metadata_ranges();
    others.retain(|other| !ranges.iter().any(|range| range.contains(other)));
    ranges.append(&mut others);
    ranges
}

/// What counts as one client. One IPv6 host usually has a whole /64 to choose from.
pub fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
        address => address,
    }
}
