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
mod preview;
mod route;
mod state;
#[cfg(test)]
mod testing;
mod upstream;

use std::sync::Arc;

use self::{
    api::{
        Apis, kubernetes::Kubernetes, lifecycle::Lifecycle, management::Management, proxy::Proxy,
        tokens::Tokens,
    },
    authn::Authenticator,
    limits::Limiter,
    preview::PreviewDomain,
    state::GatewayState,
    upstream::{
        client::Pool,
        direct::Direct,
        locate::Locator,
        server::{self, Servers},
    },
};
pub use self::{authn::sandbox_token::TokenKeys, error::RULES, upstream::locate::LOOKUP_REASONS};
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
    previews: Option<PreviewDomain>,
    drain: Drain,
    /// Whether callers reach us, or the proxy in front of us, over TLS.
    secure: bool,
}

impl Gateway {
    /// Starts the tasks that follow the directory and check the servers.
    pub fn start(
        config: config::Gateway,
        secrets: Option<(UpstreamSecret, Arc<TokenKeys>)>,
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
        let (secret, token_keys) = secrets.unzip();
        let state = state::follow(admission.directory.clone(), servers.clone(), shared, secret);
        // Only now does it know the servers to check first.
        supervisor::spawn("checking servers", servers.keep_checking(check_interval));

        let sandboxes = admission.sandboxes.clone();
        let locator = cluster.clone().zip(sandboxes.clone());
        let locator = locator.map(|(client, sandboxes)| Locator::start(client, sandboxes));
        let secure = config.tls.is_some() || config.behind_tls_proxy;
        let scheme = if secure { "https" } else { "http" };
        let previews =
            config.preview_domain.map(|(name, port)| PreviewDomain { name, port, scheme });
        let token_checks = token_keys.zip(locator.clone());
        let tokens = token_checks.clone().map(|(keys, locator)| {
            let (directory, previews) = (admission.directory.clone(), previews.clone());
            Arc::new(Tokens { keys, locator, directory, previews, client_timeout })
        });
        let apis = Apis {
            lifecycle: Lifecycle {
                admission,
                cluster: cluster.clone(),
                locator: locator.clone(),
                tokens: tokens.clone(),
                serves_endpoints: config.serves_endpoints,
                max_body_bytes: config.max_body_bytes,
                client_timeout,
                request_timeout,
                long_timeout,
            },
            proxy: Proxy {
                state: state.clone(),
                locator,
                direct: config.pod_cidrs.map(|ranges| Direct::new(ranges, config.max_connections)),
                tokens: tokens.clone(),
                drain: drain.clone(),
                client_timeout,
                long_timeout,
            },
            tokens,
            kubernetes: cluster
                .clone()
                .zip(sandboxes.clone())
                .filter(|_| config.kubernetes_api)
                .map(|(client, sandboxes)| Kubernetes {
                    client,
                    sandboxes,
                    state: state.clone(),
                    client_timeout,
                    request_timeout,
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
            previews,
            secure,
        })
    }
}
