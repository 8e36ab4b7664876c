//! The configuration as plain data: validated, with its paths resolved and its small files read.
//!
//! `app::config_file` makes it from `sandgate.toml`.

mod provisioning;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use kube::config::Kubeconfig;
use rustls::ClientConfig;
use sandgate_tenancy::{Namespace, Origin, access::Issuer};
use sandgate_webhook::Settings;
use secrecy::SecretString;

pub use self::provisioning::Provisioning;

pub struct Config {
    pub rules: Rules,
    pub gateway: Option<Gateway>,
    pub webhook: Option<Webhook>,
    pub cluster: Option<Cluster>,
    pub sharing: Sharing,
    /// Present if there are namespaces to provision.
    pub provisioning: Option<Provisioning>,
    pub audit: Audit,
    pub scan_interval: Option<Duration>,
    pub admin: Option<SocketAddr>,
    /// How long a stopping replica goes on accepting, while it is unready.
    pub stop_delay: Duration,
    pub drain: Duration,
}

/// The part that decides verdicts. It loads without the certificates and secrets that the file names.
pub struct Rules {
    pub tenants_file: PathBuf,
    pub tenants_file_optional: bool,
    pub resources: bool,
    /// A directory with a file for each Tenant resource that has its own server.
    pub server_keys: Option<PathBuf>,
    pub platform_namespaces: Vec<Namespace>,
    pub settings: Arc<Settings>,
    pub shared_server: Option<Origin>,
    pub has_gateway: bool,
    pub issuers: Vec<Issuer>,
    /// The sources of names, other than issuers, that are set up.
    pub sources: Vec<String>,
}

pub struct Gateway {
    pub listen: SocketAddr,
    pub tls: Option<Tls>,
    pub max_connections: u32,
    pub max_connections_per_address: Option<u32>,
    pub behind_tls_proxy: bool,
    pub max_body_bytes: usize,
    pub timeouts: Timeouts,
    pub upstream: Upstream,
    pub authentication: Authentication,
    /// Whether it serves `/k8s`, and `/pools` for the shared server.
    pub kubernetes_api: bool,
    /// Present if sandbox traffic goes straight to pods.
    pub pod_cidrs: Option<Vec<ipnet::IpNet>>,
    /// Whether `/endpoints` always points at the gateway. That takes direct traffic and derived keys.
    pub serves_endpoints: bool,
    pub token_key_file: Option<PathBuf>,
    /// With the port that browsers use, if one is given.
    pub preview_domain: Option<(String, Option<u16>)>,
}

pub struct Authentication {
    /// For calls to issuers.
    pub issuer_tls: ClientConfig,
    /// Positions among the listener's client authorities.
    pub users_authority: Option<usize>,
    pub proxy_authority: Option<usize>,
    pub proxy_names: Vec<String>,
    pub service_account_audience: String,
}

pub struct Upstream {
    /// Absent when every tenant has a server of its own.
    pub shared: Option<Origin>,
    /// Absent when callers' own keys go to the shared server.
    pub publish: Option<Publish>,
    pub tls: ClientConfig,
    pub capacity: ServerCapacity,
    pub request_timeout: Duration,
    pub long_timeout: Duration,
    pub check_interval: Duration,
}

#[derive(Clone)]
pub struct Publish {
    /// Absent when it is in the state Secret.
    pub secret: Option<SecretString>,
    pub target: PublishTarget,
}

#[derive(Clone)]
pub enum PublishTarget {
    File(PathBuf),
    Secret { namespace: String, name: String },
}

#[derive(Clone)]
pub struct Tls {
    /// The certificate and the key. Absent for the managed certificate.
    pub files: Option<(PathBuf, PathBuf)>,
    /// A domain, with the certificate and the key for the names under it.
    pub wildcard: Option<(String, (PathBuf, PathBuf))>,
    pub client_cas: Vec<PathBuf>,
    pub client_required: bool,
    pub offers_http2: bool,
}

/// What replicas share through the cluster.
#[derive(Default)]
pub struct Sharing {
    pub namespace: Option<String>,
    pub state_secret: Option<String>,
    pub lease: Option<String>,
    /// Present if a listener uses the managed certificate.
    pub certificates: Option<CertificatePlan>,
}

pub struct Webhook {
    pub listen: SocketAddr,
    pub tls: Tls,
    pub client_names: Vec<String>,
    pub secret_path: bool,
}

pub struct Audit {
    /// Absent for standard output.
    pub file: Option<PathBuf>,
    /// Whether standard output gets a copy of the file's records.
    pub print: bool,
    pub key: Option<SecretString>,
    pub max_file_bytes: u64,
    pub keep_files: usize,
}

pub enum Cluster {
    ServiceAccount,
    Kubeconfig(Box<Kubeconfig>),
}

/// How long a listener waits for its clients.
#[derive(Clone, Copy)]
pub struct Timeouts {
    /// For the TLS handshake, and for a request's line and headers.
    pub head: Duration,
    /// For a client that has stopped sending a body or reading a response.
    pub stall: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { head: Duration::from_secs(10), stall: Duration::from_secs(30) }
    }
}

/// How many requests of each class this gateway may have at one replica of a server.
#[derive(Clone, Copy)]
pub struct ServerCapacity {
    pub api: u32,
    pub proxy: u32,
    pub websocket: u32,
}

/// What sandgate's own certificates are to be like.
#[derive(Clone)]
pub struct CertificatePlan {
    pub names: Vec<String>,
    pub lifetime: Duration,
    pub authority_lifetime: Duration,
    /// How long every API server may take to see a new bundle.
    pub settle: Duration,
}
