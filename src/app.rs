//! `sandgate serve`: wires the parts together, and stops them in order.

mod admin;
mod certificates;
pub mod config_file;
mod diagnostics;
mod shared;
mod signals;
mod token_keys;

use std::{net::SocketAddr, path::Path, process::ExitCode, sync::Arc, time::Duration};

use anyhow::Context;
use sandgate_webhook::Rule;
use tokio::{
    runtime::{self, Handle, Runtime},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use self::{admin::Admin, diagnostics::Diagnostics, shared::Shared, signals::Signals};
use crate::{
    admission::{Admission, Callers},
    audit::Audit,
    config::{Config, Timeouts, Tls},
    controller::{
        publish, scan,
        tenants::{Demand, TenantController},
    },
    directory::{self, TenantsFile, admission_state::AdmissionState, replicas, resources},
    gateway::{self, Gateway},
    k8s::{self, Sandboxes, Snapshots},
    metrics::METRICS,
    net::{Connections, Drain, Listener},
    util::supervisor,
};

/// Runs until a signal, or until some background work ends.
pub fn serve(config_file: &Path) -> anyhow::Result<ExitCode> {
    let _diagnostics = Diagnostics::start();
    METRICS.declare(
        Rule::ALL.map(Rule::id).into_iter().chain(gateway::RULES),
        &gateway::LOOKUP_REASONS,
    );
    let mut config = config_file::load(config_file)?;
    // A mistake in the file should not have to wait for the API server to be reported.
    TenantsFile::of(&config.rules).load()?;
    let runtime = Runtime::new()?;
    let mut signals = runtime.block_on(async { Signals::listen() })?;
    let stopping = CancellationToken::new();
    let joined = runtime.block_on(async {
        tokio::select! {
            shared = Shared::join(&mut config, &stopping) => shared.map(Some),
            () = signals.next() => Ok(None),
        }
    });
    let Some(shared) = joined? else { return Ok(ExitCode::SUCCESS) };
    let audit = Audit::open(&config.audit).context("cannot open `[audit] file`")?;

    // Reviews and probes get threads of their own, so that no load on the gateway delays them.
    let apart =
        runtime::Builder::new_multi_thread().enable_all().thread_name("admission").build()?;
    let outcome = runtime.block_on(async {
        tokio::select! {
            served = run(config, shared, audit.clone(), signals, stopping, apart.handle()) => {
                served.map(|()| ExitCode::SUCCESS)
            }
            work = supervisor::failure() => {
                error!("exiting, because this has stopped: {work}");
                Ok(ExitCode::FAILURE)
            }
        }
    });
    // Drops the requests that outlasted the drain, and each leaves its record on the way out.
    runtime.shutdown_timeout(Duration::from_secs(2));
    apart.shutdown_timeout(Duration::from_secs(2));
    audit.close();
    outcome
}

async fn run(
    config: Config,
    shared: Shared,
    audit: Audit,
    mut signals: Signals,
    stopping: CancellationToken,
    apart: &Handle,
) -> anyhow::Result<()> {
    let file = directory::keep_current(TenantsFile::of(&config.rules), audit.clone())?;
    let (directory, views) = match shared.client.as_ref().filter(|_| config.rules.resources) {
        Some(client) => {
            let (directory, views) = resources::follow(
                client,
                TenantsFile::of(&config.rules),
                file.clone(),
                audit.clone(),
            );
            (directory, Some(views))
        }
        None => (file.clone(), None),
    };
    if let Some((client, provisioning)) = shared.client.clone().zip(config.provisioning) {
        let (reserved, own_user) =
            (TenantsFile::of(&config.rules).reserved, config.rules.settings.own_user.clone());
        let (leader, directory, views) = (shared.leader.clone(), directory.clone(), views.clone());
        supervisor::spawn(
            "provisioning",
            TenantController {
                client,
                leader,
                provisioning,
                reserved,
                own_user,
                file,
                directory,
                views,
            }
            .run(),
        );
    }
    let report = shared.client.clone().zip(shared.lease_namespace.clone()).zip(views.clone());
    let report = report
        .map(|((client, namespace), views)| replicas::Report::start(client, &namespace, views));
    let sandboxes = shared.client.as_ref().map(Sandboxes::watch);
    let snapshots = shared.client.as_ref().map(Snapshots::watch);
    let namespaces = shared.client.as_ref().map(k8s::watch_namespaces);
    let admission = AdmissionState {
        directory: directory.clone(),
        settings: config.rules.settings,
        sandboxes,
        snapshots,
        namespaces: namespaces.clone(),
    };
    let mut admin = Admin {
        stopping: stopping.clone(),
        audit: audit.clone(),
        directory: directory.clone(),
        namespaces: namespaces.clone(),
        admission: None,
    };
    let (gateway_tasks, webhook_tasks) = (Drain::default(), Drain::default());
    // A gateway connection may have a second one to a server, and the other ports need some too.
    let descriptors = u32::try_from(rlimit::increase_nofile_limit(u64::MAX)?).unwrap_or(u32::MAX);

    if let Some((client, interval)) = shared.client.clone().zip(config.scan_interval) {
        supervisor::spawn(
            "scanning",
            scan::keep_reporting(client, admission.clone(), shared.leader.clone(), interval),
        );
    }
    if let Some(webhook) = config.webhook {
        admin.admission = Some(admission.clone());
        if shared.client.is_none() {
            warn!(
                "without `[kubernetes]`, the rule duplicate-id is off and no snapshot image may run"
            );
        }
        let most = (descriptors / 10).min(4096);
        let port = Port {
            name: "webhook",
            connections: Connections::new("webhook", most, most / 2),
            shared: &shared,
        };
        let admission = Admission::new(
            admission.clone(),
            audit.clone(),
            Callers::new(
                webhook.client_names,
                shared.state.clone().filter(|_| webhook.secret_path),
            ),
            shared.client.clone().map(Demand::new),
        );
        port.bind(webhook.listen, Some(webhook.tls), Timeouts::default())?.serve(
            admission,
            &webhook_tasks,
            apart,
        )?;
    }
    if let Some(mut gateway) = config.gateway {
        let most = gateway.max_connections.min(descriptors / 5 * 2);
        gateway.max_connections = most;
        let each = gateway.max_connections_per_address.unwrap_or(most.div_ceil(2));
        let port = Port {
            name: "gateway",
            connections: Connections::new("gateway", most, each),
            shared: &shared,
        };
        let listener = port.bind(gateway.listen, gateway.tls.clone(), gateway.timeouts)?;
        let mut secrets = None;
        if let Some(publish) = gateway.upstream.publish.clone() {
            let token_keys = token_keys::Source {
                file: gateway.token_key_file.clone(),
                state: shared.state.clone(),
                upstream_secret: publish.secret.clone(),
            };
            let (target, secret) = shared.publication(publish)?;
            publish::start(target, secret.clone(), directory, namespaces)
                .context("cannot write `[upstream] publish_file`")?;
            secrets = Some((secret, token_keys.follow()));
        }
        let gateway = Gateway::start(
            gateway,
            secrets,
            shared.client.clone(),
            views,
            admission,
            audit,
            gateway_tasks.clone(),
        )?;
        listener.serve(gateway, &gateway_tasks, &Handle::current())?;
    }
    // Last, so that nothing responds to `/readyz` before the other ports are open.
    if let Some(address) = config.admin {
        let port =
            Port { name: "admin", connections: Connections::new("admin", 256, 8), shared: &shared };
        // Nobody gets to hold a connection here: the kubelet's probes need them.
        let (timeouts, tasks) = (Duration::from_secs(2), Drain::default());
        tasks.leave();
        port.bind(address, None, Timeouts { head: timeouts, stall: timeouts })?
            .serve(admin, &tasks, apart)?;
    }

    signals.next().await;
    info!(
        "stopping; waiting up to {} s for requests under way",
        (config.stop_delay + config.drain).as_secs()
    );
    stopping.cancel();
    gateway_tasks.leave();
    webhook_tasks.leave();
    let drained = async {
        // Load balancers take a moment to notice that this replica is unready.
        sleep(config.stop_delay).await;
        // The gateway goes first: a create under way still needs the webhook.
        gateway_tasks.finish().await;
        webhook_tasks.finish().await;
    };
    tokio::select! {
        () = drained => info!("stopped"),
        () = sleep(config.stop_delay + config.drain) => warn!("stopped; cut off the requests that were still open"),
        () = signals.next() => warn!("stopped at once, on a second signal"),
    }
    if let Some(report) = report {
        let _ = timeout(Duration::from_secs(2), report.withdraw()).await;
    }
    if let Some(election) = shared.election {
        let _ = timeout(Duration::from_secs(2), election).await;
    }
    Ok(())
}

struct Port<'a> {
    name: &'static str,
    connections: Arc<Connections>,
    shared: &'a Shared,
}

impl Port<'_> {
    fn bind(
        self,
        address: SocketAddr,
        tls: Option<Tls>,
        timeouts: Timeouts,
    ) -> anyhow::Result<Listener> {
        let Self { name, connections, shared } = self;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let tls =
            tls.map(|tls| certificates::follow(name, tls, shared.state.clone())).transpose()?;
        let listener = Listener::bind(address, tls, connections, timeouts)
            .with_context(|| format!("`[{name}] listen`: cannot listen on {address}"))?;
        info!("{name} listening on {scheme}://{}", listener.address()?);
        Ok(listener)
    }
}
