//! `sandgate serve`: wires the parts together, and stops them in order.

use std::{
    io::{self, IsTerminal},
    net::SocketAddr,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use rustls::ServerConfig;
use sandgate_tenancy::Directory;
use tokio::{
    runtime::Runtime,
    signal::unix::{Signal, SignalKind, signal},
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use tracing::{info, level_filters::LevelFilter, warn};
use tracing_subscriber::EnvFilter;

use super::ConfigArg;
use crate::{
    admin::Admin,
    admission::Admission,
    audit::Audit,
    cluster::{self, Sandboxes},
    config::{self, Config},
    gateway::{Gateway, publish},
    live::Live,
    net::{Drain, Listener, Patience},
    rulebook::Rulebook,
    scan,
    tenants::{self, TenantsFile},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    start_diagnostics();
    let config = config::load(&args.config.path)?;
    let runtime = Runtime::new()?;
    let signals = runtime.block_on(async { Signals::listen() })?;
    let audit = Audit::open(&config.audit).context("cannot open `[audit] file`")?;
    let directory = tenants::keep_current(TenantsFile::of(&config.rules), audit.clone())?;

    let outcome = runtime.block_on(serve(config, directory, audit.clone(), signals));
    // Drops the requests that outlasted the drain, and each leaves its record on the way out.
    runtime.shutdown_timeout(Duration::from_secs(2));
    audit.close();
    outcome.map(|()| ExitCode::SUCCESS)
}

fn start_diagnostics() {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        // Its complaint about a full disk would panic.
        .log_internal_errors(false)
        .init();
}

async fn serve(
    config: Config,
    directory: Arc<Live<Directory>>,
    audit: Audit,
    mut signals: Signals,
) -> anyhow::Result<()> {
    let (gateway_tasks, webhook_tasks) = (Drain::default(), Drain::default());
    let client = match config.cluster {
        Some(cluster) => Some(cluster::client(cluster).await.context("cannot use `[kubernetes]`")?),
        None => None,
    };
    let sandboxes = client.clone().map(Sandboxes::watch);
    let stopping = CancellationToken::new();
    let mut admin = Admin {
        stopping: stopping.clone(),
        audit: audit.clone(),
        namespaces: None,
        sandboxes: None,
    };
    let rulebook =
        Rulebook { directory: directory.clone(), settings: config.rules.settings, sandboxes };

    if let Some((client, interval)) = client.clone().zip(config.scan_interval) {
        tokio::spawn(scan::keep_reporting(client, rulebook.clone(), interval));
    }
    if let Some(webhook) = config.webhook {
        admin.sandboxes = rulebook.sandboxes.clone();
        if client.is_none() {
            warn!("the rule duplicate-id is off; add `[kubernetes]` to turn it on");
        }
        bind("webhook", webhook.listen, Some(webhook.tls), Patience::default())
            .await?
            .serve(Admission::new(rulebook.clone(), audit.clone()), &webhook_tasks);
    }
    if let Some(gateway) = config.gateway {
        let listener =
            bind("gateway", gateway.listen, gateway.tls.clone(), gateway.patience).await?;
        if let Some(target) = gateway.upstream.publish.clone() {
            admin.namespaces = client.map(cluster::watch_namespaces);
            publish::start(target, directory, admin.namespaces.clone())
                .context("cannot write `[upstream] publish_file`")?;
        }
        let gateway = Gateway::start(gateway, rulebook, audit, gateway_tasks.clone());
        listener.serve(gateway, &gateway_tasks);
    }
    // Last, so that nothing answers `/readyz` before the other ports are open.
    if let Some(address) = config.admin {
        bind("admin", address, None, Patience::default()).await?.serve(admin, &Drain::default());
    }

    signals.next().await;
    info!("stopping; waiting up to {} s for requests under way", config.drain.as_secs());
    stopping.cancel();
    // The gateway goes first: a create under way still needs the webhook.
    let drained = async {
        gateway_tasks.finish().await;
        webhook_tasks.finish().await;
    };
    tokio::select! {
        () = drained => info!("stopped"),
        () = sleep(config.drain) => warn!("stopped; cut off the requests that were still open"),
        () = signals.next() => warn!("stopped at once, on a second signal"),
    }
    Ok(())
}

async fn bind(
    name: &str,
    address: SocketAddr,
    tls: Option<Arc<ServerConfig>>,
    patience: Patience,
) -> anyhow::Result<Listener> {
    let scheme = if tls.is_some() { "https" } else { "http" };
    let listener = Listener::bind(address, tls, patience)
        .await
        .with_context(|| format!("`[{name}] listen`: cannot listen on {address}"))?;
    info!("{name} listening on {scheme}://{}", listener.address()?);
    Ok(listener)
}

/// The same on Linux and macOS.
const SIGXFSZ: i32 = 25;

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn listen() -> io::Result<Self> {
        // Operators send this to ask for a reload, which needs no asking. It must not kill.
        let _ignored = signal(SignalKind::hangup())?;
        // Past a limit on file size, a write should fail as on a full disk.
        let _ignored = signal(SignalKind::from_raw(SIGXFSZ))?;
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self { terminate, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
