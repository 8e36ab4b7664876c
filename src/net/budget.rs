//! Caps what a listener's clients hold, in all and by address.

use std::net::IpAddr;

use dashmap::DashMap;

use super::addresses::network;
use crate::util::counter::{Counter, Permit};

pub struct Budget {
    total: u32,
    per_address: u32,
    used: Counter,
    by_address: DashMap<IpAddr, Counter>,
}

impl Budget {
    pub fn new(total: u32, per_address: u32) -> Self {
        Self { total, per_address, used: Counter::default(), by_address: DashMap::new() }
    }

    /// One unit, as a permit of the whole and one of the address.
    pub fn acquire(&self, address: IpAddr) -> Option<[Permit; 2]> {
        // No more addresses than that can hold a unit, so this frees at least half.
        if self.by_address.len() > 2 * self.total as usize {
            self.by_address.retain(|_, used| used.get() > 0);
        }
        let own =
            self.by_address.entry(network(address)).or_default().try_acquire(self.per_address)?;
        Some([own, self.used.try_acquire(self.total)?])
    }
}
