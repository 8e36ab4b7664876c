//! What each tenant has in use.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use dashmap::DashMap;
use sandgate_tenancy::Limits;
use tokio::{sync::Mutex, time::timeout};
use tracing::warn;

use super::rate::{self, Rate};
use crate::{
    gateway::{
        error::{ApiError, Limit},
        route::{LifecycleOperation, Operation},
    },
    util::counter::{Counter, Permit},
};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// The kinds of request that a server has separate capacity for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrafficClass {
    Api,
    /// It takes one of the server's connections to sandboxes.
    Proxy,
    WebSocket,
}

impl TrafficClass {
    pub fn of(operation: Operation, websocket: bool) -> Self {
        match operation {
            Operation::Proxy if websocket => Self::WebSocket,
            Operation::Proxy | Operation::Lifecycle(LifecycleOperation::CallSidecar) => Self::Proxy,
            _ => Self::Api,
        }
    }
}

/// The requests that are at a server, by class.
#[derive(Default)]
pub struct ServerSlots([Counter; 3]);

impl ServerSlots {
    pub fn of(&self, class: TrafficClass) -> &Counter {
        &self.0[class as usize]
    }
}

/// What one tenant, or one project, has in use.
#[derive(Default)]
pub struct Usage {
    rate: Rate,
    requests: Counter,
    pub server_slots: ServerSlots,
    pub large_bodies: Counter,
    pub pod_connections: Counter,
    pub unlabelled_snapshots: Counter,
    lookups: Mutex<()>,
}

impl Usage {
    /// Counts one request against the rate, and as in flight until the permit is dropped.
    pub fn admit(&self, limits: &Limits) -> Result<Permit, ApiError> {
        let burst = Duration::from_secs(limits.burst_seconds.into());
        let within = |per_second| self.rate.allows(per_second, burst, rate::now());
        if !limits.requests_per_second.0.is_none_or(within) {
            return Err(ApiError::Limited(Limit::Rate));
        }
        let most = limits.max_in_flight.0.map_or(u32::MAX, u32::from);
        self.requests.try_acquire(most).ok_or(ApiError::Limited(Limit::InFlight))
    }

    /// Asks the API server something for one of the tenant's requests. A tenant has one such look-up
    /// under way at a time, so that it cannot crowd out the others'.
    pub fn look_up<T>(
        &self,
        lookup: impl Future<Output = kube::Result<T>>,
    ) -> impl Future<Output = Result<T, ApiError>> {
        within_deadline(async {
            let _turn = self.lookups.lock().await;
            lookup.await
        })
    }
}

/// Waits for a look-up at the API server that a request depends on. Boxed, since few requests need one,
/// and its kilobytes would be part of every request's future.
pub fn within_deadline<T>(
    lookup: impl Future<Output = kube::Result<T>>,
) -> impl Future<Output = Result<T, ApiError>> {
    Box::pin(async {
        let outcome = timeout(LOOKUP_TIMEOUT, lookup).await.map_err(|_| ApiError::LookupFailed)?;
        outcome.map_err(|error| {
            warn!(%error, "a look-up at the API server failed");
            ApiError::LookupFailed
        })
    })
}

/// A tenant keeps its usage across reloads, and across its namespaces.
#[derive(Default)]
pub struct Usages(DashMap<String, Weak<Usage>>);

impl Usages {
    pub fn of(&self, owner: String) -> Arc<Usage> {
        let mut entry = self.0.entry(owner).or_default();
        let usage = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&usage);
        usage
    }

    pub fn forget_unused(&self) {
        self.0.retain(|_, usage| usage.strong_count() > 0);
    }
}
