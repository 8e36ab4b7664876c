//! A rate limit in one atomic number: the time at which the allowance will be whole again.

use std::{
    num::NonZeroU32,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

#[derive(Default)]
pub struct Rate(AtomicU64);

impl Rate {
    /// Takes one request from the allowance. The rate is an argument so that a reload applies at once.
    pub fn allows(&self, per_second: NonZeroU32, burst: Duration, now: Duration) -> bool {
        let (now, burst) = (now.as_nanos() as u64, burst.as_nanos() as u64);
        let cost = 1_000_000_000 / u64::from(per_second.get());
        let take = |whole_at: u64| (whole_at <= now + burst).then(|| whole_at.max(now) + cost);
        self.0.fetch_update(Relaxed, Relaxed, take).is_ok()
    }
}

pub fn now() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allows_a_burst_and_then_the_rate() {
        let (rate, ten) = (Rate::default(), NonZeroU32::new(10).unwrap());
        let allowed = |at| {
            let allows =
                |_: &u32| rate.allows(ten, Duration::from_secs(2), Duration::from_secs(at));
            (0..1000).filter(allows).count()
        };
        assert_eq!([allowed(5), allowed(5), allowed(6), allowed(600)], [21, 0, 10, 21]);
    }
}
