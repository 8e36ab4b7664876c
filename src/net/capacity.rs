//! Caps what a listener's clients hold, in all and by address.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use dashmap::DashMap;
use prometheus_client::metrics::gauge::Gauge;

use crate::metrics::METRICS;

pub struct Capacity {
    total: u32,
    per_address: u32,
    open: AtomicU32,
    by_address: DashMap<IpAddr, u32>,
    gauge: Gauge,
    limit: &'static str,
}

/// One place, held until it is dropped.
pub struct Seat(Arc<Capacity>, IpAddr);

impl Capacity {
    /// Of connections, so that one listener cannot use up the descriptors of the others.
    pub fn new(listener: &'static str, total: u32, per_address: u32) -> Arc<Self> {
        let gauge = METRICS.connections.get_or_create(&[("listener", listener)]).clone();
        Arc::new(Self { gauge, ..Self::of("connections", total, per_address) })
    }

    /// `limit` is its name in the metrics.
    pub fn of(limit: &'static str, total: u32, per_address: u32) -> Self {
        let (open, by_address, gauge) = Default::default();
        Self { total, per_address, open, by_address, gauge, limit }
    }

    pub fn seat(self: &Arc<Self>, address: IpAddr) -> Option<Seat> {
        let seat = Seat(self.clone(), network(address));
        self.gauge.inc();
        let open = self.open.fetch_add(1, Relaxed) + 1;
        let own = *self.by_address.entry(seat.1).and_modify(|count| *count += 1).or_insert(1);
        let fits = open <= self.total && own <= self.per_address;
        if !fits {
            METRICS.limit_hit(self.limit);
        }
        fits.then_some(seat)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let Self(capacity, address) = self;
        capacity.gauge.dec();
        capacity.open.fetch_sub(1, Relaxed);
        capacity.by_address.remove_if_mut(address, |_, count| {
            *count -= 1;
            *count == 0
        });
    }
}

/// One IPv6 host usually has a whole /64 to choose from.
pub fn network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
        address => address,
    }
}
