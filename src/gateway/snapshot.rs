//! The directory, together with where each tenant's requests land.

use std::sync::Arc;

use foldhash::HashMap;
use http::HeaderValue;
use jiff::Timestamp;
use sandgate_tenancy::{Directory, Limits, Namespace, Origin, Seat, Tenant, access::Role};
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
    standings: HashMap<Namespace, Standing>,
}

/// All that a request needs to know about its namespace, for one look-up.
pub struct Standing {
    /// Those of the whole tenant, also for a project.
    pub usage: Arc<Usage>,
    pub limits: Arc<Limits>,
    pub of_project: Option<Arc<Usage>>,
    landing: Option<Landing>,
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
            Some(Landing { server, key })
        };
        usages.forget_unused();
        let stand = |tenant: &Arc<Tenant>| {
            let project = tenant.project.as_ref();
            let home = project.and_then(|it| directory.owner(it.home.as_str())).unwrap_or(tenant);
            let standing = Standing {
                usage: usages.of(tenant.name.to_string()),
                limits: home.limits.clone(),
                of_project: project.map(|_| usages.of(format!("/{}", tenant.namespace))),
                landing: land(tenant),
            };
            (tenant.namespace.clone(), standing)
        };
        Self { standings: directory.tenants().iter().map(stand).collect(), directory, shared }
    }

    pub fn standing(&self, tenant: &Tenant) -> Option<&Standing> {
        self.standings.get(&tenant.namespace)
    }

    pub fn landing(&self, tenant: &Tenant) -> Option<&Landing> {
        self.standing(tenant)?.landing.as_ref()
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
    crate::supervisor::spawn("following the directory", async move {
        while changes.changed().await.is_ok() {
            live.set(build());
        }
    });
    snapshot
}

/// Completes once the principal no longer has that role in that namespace, as when its key or
/// membership expires.
/// A token's expiry ends nothing: tokens are short-lived by design, and terminals are not.
pub async fn revoked(snapshot: Arc<Live<Snapshot>>, grant: Grant) {
    let mut changes = snapshot.subscribe();
    let holds = |seat: &Seat| {
        (&seat.tenant.name, &seat.tenant.namespace) == (&grant.tenant.name, &grant.tenant.namespace)
            && seat.role >= grant.role.min(Role::Edit)
    };
    loop {
        let (directory, now) = (snapshot.get().directory.clone(), Timestamp::now());
        let seat = directory.seats(&grant.principal, now).into_iter().find(holds);
        let Some(expires) = seat.map(|seat| seat.expires) else { return };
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
