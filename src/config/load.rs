//! Turns `sandgate.toml` into a [`Config`], or says which line is wrong.

use std::{
    env,
    fmt::Display,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use kube::config::Kubeconfig;
use rustls::ServerConfig;
use sandgate_tenancy::{Problem, Source};
use sandgate_webhook::Settings;
use toml::Spanned;

use super::{
    Audit, Cluster, Config, Gateway, Publish, Rules, Upstream, Webhook, directory_of, read_text,
    schema::{self, Address, FileName},
};
use crate::{
    gateway::{UpstreamSecret, publish},
    net::{Patience, tls},
};

const MAKE_ONE: &str = "make one with `openssl rand -hex 32`";

pub fn load(path: &Path) -> Result<Config, Problem> {
    read(path, |loader, root| {
        if root.gateway.is_none() && root.webhook.is_none() {
            let message = "nothing to run; add `[gateway]`, `[webhook]` or both";
            return Err(Problem::in_file(path, message));
        }
        loader.config(root)
    })
}

pub fn load_rules(path: &Path) -> Result<Rules, Problem> {
    read(path, |loader, root| Ok(loader.rules(&root)))
}

/// For commands that work on the cluster, and need none of the listeners' files.
pub fn load_cluster(path: &Path) -> Result<(Rules, Cluster), Problem> {
    read(path, |loader, mut root| {
        let missing = || Problem::in_file(path, "names no cluster; add `[kubernetes]`");
        let cluster = loader.cluster(root.kubernetes.take().ok_or_else(missing)?)?;
        Ok((loader.rules(&root), cluster))
    })
}

fn read<T>(
    path: &Path,
    take: impl FnOnce(&mut Loader, schema::Root) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let text = read_text(path).map_err(|error| Problem::in_file(path, error))?;
    let source = Source::new(path, &text);
    let root = toml::from_str(&text).map_err(|error| source.toml_problem(&error))?;
    let base = path.parent().unwrap_or(Path::new(""));
    take(&mut Loader { source, base, files: vec![identity(path)], addresses: Vec::new() }, root)
}

struct Loader<'a> {
    source: Source<'a>,
    base: &'a Path,
    /// Every file named so far. Those that sandgate writes come last and must not be among them.
    files: Vec<PathBuf>,
    addresses: Vec<SocketAddr>,
}

