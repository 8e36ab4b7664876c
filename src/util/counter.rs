//! Counts how many of something are in use.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

/// The number of permits that exist. Unlike a semaphore it has no limit of its own, because limits
/// change with a reload and with what other tenants hold.
#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicU32>);

/// One unit of a [`Counter`], until it is dropped. A clone is another unit.
pub struct Permit(Counter);

impl Counter {
    pub fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    /// Also returns how many were in use before. Taking before checking leaves no race.
    pub fn acquire(&self) -> (Permit, u32) {
        (Permit(self.clone()), self.0.fetch_add(1, Relaxed))
    }

    pub fn try_acquire(&self, limit: u32) -> Option<Permit> {
        let (permit, before) = self.acquire();
        (before < limit).then_some(permit)
    }
}

impl Clone for Permit {
    fn clone(&self) -> Self {
        self.0.acquire().0
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_permit_does_not_count_and_a_clone_does() {
        let counter = Counter::default();
        let first = counter.try_acquire(1).unwrap();
        assert!(counter.try_acquire(1).is_none());
        let second = first.clone();
        assert_eq!(counter.get(), 2);
        drop((first, second));
        assert_eq!(counter.get(), 0);
    }
}
