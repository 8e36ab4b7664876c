//! Rate limits for clients that have no tenant to count against.

use std::{
    hash::{BuildHasher, RandomState},
    net::IpAddr,
    num::NonZeroU32,
    time::Duration,
};

use super::rate::{self, Rate};
use crate::{
    gateway::error::{ApiError, Limit},
    net::addresses::network,
};

const PER_SECOND: NonZeroU32 = NonZeroU32::new(20).unwrap();
const BURST: Duration = Duration::from_secs(5);
const BUCKETS: usize = 4096;

/// Addresses share a fixed number of allowances, so that many take no more memory than one.
pub struct RateByAddress {
    hasher: RandomState,
    rates: Box<[Rate]>,
}

impl Default for RateByAddress {
    fn default() -> Self {
        let rates = std::iter::repeat_with(Rate::default).take(BUCKETS).collect();
        Self { hasher: RandomState::new(), rates }
    }
}

impl RateByAddress {
    pub fn admit(&self, address: IpAddr) -> Result<(), ApiError> {
        let bucket = self.hasher.hash_one(network(address)) as usize % BUCKETS;
        let allowed = self.rates[bucket].allows(PER_SECOND, BURST, rate::now());
        allowed.then_some(()).ok_or(ApiError::Limited(Limit::Unauthenticated))
    }
}