impl Loader<'_> {
    fn rules(&mut self, root: &schema::Root) -> Rules {
        let tenants_file = match &root.tenants.file {
            Some(name) => self.input(name),
            None => self.note(default_tenants_file()),
        };
        let mut settings = Settings::default();
        if let Some(webhook) = &root.webhook {
            settings = Settings {
                mode: webhook.mode,
                unmanaged_namespaces: webhook.unmanaged_namespaces.clone(),
                servers: webhook.servers.clone().unwrap_or(settings.servers),
                controllers: webhook.controllers.clone().unwrap_or(settings.controllers),
            };
        }
        Rules {
            tenants_file,
            settings: Arc::new(settings),
            shared_server: root.upstream.as_ref().and_then(|it| it.get_ref().url.clone()),
            has_gateway: root.gateway.is_some(),
        }
    }

    fn config(&mut self, root: schema::Root) -> Result<Config, Problem> {
        let rules = self.rules(&root);
        let webhook = root.webhook.map(|webhook| self.webhook(webhook)).transpose()?;
        let cluster = root.kubernetes.map(|kubernetes| self.cluster(kubernetes)).transpose()?;
        if let Some(scan) = root.scan.as_ref().filter(|_| cluster.is_none()) {
            return Err(self.at(scan, "there is no cluster to scan; add `[kubernetes]`"));
        }
        let gateway = match (root.gateway, root.upstream) {
            (Some(gateway), upstream) => {
                Some(self.gateway(gateway.into_inner(), upstream.map(Spanned::into_inner))?)
            }
            (None, Some(upstream)) => {
                return Err(self.at(&upstream, "only the gateway uses this; add `[gateway]`"));
            }
            (None, None) => None,
        };
        Ok(Config {
            rules,
            gateway,
            webhook,
            cluster,
            audit: self.audit(&root.audit)?,
            scan_interval: root.scan.map(|scan| scan.get_ref().interval_seconds.0),
            admin: root.admin.map(|admin| self.address(&admin.listen)).transpose()?,
            drain: root.shutdown.drain_seconds.0,
        })
    }

    fn gateway(
        &mut self,
        gateway: schema::Gateway,
        upstream: Option<schema::Upstream>,
    ) -> Result<Gateway, Problem> {
        let listen = self.address(&gateway.listen)?;
        if gateway.tls.is_none() && !gateway.behind_tls_proxy && !listen.ip().is_loopback() {
            let message = "keys would cross the network in the clear; set `tls`, or set \
                           `behind_tls_proxy = true` if a proxy in front provides TLS";
            return Err(self.at(&gateway.listen, message));
        }
        Ok(Gateway {
            listen,
            tls: gateway.tls.map(|files| self.tls(&files)).transpose()?,
            behind_tls_proxy: gateway.behind_tls_proxy,
            max_body_bytes: gateway.max_body_bytes.map_or(1 << 20, usize::from),
            patience: Patience {
                head: gateway.header_timeout_seconds.0,
                stall: gateway.client_timeout_seconds.0,
            },
            upstream: self.upstream(upstream.unwrap_or_default())?,
        })
    }

    fn upstream(&mut self, upstream: schema::Upstream) -> Result<Upstream, Problem> {
        let roots = match &upstream.ca_file {
            Some(name) => tls::roots(&self.read(name)?).map_err(|error| self.at(name, error))?,
            None => tls::system_roots(),
        };
        let publish = match (&upstream.url, &upstream.secret_file, &upstream.publish_file) {
            (_, None, None) => None,
            (Some(_), Some(secret), Some(file)) => Some(self.publish(secret, file)?),
            (_, Some(name), _) | (_, _, Some(name)) => {
                let message = "`url`, `secret_file` and `publish_file` go together; set all three";
                return Err(self.at(name, message));
            }
        };
        Ok(Upstream {
            shared: upstream.url,
            publish,
            tls: tls::client(roots).map_err(|error| self.source.problem(0, error))?,
            request_timeout: upstream.request_timeout_seconds.0,
            long_timeout: upstream.long_timeout_seconds.0,
            check_interval: upstream.check_interval_seconds.0,
        })
    }

    fn publish(&mut self, secret_name: &FileName, name: &FileName) -> Result<Publish, Problem> {
        let secret = UpstreamSecret::new(&self.secret(secret_name)?)
            .map_err(|error| self.at(secret_name, format!("{error}; {MAKE_ONE}")))?;
        let file = self.output(name)?;
        publish::current(&file).map_err(|error| self.at(name, error))?;
        Ok(Publish { secret, file })
    }

    fn audit(&mut self, audit: &schema::Audit) -> Result<Audit, Problem> {
        let mut key = |name| self.secret(name)?.parse().map_err(|error| self.at(name, error));
        Ok(Audit {
            key: audit.key_file.as_ref().map(&mut key).transpose()?,
            file: audit.file.as_ref().map(|name| self.output(name)).transpose()?,
            max_file_bytes: audit.max_file_bytes.map_or(100 << 20, u64::from),
            keep_files: audit.keep_files.map_or(50, usize::from),
        })
    }

    fn webhook(&mut self, webhook: schema::Webhook) -> Result<Webhook, Problem> {
        Ok(Webhook { listen: self.address(&webhook.listen)?, tls: self.tls(&webhook.tls)? })
    }

    fn cluster(&mut self, kubernetes: schema::Kubernetes) -> Result<Cluster, Problem> {
        let Some(name) = kubernetes.kubeconfig else { return Ok(Cluster::ServiceAccount) };
        self.read(&name)?;
        // The parser's own message would quote the file, tokens included.
        let kubeconfig = Kubeconfig::read_from(self.input(&name)).map_err(|_| {
            self.at(&name, "not a valid kubeconfig; `kubectl config view` shows what is wrong")
        })?;
        Ok(Cluster::Kubeconfig(Box::new(kubeconfig)))
    }

    fn tls(&mut self, files: &schema::Tls) -> Result<Arc<ServerConfig>, Problem> {
        let chain = tls::certificates(&self.read(&files.cert_file)?)
            .map_err(|error| self.at(&files.cert_file, error))?;
        tls::server(chain, &self.read(&files.key_file)?)
            .map_err(|error| self.at(&files.key_file, error))
    }

    fn address(&mut self, listen: &Spanned<Address>) -> Result<SocketAddr, Problem> {
        let address = listen.get_ref().0;
        if address.port() != 0 && self.addresses.contains(&address) {
            return Err(self.at(listen, "another section listens here; use a different port"));
        }
        self.addresses.push(address);
        Ok(address)
    }

    fn read(&mut self, name: &FileName) -> Result<String, Problem> {
        let path = self.input(name);
        read_text(&path)
            .map_err(|error| self.at(name, format!("cannot read {}: {error}", path.display())))
    }

    /// The name is left out of the error: it may be the secret itself, in the wrong place.
    fn secret(&mut self, name: &FileName) -> Result<String, Problem> {
        read_text(&self.input(name)).map_err(|error| {
            self.at(name, format!("cannot read the file named here: {error}; {MAKE_ONE}"))
        })
    }

    fn input(&mut self, name: &FileName) -> PathBuf {
        self.note(self.resolve(name))
    }

    fn output(&mut self, name: &FileName) -> Result<PathBuf, Problem> {
        let path = self.resolve(name);
        if self.files.contains(&identity(&path)) {
            let message = "sandgate writes to this file, and it has another use; name a new one";
            return Err(self.at(name, message));
        }
        if path.is_dir() || !directory_of(&path).is_dir() {
            return Err(self.at(name, "name a file in a directory that exists"));
        }
        Ok(self.note(path))
    }

    fn resolve(&self, name: &FileName) -> PathBuf {
        self.base.join(expand_home(name.get_ref()))
    }

    fn note(&mut self, path: PathBuf) -> PathBuf {
        self.files.push(identity(&path));
        path
    }

    fn at<T>(&self, value: &Spanned<T>, message: impl Display) -> Problem {
        self.source.problem(value.span().start, message)
    }
}

/// Where the OpenSandbox server looks.
fn default_tenants_file() -> PathBuf {
    let named = env::var_os("SANDBOX_TENANTS_CONFIG_PATH").filter(|path| !path.is_empty());
    expand_home(Path::new(&named.unwrap_or_else(|| "~/.opensandbox/tenants.toml".into())))
}

fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// Equal for two names of one file, whether or not it exists yet.
fn identity(path: &Path) -> PathBuf {
    let planned =
        |_| Ok(directory_of(path).canonicalize()?.join(path.file_name().unwrap_or_default()));
    path.canonicalize().or_else(planned).unwrap_or_else(|_: std::io::Error| path.to_owned())
}
