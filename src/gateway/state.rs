//! The directory, together with where each tenant's requests land.

use std::sync::Arc;

use http::HeaderValue;
use sandgate_tenancy::{Directory, Limits, Namespace, Origin, TenantNamespace};
use secrecy::ExposeSecret;
use std::collections::HashMap;

use super::{
    headers,
    limits::{Usage, Usages},
    upstream::server::{Server, Servers},
};
use crate::{directory::UpstreamSecret, util::watched::Watched};

pub struct GatewayState {
    pub directory: Arc<Directory>,
    pub shared: Option<Arc<Server>>,
    namespaces: HashMap<Namespace, NamespaceState>,
}

/// All that a request needs to know about its namespace, for one look-up.
pub struct NamespaceState {
    /// Those of the whole tenant, also for a project.
    pub usage: Arc<Usage>,
    pub limits: Arc<Limits>,
    pub of_project: Option<Arc<Usage>>,
    backend: Option<Backend>,
}

pub struct Backend {
    pub server: Arc<Server>,
    /// Absent where the server knows the caller's own key.
    pub key: Option<HeaderValue>,
}

impl GatewayState {
    pub fn new(
        directory: Arc<Directory>,
        servers: &Servers,
        usages: &Usages,
        shared: Option<Arc<Server>>,
        secret: Option<&UpstreamSecret>,
    ) -> Self {
        let backend = |tenant: &Arc<TenantNamespace>| {
            let (server, key) = match &tenant.own_server {
                Some(own) => (servers.get(&own.origin, false), Some(own.api_key.clone())),
                None => (shared.clone()?, secret.map(|secret| secret.key_for(tenant))),
            };
            let key = match key {
                Some(key) => Some(headers::secret(key.expose_secret().as_bytes())?),
                None => None,
            };
            Some(Backend { server, key })
        };
        usages.forget_unused();
        let entry = |tenant: &Arc<TenantNamespace>| {
            let project = tenant.project.as_ref();
            let home = project
                .and_then(|project| directory.owner(project.home.as_str()))
                .unwrap_or(tenant);
            let namespace = NamespaceState {
                usage: usages.of(tenant.name.to_string()),
                limits: home.limits.clone(),
                of_project: project.map(|_| usages.of(format!("/{}", tenant.namespace))),
                backend: backend(tenant),
            };
            (tenant.namespace.clone(), namespace)
        };
        Self { namespaces: directory.tenants().iter().map(entry).collect(), directory, shared }
    }

    pub fn namespace(&self, tenant: &TenantNamespace) -> Option<&NamespaceState> {
        self.namespaces.get(&tenant.namespace)
    }

    pub fn backend(&self, tenant: &TenantNamespace) -> Option<&Backend> {
        self.namespace(tenant)?.backend.as_ref()
    }
}

/// Builds the state now, and another whenever the directory changes.
pub fn follow(
    directory: Arc<Watched<Directory>>,
    servers: Arc<Servers>,
    shared: Option<Origin>,
    secret: Option<UpstreamSecret>,
) -> Arc<Watched<GatewayState>> {
    let mut changes = directory.subscribe();
    let shared = shared.map(|origin| servers.get(&origin, true));
    let usages = Usages::default();
    let build = move || {
        GatewayState::new(directory.get(), &servers, &usages, shared.clone(), secret.as_ref())
    };
    let state = Watched::new(build());
    let watched = state.clone();
    crate::util::supervisor::spawn("following the directory", async move {
        while changes.changed().await.is_ok() {
            watched.set(build());
        }
    });
    state
}
