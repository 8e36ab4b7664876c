//! The gateway: decides who is calling, and which namespace the call lands in.
//!
//! Start reading at [`pipeline`]. This file only puts its parts together.

mod api;
mod authn;
mod authz;
mod context;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod headers;
mod limits;
mod pipeline;
mod route;
mod state;
#[cfg(test)]
mod testing;
mod upstream;

use std::sync::Arc;

use self::{
    api::{
        Apis, kubernetes::Kubernetes, lifecycle::Lifecycle, management::Management, proxy::Proxy,
    },
    authn::{Authenticator, sandbox_token::SandboxTokens},
    limits::Limiter,
    state::GatewayState,
    upstream::{
        client::Pool,
        direct::Direct,
        locate::Locator,
        server::{self, Servers},
    },
};
pub use self::{error::RULES, upstream::locate::LOOKUP_REASONS};
use crate::{
    audit::Audit,
    config,
    directory::{UpstreamSecret, admission_state::AdmissionState, resources::Views},
    k8s::Sandboxes,
    net::Drain,
    util::{supervisor, watched::Watched},
};

pub struct Gateway {
    state: Arc<Watched<GatewayState>>,
    authenticator: Authenticator,
    limiter: Limiter,
    apis: Apis,
    audit: Audit,
    /// Absent with no cluster.
    sandboxes: Option<Arc<Sandboxes>>,
    drain: Drain,
    /// Whether callers reach us, or the proxy in front of us, over TLS.
    secure: bool,
}

impl Gateway {
    /// Starts the tasks that follow the directory and check the servers.
    pub fn start(
        config: config::Gateway,
        secret: Option<UpstreamSecret>,
        cluster: Option<kube::Client>,
        views: Option<Views>,
        admission: AdmissionState,
        audit: Audit,
        drain: Drain,
    ) -> anyhow::Result<Self> {
        let config::Upstream {
            shared,
            tls,
            capacity,
            request_timeout,
            long_timeout,
            check_interval,
            ..
        } = config.upstream;
        let client_timeout = config.timeouts.stall;
        let pool = Pool::new(config.max_connections / 8);
        let servers = Servers::new(server::Settings {
            tls: tls.into(),
            pool,
            timeout: request_timeout,
            capacity,
        });
        let sandbox_tokens = secret.as_ref().filter(|_| config.serves_endpoints);
        let sandbox_tokens = sandbox_tokens.map(SandboxTokens::new).transpose()?.map(Arc::new);
        let state = state::follow(admission.directory.clone(), servers.clone(), shared, secret);
        // Only now does it know the servers to check first.
        supervisor::spawn("checking servers", servers.keep_checking(check_interval));

        let sandboxes = admission.sandboxes.clone();
        let locator = cluster.clone().zip(sandboxes.clone());
        let locator = locator.map(|(client, sandboxes)| Locator::start(client, sandboxes));
        let token_checks = sandbox_tokens.clone().zip(locator.clone());
        let apis = Apis {
            lifecycle: Lifecycle {
                admission,
                cluster: cluster.clone(),
                locator: locator.clone(),
                sandbox_tokens: sandbox_tokens.clone(),
                max_body_bytes: config.max_body_bytes,
                client_timeout,
                request_timeout,
                long_timeout,
            },
            proxy: Proxy {
                state: state.clone(),
                locator,
                direct: config.pod_cidrs.map(|ranges| Direct::new(ranges, config.max_connections)),
                drain: drain.clone(),
                client_timeout,
                long_timeout,
            },
            kubernetes: cluster.clone().filter(|_| config.kubernetes_api).map(|client| {
                Kubernetes { client, state: state.clone(), client_timeout, request_timeout }
            }),
            management: cluster
                .clone()
                .zip(views)
                .map(|(client, views)| Management::new(client, views, client_timeout)),
        };
        Ok(Self {
            state,
            authenticator: Authenticator::new(config.authentication, cluster, token_checks)?,
            limiter: Limiter::default(),
            apis,
            audit,
            sandboxes,
            drain,
            secure: config.tls.is_some() || config.behind_tls_proxy,
        })
    }
}
