//! Fair share: what each tenant is using, and whether it may have more.

use std::{
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    num::NonZeroU32,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use dashmap::DashMap;
use sandgate_tenancy::{Limits, policy::Ceiling};

use super::{
    rate::{self, Rate},
    refusal::{Limit, Refusal},
    route::{Class, Route},
};
use crate::net::{InUse, network};

/// The things that a server runs out of, each by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Api,
    /// Its pool of connections to sandboxes.
    Proxy,
    WebSocket,
}

impl Lane {
    pub fn of(route: &Route, websocket: bool) -> Self {
        match route.class {
            Class::Proxy if websocket => Self::WebSocket,
            class if class == Class::Proxy || route.calls_sidecar() => Self::Proxy,
            _ => Self::Api,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PerLane<T>(pub [T; 3]);

impl<T> std::ops::Index<Lane> for PerLane<T> {
    type Output = T;

    fn index(&self, lane: Lane) -> &T {
        &self.0[lane as usize]
    }
}

/// What is counted while it is in use.
#[derive(Clone, Copy)]
pub enum Thing {
    AtServer(Lane),
    Request,
    LargeBody,
    /// To a pod, or in a pool.
    Connection,
}

/// One of them, until it is dropped.
pub struct Held(Arc<Usage>, Thing);

impl Clone for Held {
    fn clone(&self) -> Self {
        self.0.take(self.1).0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.count(self.1).fetch_sub(1, Relaxed);
    }
}

/// Whether a tenant that holds `own` of the `used` places may take another.
///
/// It may hold four times what it leaves free, so the more it has, the sooner it is stopped. The last
/// tenth is only for tenants that hold nothing. A stream cannot be taken back, so this is what
/// keeps room for whoever comes next.
pub fn is_fair(own: u32, used: u32, capacity: u32) -> bool {
    let free = capacity.saturating_sub(used);
    if own == 0 { free > 0 } else { own / 4 < free.saturating_sub(capacity.div_ceil(10)) }
}

/// API bodies are held whole, so those that may be larger than this are rationed too.
pub const LARGE_BODY_BYTES: u64 = 16 << 10;
const LARGE_BODIES: u32 = 64;

/// What a request holds until its answer has been streamed.
pub struct InFlight {
    _request: Held,
    _body: Option<[Held; 2]>,
    /// A project with tighter limits counts by itself too.
    pub of_project: Option<Box<InFlight>>,
    /// The caller's connection, unless it is a stranger.
    pub connection: Option<InUse>,
}

/// What a tenant has in use, or all tenants together.
#[derive(Default)]
pub struct Usage {
    rate: Rate,
    at_server: PerLane<AtomicU32>,
    requests: AtomicU32,
    large_bodies: AtomicU32,
    connections: AtomicU32,
    /// Held while the gateway asks the API server something for one of the tenant's requests.
    pub lookups: tokio::sync::Mutex<()>,
}

impl Usage {
    fn count(&self, thing: Thing) -> &AtomicU32 {
        match thing {
            Thing::AtServer(lane) => &self.at_server[lane],
            Thing::Request => &self.requests,
            Thing::LargeBody => &self.large_bodies,
            Thing::Connection => &self.connections,
        }
    }

    pub fn get(&self, thing: Thing) -> u32 {
        self.count(thing).load(Relaxed)
    }

    /// Also returns how many were in use before. Taking before checking leaves no race.
    pub fn take(self: &Arc<Self>, thing: Thing) -> (Held, u32) {
        (Held(self.clone(), thing), self.count(thing).fetch_add(1, Relaxed))
    }

    /// One of the `capacity` that `all` counts, if that is within this tenant's share.
    pub fn share_of(
        self: &Arc<Self>,
        all: &Arc<Self>,
        thing: Thing,
        capacity: u32,
    ) -> Option<[Held; 2]> {
        let [(ours, own), (any, used)] = [self, all].map(|it| it.take(thing));
        is_fair(own, used, capacity).then_some([ours, any])
    }

    /// `large_bodies` counts those of all tenants, and is given if this request has one to hold.
    pub fn admit(
        self: &Arc<Self>,
        limits: &Limits,
        large_bodies: Option<&Arc<Self>>,
    ) -> Result<InFlight, Refusal> {
        let burst = Duration::from_secs(limits.burst_seconds.into());
        let within = |per_second| self.rate.allows(per_second, burst, rate::now());
        if !limits.requests_per_second.0.is_none_or(within) {
            return Err(Refusal::Limited(Limit::Rate));
        }
        let (held, before) = self.take(Thing::Request);
        let fits = limits.max_in_flight.0.is_none_or(|most| before < most.get());
        fits.then_some(()).ok_or(Refusal::Limited(Limit::InFlight))?;
        let share = |all| {
            self.share_of(all, Thing::LargeBody, LARGE_BODIES)
                .ok_or(Refusal::Limited(Limit::Bodies))
        };
        Ok(InFlight {
            _request: held,
            _body: large_bodies.map(share).transpose()?,
            of_project: None,
            connection: None,
        })
    }
}

/// A tenant keeps its usage across reloads, and across its namespaces.
#[derive(Default)]
pub struct Usages(DashMap<String, Weak<Usage>>);

impl Usages {
    pub fn of(&self, who: String) -> Arc<Usage> {
        let mut entry = self.0.entry(who).or_default();
        let usage = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&usage);
        usage
    }

    pub fn forget_unused(&self) {
        self.0.retain(|_, usage| usage.strong_count() > 0);
    }
}

const STRANGER_RATE: NonZeroU32 = NonZeroU32::new(20).unwrap();
const STRANGER_BURST: Duration = Duration::from_secs(5);
const STRANGER_BUCKETS: usize = 4096;

/// Each is by itself, so that a wrong key cannot fail a health check.
#[derive(Clone, Copy, Hash)]
pub enum Allowance {
    Failures,
    PublicRoutes,
    TokenReviews,
    Signatures,
}

/// Callers with no valid credential. Addresses share a fixed number of allowances, so that many
/// addresses take no more memory than one.
pub struct Strangers {
    hasher: RandomState,
    rates: Box<[Rate]>,
    /// On public routes they count as one tenant.
    pub usage: Arc<Usage>,
    pub limits: Limits,
}

impl Default for Strangers {
    fn default() -> Self {
        let max_in_flight = Ceiling(NonZeroU32::new(32));
        Self {
            hasher: RandomState::new(),
            rates: std::iter::repeat_with(Rate::default).take(STRANGER_BUCKETS).collect(),
            usage: Arc::default(),
            limits: Limits {
                requests_per_second: Ceiling(None),
                max_in_flight,
                ..Limits::default()
            },
        }
    }
}

impl Strangers {
    pub fn admit(&self, address: IpAddr, allowance: Allowance) -> Result<(), Refusal> {
        let bucket =
            self.hasher.hash_one((network(address), allowance)) as usize % STRANGER_BUCKETS;
        let allowed = self.rates[bucket].allows(STRANGER_RATE, STRANGER_BURST, rate::now());
        allowed.then_some(()).ok_or(Refusal::Limited(Limit::Unauthenticated))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_tenant_gets_most_and_the_next_dozen_get_in() {
        let mut used = 0;
        let mut greedy = || {
            let mut own = 0;
            while is_fair(own, used, 100) {
                (own, used) = (own + 1, used + 1);
            }
            own
        };
        let shares: Vec<_> = (0..15).map(|_| greedy()).collect();
        assert_eq!(shares, [72, 15, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0]);
    }
}
