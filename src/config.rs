//! The configuration, validated, with its paths resolved and its small files read.

mod load;
mod schema;

use std::{
    fs::File,
    io::{self, Read},
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use kube::config::Kubeconfig;
use rustls::{ClientConfig, ServerConfig};
use sandgate_tenancy::Origin;
use sandgate_webhook::Settings;

pub use self::load::{load, load_cluster, load_rules};
use crate::{audit::chain::Key, gateway::UpstreamSecret, net::Patience};

/// Room for about 100,000 tenants.
const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct Config {
    pub rules: Rules,
    pub gateway: Option<Gateway>,
    pub webhook: Option<Webhook>,
    pub cluster: Option<Cluster>,
    pub audit: Audit,
    pub scan_interval: Option<Duration>,
    pub admin: Option<SocketAddr>,
    pub drain: Duration,
}

/// The part that decides verdicts. It loads without the certificates and secrets that the file names.
pub struct Rules {
    pub tenants_file: PathBuf,
    pub settings: Arc<Settings>,
    pub shared_server: Option<Origin>,
    pub has_gateway: bool,
}

pub struct Gateway {
    pub listen: SocketAddr,
    pub tls: Option<Arc<ServerConfig>>,
    pub behind_tls_proxy: bool,
    pub max_body_bytes: usize,
    pub patience: Patience,
    pub upstream: Upstream,
}

pub struct Upstream {
    /// Absent when every tenant has a server of its own.
    pub shared: Option<Origin>,
    /// Absent when callers' own keys go to the shared server.
    pub publish: Option<Publish>,
    pub tls: ClientConfig,
    pub request_timeout: Duration,
    pub long_timeout: Duration,
    pub check_interval: Duration,
}

#[derive(Clone)]
pub struct Publish {
    pub secret: UpstreamSecret,
    pub file: PathBuf,
}

pub struct Webhook {
    pub listen: SocketAddr,
    pub tls: Arc<ServerConfig>,
}

pub struct Audit {
    /// Absent for standard output.
    pub file: Option<PathBuf>,
    pub key: Option<Key>,
    pub max_file_bytes: u64,
    pub keep_files: usize,
}

pub enum Cluster {
    ServiceAccount,
    Kubeconfig(Box<Kubeconfig>),
}

/// Reads a text file that an operator wrote.
pub fn read_text(path: &Path) -> io::Result<String> {
    read_limited(File::open(path)?)
}

pub fn read_limited(file: impl Read) -> io::Result<String> {
    let mut file = file.take(MAX_FILE_BYTES + 1);
    let text = io::read_to_string(&mut file)?;
    if file.limit() == 0 {
        return Err(io::Error::other("the file is larger than the limit of 16 MiB"));
    }
    Ok(text)
}

pub fn directory_of(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
