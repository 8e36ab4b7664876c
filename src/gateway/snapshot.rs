//! The directory, together with where each tenant's requests land.

use std::{collections::HashMap, sync::Arc};

use http::HeaderValue;
use jiff::Timestamp;
use sandgate_tenancy::{
    Directory, Limits, Namespace, Origin, Seat, Tenant, TenantName,
    access::{Basis, Role},
};
use secrecy::ExposeSecret;
use tokio::time::timeout;

use super::{
    UpstreamSecret,
    authorize::Grant,
    headers,
    server::{Server, Servers},
    share::{Usage, Usages},
};
use crate::live::Live;

pub struct Snapshot {
    pub directory: Arc<Directory>,
    pub shared: Option<Arc<Server>>,
    landings: HashMap<Namespace, Landing>,
    usages: HashMap<TenantName, Arc<Usage>>,
    projects: HashMap<Namespace, Arc<Usage>>,
}

pub struct Landing {
    pub server: Arc<Server>,
    /// Absent where the server knows the caller's own key.
    pub key: Option<HeaderValue>,
}

impl Snapshot {
    fn new(
        directory: Arc<Directory>,
        servers: &Servers,
        usages: &Usages,
        shared: Option<Arc<Server>>,
        secret: Option<&UpstreamSecret>,
    ) -> Self {
        let land = |tenant: &Arc<Tenant>| {
            let (server, key) = match &tenant.own_server {
                Some(own) => (servers.get(&own.origin, false), Some(own.api_key.clone())),
                None => (shared.clone()?, secret.map(|secret| secret.key_for(tenant))),
            };
            let key = match key {
                Some(key) => Some(headers::secret(key.expose_secret().as_bytes())?),
                None => None,
            };
            Some((tenant.namespace.clone(), Landing { server, key }))
        };
        let landings = directory.tenants().iter().filter_map(land).collect();
        usages.forget_unused();
        let usage =
            |tenant: &Arc<Tenant>| (tenant.name.clone(), usages.of(tenant.name.to_string()));
        let projects = directory.tenants().iter().filter(|tenant| tenant.project.is_some());
        let projects = projects
            .map(|it| (it.namespace.clone(), usages.of(format!("/{}", it.namespace))))
            .collect();
        let usages = directory.tenants().iter().map(usage).collect();
        Self { directory, shared, landings, usages, projects }
    }

    /// Those of the whole tenant, also for a project.
    pub fn usage<'a>(&'a self, tenant: &'a Tenant) -> Option<(&'a Arc<Usage>, &'a Limits)> {
        let home = tenant.project.as_ref().and_then(|it| self.directory.owner(it.home.as_str()));
        Some((self.usages.get(&tenant.name)?, home.map_or(&tenant.limits, |home| &home.limits)))
    }

    pub fn project_usage(&self, tenant: &Tenant) -> Option<&Arc<Usage>> {
        tenant.project.as_ref().and_then(|_| self.projects.get(&tenant.namespace))
    }

    pub fn landing(&self, tenant: &Tenant) -> Option<&Landing> {
        self.landings.get(&tenant.namespace)
    }
}

/// Builds a snapshot now, and another whenever the directory changes.
pub fn follow(
    directory: Arc<Live<Directory>>,
    servers: Arc<Servers>,
    shared: Option<Origin>,
    secret: Option<UpstreamSecret>,
) -> Arc<Live<Snapshot>> {
    let mut changes = directory.subscribe();
    let shared = shared.map(|origin| servers.get(&origin, true));
    let usages = Usages::default();
    let build =
        move || Snapshot::new(directory.get(), &servers, &usages, shared.clone(), secret.as_ref());
    let snapshot = Live::new(build());
    let live = snapshot.clone();
    tokio::spawn(async move {
        while changes.changed().await.is_ok() {
            live.set(build());
        }
    });
    snapshot
}

/// Completes once the principal no longer has that role in that namespace, or its key expires.
/// A token's expiry ends nothing: tokens are short-lived by design, and terminals are not.
pub async fn revoked(snapshot: Arc<Live<Snapshot>>, grant: Grant) {
    let mut changes = snapshot.subscribe();
    let holds = |seat: &Seat| {
        (&seat.tenant.name, &seat.tenant.namespace) == (&grant.tenant.name, &grant.tenant.namespace)
            && seat.role >= grant.role.min(Role::Edit)
    };
    loop {
        let (directory, now) = (snapshot.get().directory.clone(), Timestamp::now());
        if !directory.seats(&grant.principal, now).iter().any(holds) {
            return;
        }
        let expires = match &grant.principal.basis {
            Basis::Key(digest) => directory.credential(digest).and_then(|it| it.key.expires),
            _ => None,
        };
        drop(directory);
        match expires {
            Some(end) => {
                drop(timeout(end.duration_since(now).unsigned_abs(), changes.changed()).await)
            }
            // Cannot fail: `snapshot` keeps the sender alive.
            None => drop(changes.changed().await),
        }
    }
}
