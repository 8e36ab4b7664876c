//! Caps what a listener's clients hold, in all and by address.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use dashmap::DashMap;

use crate::metrics::METRICS;

pub struct Capacity {
    total: u32,
    per_address: u32,
    open: AtomicU32,
    by_address: DashMap<IpAddr, u32>,
    limit: &'static str,
}

/// One place, held until it is dropped.
pub struct Seat(Arc<Capacity>, IpAddr);

impl Capacity {
    /// `limit` is its name in the metrics.
    pub fn of(limit: &'static str, total: u32, per_address: u32) -> Self {
        let (open, by_address) = Default::default();
        Self { total, per_address, open, by_address, limit }
    }

    pub fn seat(self: &Arc<Self>, address: IpAddr) -> Option<Seat> {
        let seat = Seat(self.clone(), network(address));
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
