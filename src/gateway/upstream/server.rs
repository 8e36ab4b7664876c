//! OpenSandbox servers: the replicas behind each name, and who gets how much of them.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use dashmap::DashMap;
use rustls::ClientConfig;
use sandgate_tenancy::Origin;
use tokio::{net::lookup_host, sync::Mutex, time::sleep};
use tracing::warn;

use super::{client::Pool, replica::Replica};
use crate::{
    config::ServerCapacity,
    gateway::{
        error::{ApiError, Limit},
        limits::{TrafficClass, Usage, fair_share::is_fair},
    },
    metrics::METRICS,
    util::counter::Permit,
};

pub struct Settings {
    pub tls: Arc<ClientConfig>,
    pub pool: Arc<Pool>,
    pub timeout: Duration,
    /// What this gateway may use of one replica.
    pub capacity: ServerCapacity,
}

/// The servers in use. A server keeps its state across reloads of the directory.
pub struct Servers {
    known: DashMap<Origin, Weak<Server>>,
    settings: Arc<Settings>,
}

impl Servers {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { known: DashMap::new(), settings: Arc::new(settings) })
    }

    pub fn get(&self, origin: &Origin, shared: bool) -> Arc<Server> {
        let mut entry = self.known.entry(origin.clone()).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let server = Arc::new(Server {
                origin: origin.clone(),
                shared,
                settings: self.settings.clone(),
                replicas: ArcSwap::default(),
                turn: AtomicUsize::new(0),
                unresolvable: Mutex::new(false),
            });
            *entry = Arc::downgrade(&server);
            server
        })
    }

    pub async fn keep_checking(self: Arc<Self>, interval: Duration) {
        loop {
            self.known.retain(|_, server| server.strong_count() > 0);
            let mut counts = [0, 0];
            for server in self.known.iter().filter_map(|entry| entry.upgrade()) {
                server
                    .replicas
                    .load()
                    .iter()
                    .for_each(|replica| counts[usize::from(replica.is_usable())] += 1);
                tokio::spawn(async move {
                    server.resolve().await;
                    for replica in Vec::clone(&server.replicas.load()) {
                        tokio::spawn(async move { replica.check_again().await });
                    }
                });
            }
            for (state, count) in ["unusable", "usable"].into_iter().zip(counts) {
                METRICS.server_replicas.get_or_create(&[("state", state)]).set(count);
            }
            sleep(interval).await;
        }
    }
}

pub struct Server {
    pub origin: Origin,
    pub shared: bool,
    settings: Arc<Settings>,
    replicas: ArcSwap<Vec<Arc<Replica>>>,
    turn: AtomicUsize,
    /// Held during a look-up.
    unresolvable: Mutex<bool>,
}

impl Server {
    /// Each address of the name is a replica. While the name does not resolve, the last ones stand.
    pub async fn resolve(&self) {
        let Ok(mut unresolvable) = self.unresolvable.try_lock() else {
            return drop(self.unresolvable.lock().await);
        };
        let found = lookup_host(self.origin.host_and_port()).await;
        let was_unresolvable = std::mem::replace(&mut *unresolvable, found.is_err());
        let addresses: BTreeSet<_> = match found {
            Ok(addresses) => addresses.collect(),
            Err(_) if was_unresolvable => return,
            Err(error) => return warn!(server = %self.origin, %error, "cannot find the server"),
        };
        let known = self.replicas.load();
        let replica = |address| {
            let new = || {
                Arc::new(Replica::new(self.origin.clone(), address, self.shared, &self.settings))
            };
            known.iter().find(|replica| replica.address == address).cloned().unwrap_or_else(new)
        };
        self.replicas.store(Arc::new(addresses.into_iter().map(replica).collect()));
    }

    /// The replica to try next: usable if possible, then not in doubt, then least busy, then in turn.
    pub fn choose(&self, class: TrafficClass, tried: &[Arc<Replica>]) -> Option<Arc<Replica>> {
        let replicas = self.replicas.load();
        let first = self.turn.fetch_add(1, Relaxed).checked_rem(replicas.len())?;
        let in_turn = replicas[first..].iter().chain(&replicas[..first]);
        let untried =
            in_turn.filter(|replica| tried.iter().all(|other| other.address != replica.address));
        let load = |replica: &Replica| replica.in_use.of(class).get();
        untried
            .min_by_key(|replica| (!replica.is_usable(), replica.is_in_doubt(), load(replica)))
            .cloned()
    }

    /// A slot at `replica`, if that is within the tenant's share of the whole server.
    pub fn acquire_slot(
        &self,
        replica: &Replica,
        class: TrafficClass,
        usage: &Usage,
    ) -> Result<[Permit; 2], ApiError> {
        let (of_tenant, own) = usage.server_slots.of(class).acquire();
        let (of_replica, _) = replica.in_use.of(class).acquire();
        let replicas = self.replicas.load();
        let counted =
            replicas.iter().filter(|other| other.is_usable() || other.address == replica.address);
        let (count, used) = counted
            .fold((0, 0), |(count, used), other| (count + 1, used + other.in_use.of(class).get()));
        let ServerCapacity { api, proxy, websocket } = self.settings.capacity;
        let of_one = match class {
            TrafficClass::Api => api,
            TrafficClass::Proxy => proxy,
            TrafficClass::WebSocket => websocket,
        };
        let capacity = of_one.saturating_mul(count);
        let fair = !self.shared || is_fair(own, u32::saturating_sub(used, 1), capacity);
        fair.then_some([of_tenant, of_replica]).ok_or(ApiError::Limited(Limit::ServerShare))
    }
}
