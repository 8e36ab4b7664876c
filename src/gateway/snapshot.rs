//! The directory, together with where each tenant's requests land.

use std::{collections::HashMap, sync::Arc};

use http::HeaderValue;
use sandgate_tenancy::{Directory, KeyDigest, Namespace, Origin, Tenant, TenantName};
use secrecy::ExposeSecret;

use super::{
    UpstreamSecret, headers,
    server::{Server, Servers},
    share::{Usage, Usages},
};
use crate::live::Live;

pub struct Snapshot {
    pub directory: Arc<Directory>,
    pub shared: Option<Arc<Server>>,
    landings: HashMap<Namespace, Landing>,
    usages: HashMap<TenantName, Arc<Usage>>,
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
        let usage = |tenant: &Arc<Tenant>| (tenant.name.clone(), usages.of(&tenant.name));
        let usages = directory.tenants().iter().map(usage).collect();
        Self { directory, shared, landings, usages }
    }

    pub fn usage(&self, tenant: &Tenant) -> Option<&Arc<Usage>> {
        self.usages.get(&tenant.name)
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

/// Completes once `key` no longer stands for this tenant in this namespace.
pub async fn revoked(snapshot: Arc<Live<Snapshot>>, key: KeyDigest, tenant: Arc<Tenant>) {
    let mut changes = snapshot.subscribe();
    let holds = |now: &Tenant| now.name == tenant.name && now.namespace == tenant.namespace;
    while snapshot.get().directory.credential(&key).is_some_and(|found| holds(&found.tenant)) {
        // Cannot fail: `snapshot` keeps the sender alive.
        let _ = changes.changed().await;
    }
}
