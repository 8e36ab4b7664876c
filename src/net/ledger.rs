//! Decides which of many entries gives way: the oldest of the holder that has most.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

/// Holders are ranked by entries, and by bytes only in steps of this. Otherwise a caller that has
/// sent its request would rank above thousands that have sent nothing.
const STEP_BYTES: usize = 256 << 10;

pub struct Ledger<Holder, Entry> {
    accounts: BTreeMap<Holder, Account<Entry>>,
    ranking: BTreeSet<(usize, Reverse<u64>, Holder)>,
    pub bytes: usize,
    pub entries: usize,
}

struct Account<Entry> {
    steps: usize,
    /// By ticket, which is lower for an older one.
    entries: BTreeMap<u64, (usize, Entry)>,
}

impl<Holder: Clone + Ord, Entry> Ledger<Holder, Entry> {
    pub fn new() -> Self {
        Self { accounts: BTreeMap::new(), ranking: BTreeSet::new(), bytes: 0, entries: 0 }
    }

    pub fn insert(&mut self, holder: &Holder, ticket: u64, bytes: usize, entry: Entry) {
        self.change(holder, |account| {
            account.steps += bytes.div_ceil(STEP_BYTES);
            account.entries.insert(ticket, (bytes, entry));
        });
        (self.bytes, self.entries) = (self.bytes + bytes, self.entries + 1);
    }

    pub fn remove(&mut self, holder: &Holder, ticket: u64) -> Option<Entry> {
        let (bytes, entry) = self.change(holder, |account| {
            let removed = account.entries.remove(&ticket)?;
            account.steps -= removed.0.div_ceil(STEP_BYTES);
            Some(removed)
        })?;
        (self.bytes, self.entries) = (self.bytes - bytes, self.entries - 1);
        Some(entry)
    }

    pub fn entries_of(&self, holder: &Holder) -> usize {
        self.accounts.get(holder).map_or(0, |account| account.entries.len())
    }

    pub fn evict_from(&mut self, holder: &Holder) -> Option<Entry> {
        let oldest = *self.accounts.get(holder)?.entries.first_key_value()?.0;
        self.remove(holder, oldest)
    }

    pub fn evict(&mut self) -> Option<Entry> {
        let (.., largest) = self.ranking.last()?.clone();
        self.evict_from(&largest)
    }

    fn change<T>(&mut self, holder: &Holder, change: impl FnOnce(&mut Account<Entry>) -> T) -> T {
        let rank = |account: &Account<Entry>| {
            Some((account.steps, Reverse(*account.entries.first_key_value()?.0), holder.clone()))
        };
        let empty = || Account { steps: 0, entries: BTreeMap::new() };
        let account = self.accounts.entry(holder.clone()).or_insert_with(empty);
        if let Some(before) = rank(account) {
            self.ranking.remove(&before);
        }
        let outcome = change(account);
        match rank(account) {
            Some(now) => drop(self.ranking.insert(now)),
            None => drop(self.accounts.remove(holder)),
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_holder_gives_way_first_and_then_the_oldest() {
        let mut ledger = Ledger::new();
        let entries =
            [("old", 9), ("many", 1), ("many", 1), ("talkative", 60_000), ("heavy", 1 << 20)];
        for (ticket, (holder, bytes)) in (0..).zip(entries) {
            ledger.insert(&holder, ticket, bytes, ticket);
        }
        assert_eq!((ledger.entries_of(&"many"), ledger.remove(&"many", 0)), (2, None));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| ledger.evict())), [4, 1, 0, 2, 3]);
        assert_eq!((ledger.bytes, ledger.entries, ledger.accounts.len()), (0, 0, 0));
    }
}
