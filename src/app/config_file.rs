//! Turns `sandgate.toml` into a [`Config`], or says which line is wrong.

mod authentication;
mod listeners;
mod schema;
mod upstream;

use std::{
    env,
    fmt::Display,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use kube::config::Kubeconfig;
use sandgate_tenancy::{Problem, Source};
use sandgate_webhook::Settings;
use toml::Spanned;

use self::schema::{Address, FileName};
use crate::{
    audit::chain::Key,
    config::{Audit, CertificatePlan, Cluster, Config, Rules, Sharing},
    util::files::{directory_of, read_text},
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
    read(path, |loader, root| loader.rules(&root))
}

/// For commands that work on the cluster, and need none of the listeners' files.
pub fn load_cluster(path: &Path) -> Result<(Rules, Cluster), Problem> {
    read(path, |loader, mut root| {
        let missing = || Problem::in_file(path, "names no cluster; add `[kubernetes]`");
        let rules = loader.rules(&root)?;
        Ok((rules, loader.cluster(root.kubernetes.take().ok_or_else(missing)?)?))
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
    take(
        &mut Loader {
            source,
            base,
            files: vec![identity(path)],
            addresses: Vec::new(),
            has_cluster: false,
            has_state: false,
            has_names: false,
        },
        root,
    )
}

struct Loader<'a> {
    source: Source<'a>,
    base: &'a Path,
    /// Every file named so far. Those that sandgate writes come last and must not be among them.
    files: Vec<PathBuf>,
    addresses: Vec<SocketAddr>,
    has_cluster: bool,
    has_state: bool,
    has_names: bool,
}

impl Loader<'_> {
    fn rules(&mut self, root: &schema::Root) -> Result<Rules, Problem> {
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
                administrators: webhook.administrators.clone().unwrap_or(settings.administrators),
                own_user: webhook.own_user.clone().unwrap_or(settings.own_user),
            };
        }
        let requested =
            root.tenants.resources.as_ref().filter(|enabled| *enabled.get_ref()).map(Spanned::span);
        let resources = requested.is_some();
        if let (Some(span), None) =
            (requested.or(root.provisioning.as_ref().map(Spanned::span)), &root.kubernetes)
        {
            return Err(self
                .source
                .problem(span.start, "this needs a cluster; add `[kubernetes]`"));
        }
        Ok(Rules {
            issuers: self.issuers(&root.authentication)?,
            sources: authentication::sources(root),
            tenants_file,
            tenants_file_optional: root.tenants.optional
                || (resources && root.tenants.file.is_none()),
            resources,
            server_keys: root.tenants.server_keys.as_ref().map(|name| self.resolve(name)),
            platform_namespaces: root
                .provisioning
                .iter()
                .flat_map(|table| table.get_ref().platform_namespaces.clone())
                .collect(),
            settings: Arc::new(settings),
            shared_server: root
                .upstream
                .as_ref()
                .and_then(|upstream| upstream.get_ref().url.clone()),
            has_gateway: root.gateway.is_some(),
        })
    }

    fn config(&mut self, root: schema::Root) -> Result<Config, Problem> {
        let rules = self.rules(&root)?;
        self.has_cluster = root.kubernetes.is_some();
        let mut sharing =
            root.kubernetes.as_ref().map_or_else(Sharing::default, |kubernetes| Sharing {
                namespace: kubernetes.namespace.as_ref().map(ToString::to_string),
                state_secret: kubernetes.state_secret.clone(),
                lease: kubernetes.lease.clone(),
                certificates: None,
            });
        self.has_state = sharing.state_secret.is_some();
        self.has_names = !root.certificates.names.is_empty();
        let webhook = root.webhook.map(|webhook| self.webhook(webhook)).transpose()?;
        let cluster = root.kubernetes.map(|kubernetes| self.cluster(kubernetes)).transpose()?;
        if let Some(scan) = root.scan.as_ref().filter(|_| cluster.is_none()) {
            return Err(self.at(scan, "there is no cluster to scan; add `[kubernetes]`"));
        }
        let gateway = match (root.gateway, root.upstream) {
            (Some(gateway), upstream) => Some(self.gateway(
                gateway.into_inner(),
                upstream.map(Spanned::into_inner),
                root.authentication,
                webhook.is_some(),
            )?),
            (None, Some(upstream)) => {
                return Err(self.at(&upstream, "only the gateway uses this; add `[gateway]`"));
            }
            (None, None) => None,
        };
        let mut listeners = webhook
            .iter()
            .map(|webhook| &webhook.tls)
            .chain(gateway.iter().flat_map(|gateway| &gateway.tls));
        sharing.certificates =
            listeners.any(|tls| tls.files.is_none()).then_some(CertificatePlan {
                names: root.certificates.names,
                lifetime: root.certificates.lifetime_seconds.0,
                authority_lifetime: root.certificates.authority_lifetime_seconds.0,
                settle: root.certificates.settle_seconds.0,
            });
        // With no admin port nobody probes, and so nobody would notice the delay.
        let delay = root.shutdown.delay_seconds.unwrap_or(if root.admin.is_some() { 5 } else { 0 });
        let written = root.provisioning.map(Spanned::into_inner);
        let provisions =
            rules.resources || written.as_ref().is_some_and(|written| written.file_tenants);
        Ok(Config {
            provisioning: provisions.then(|| written.unwrap_or_default()),
            sharing,
            stop_delay: Duration::from_secs(delay.into()),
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

    fn audit(&mut self, audit: &schema::Audit) -> Result<Audit, Problem> {
        let mut key = |name| {
            let text = self.secret(name)?;
            text.parse::<Key>().map(|_| text.into()).map_err(|error| self.at(name, error))
        };
        Ok(Audit {
            key: audit.key_file.as_ref().map(&mut key).transpose()?,
            file: audit.file.as_ref().map(|name| self.output(name)).transpose()?,
            print: audit.print,
            max_file_bytes: audit.max_file_bytes.map_or(100 << 20, u64::from),
            keep_files: audit.keep_files.map_or(50, usize::from),
        })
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
