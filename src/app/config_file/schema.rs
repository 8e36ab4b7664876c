//! `sandgate.toml` as it is written. docs/configuration.md describes each key.

use std::{
    net::{Ipv4Addr, SocketAddr},
    num::{NonZeroU16, NonZeroU32, NonZeroU64, NonZeroUsize},
    path::PathBuf,
    time::Duration,
};

use sandgate_tenancy::{Namespace, Origin, access::Issuer};
use sandgate_webhook::Mode;
use serde::{Deserialize, Deserializer, de};
use toml::Spanned;

use crate::config::Provisioning;

pub type FileName = Spanned<PathBuf>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Root {
    #[serde(default)]
    pub tenants: Tenants,
    pub gateway: Option<Spanned<Gateway>>,
    pub upstream: Option<Spanned<Upstream>>,
    pub webhook: Option<Webhook>,
    pub kubernetes: Option<Kubernetes>,
    #[serde(default)]
    pub audit: Audit,
    pub scan: Option<Spanned<Scan>>,
    pub admin: Option<Admin>,
    pub provisioning: Option<Spanned<Provisioning>>,
    #[serde(default)]
    pub authentication: Authentication,
    #[serde(default)]
    pub certificates: Certificates,
    #[serde(default)]
    pub shutdown: Shutdown,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tenants {
    pub file: Option<FileName>,
    #[serde(default)]
    pub optional: bool,
    pub resources: Option<Spanned<bool>>,
    pub server_keys: Option<FileName>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Audit {
    pub file: Option<FileName>,
    #[serde(default)]
    pub print: bool,
    pub key_file: Option<FileName>,
    pub max_file_bytes: Option<NonZeroU64>,
    pub keep_files: Option<NonZeroUsize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scan {
    #[serde(default)]
    pub interval_seconds: Seconds<3600>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gateway {
    pub listen: Spanned<Address>,
    pub tls: Option<Tls>,
    #[serde(default)]
    pub managed_tls: bool,
    #[serde(default)]
    pub behind_tls_proxy: bool,
    pub kubernetes_api: Option<Spanned<bool>>,
    pub sandbox_traffic: Option<Spanned<SandboxTraffic>>,
    pub endpoints: Option<Spanned<Endpoints>>,
    pub token_key_file: Option<FileName>,
    pub preview_domain: Option<Spanned<Domain>>,
    pub preview_tls: Option<Tls>,
    pub pod_cidrs: Option<Spanned<Vec<Cidr>>>,
    pub max_connections: Option<NonZeroU32>,
    pub max_connections_per_address: Option<NonZeroU32>,
    pub max_body_bytes: Option<NonZeroUsize>,
    #[serde(default)]
    pub header_timeout_seconds: Seconds<10>,
    #[serde(default)]
    pub client_timeout_seconds: Seconds<30>,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SandboxTraffic {
    Server,
    Direct,
}

#[derive(PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Endpoints {
    Gateway,
    Server,
}

/// A name in lower case, and perhaps a port.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Domain(pub String, pub Option<u16>);

impl TryFrom<String> for Domain {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let fix = r#"this is no domain; write it like "acme-previews.example" or "acme-previews.example:8443""#;
        let text = text.trim().to_ascii_lowercase();
        let (name, port) = match text.split_once(':') {
            Some((name, port)) => (name, Some(port.parse::<NonZeroU16>().map_err(|_| fix)?.get())),
            None => (&*text, None),
        };
        let name = name.strip_prefix("*.").unwrap_or(name);
        let name = name.strip_suffix('.').unwrap_or(name);
        // A preview's own label takes up to 39 of a name's 253 characters.
        let is_name = name.len() <= 214
            && name.split('.').all(|label| label.parse::<Namespace>().is_ok())
            && name.parse::<Ipv4Addr>().is_err();
        is_name.then(|| Self(name.into(), port)).ok_or(fix)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Cidr(pub ipnet::IpNet);

impl TryFrom<String> for Cidr {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.trim().parse::<ipnet::IpNet>() {
            Err(_) => Err(r#"this is no address range; write it like "10.244.0.0/16""#),
            Ok(range) if range != range.trunc() => {
                Err("the address has bits beyond the prefix; write the range's first address")
            }
            Ok(range) if range.addr() != range.addr().to_canonical() => {
                Err(r#"this is an IPv4 range; write it like "10.244.0.0/16""#)
            }
            Ok(range) => Ok(Self(range)),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Upstream {
    pub url: Option<Origin>,
    pub secret_file: Option<FileName>,
    pub publish_file: Option<FileName>,
    pub publish_secret: Option<Spanned<String>>,
    pub ca_file: Option<FileName>,
    pub gateway_replicas: Option<NonZeroU32>,
    pub api_capacity: Option<NonZeroU32>,
    pub proxy_capacity: Option<NonZeroU32>,
    pub websocket_capacity: Option<NonZeroU32>,
    pub request_timeout_seconds: Seconds<60>,
    pub long_timeout_seconds: Seconds<900>,
    pub check_interval_seconds: Seconds<5>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub listen: Spanned<Address>,
    pub tls: Option<Tls>,
    pub client_ca_file: Option<FileName>,
    pub client_names: Option<Spanned<Vec<String>>>,
    pub secret_path: Option<Spanned<bool>>,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub unmanaged_namespaces: Vec<Namespace>,
    pub servers: Option<Vec<String>>,
    pub controllers: Option<Vec<String>>,
    pub administrators: Option<Vec<String>>,
    pub own_user: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"`{ cert_file = "…", key_file = "…" }`"#)]
pub struct Tls {
    pub cert_file: FileName,
    pub key_file: FileName,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kubernetes {
    pub kubeconfig: Option<FileName>,
    pub namespace: Option<Namespace>,
    pub state_secret: Option<String>,
    pub lease: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Certificates {
    pub names: Vec<String>,
    pub lifetime_seconds: Seconds<{ 90 * DAY }>,
    pub authority_lifetime_seconds: Seconds<{ 3650 * DAY }>,
    pub settle_seconds: Seconds<60>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Authentication {
    pub issuers: Vec<Spanned<Issuer>>,
    pub issuer_ca_file: Option<FileName>,
    pub client_ca_file: Option<FileName>,
    pub front_proxy: Option<FrontProxy>,
    pub service_account_audience: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FrontProxy {
    pub ca_file: FileName,
    pub names: Vec<String>,
}

const DAY: u64 = 24 * 60 * 60;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Admin {
    pub listen: Spanned<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shutdown {
    pub delay_seconds: Option<u16>,
    pub drain_seconds: Seconds<25>,
}

pub struct Address(pub SocketAddr);

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fix = r#"not an IP address and port; write it like "127.0.0.1:8080" or "[::]:8080""#;
        SocketAddr::deserialize(deserializer).map(Self).map_err(|_| de::Error::custom(fix))
    }
}

#[derive(Clone, Copy)]
pub struct Seconds<const DEFAULT: u64>(pub Duration);

impl<const DEFAULT: u64> Default for Seconds<DEFAULT> {
    fn default() -> Self {
        Self(Duration::from_secs(DEFAULT))
    }
}

impl<'de, const DEFAULT: u64> Deserialize<'de> for Seconds<DEFAULT> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let seconds = NonZeroU32::deserialize(deserializer)
            .map_err(|_| de::Error::custom("write a whole number of seconds, 1 or more"))?;
        Ok(Self(Duration::from_secs(seconds.get().into())))
    }
}
