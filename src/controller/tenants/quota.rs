//! Divides a tenant's quota among its namespaces.
//!
//! The API server enforces each ResourceQuota exactly, however many creates race. So the tenant's
//! total holds as long as the parts never add up to more. Room moves in two steps: one part shrinks,
//! and another grows only once the API server has confirmed that.

/// One resource in one namespace, in whole units.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    /// What the ResourceQuota says, and what the API server enforces until it has caught up. Absent
    /// where there is no such limit yet.
    pub spec: Option<u128>,
    pub enforced: Option<u128>,
    pub used: u128,
    /// The project's own quota, which is set aside for it. Zero for a namespace that was left behind.
    pub fixed: Option<u128>,
    /// When something was last to be made there.
    pub wanted_at: i64,
}

/// The next limit for each. Those with no quota of their own get what they use, and an equal part of
/// what is free. What does not divide goes to those that asked last.
pub fn divide(total: u128, shares: &[Share]) -> Vec<u128> {
    let taken: u128 = shares
        .iter()
        .map(|share| share.used.max(share.fixed.unwrap_or(0)))
        .fold(0, u128::saturating_add);
    let mut flexible: Vec<_> = (0..shares.len()).filter(|at| shares[*at].fixed.is_none()).collect();
    flexible.sort_by_key(|at| std::cmp::Reverse((shares[*at].wanted_at, shares[*at].used)));
    let (free, count) = (total.saturating_sub(taken), flexible.len().max(1) as u128);
    let mut targets: Vec<_> = shares
        .iter()
        .map(|share| share.fixed.unwrap_or(share.used + free / count).min(total))
        .collect();
    for at in flexible.into_iter().take((free % count) as usize) {
        targets[at] += 1;
    }
    // Until a limit is enforced, the namespace's use is not known.
    let committed = |share: &Share| Some(share.spec?.max(share.enforced?).max(share.used));
    let committed = shares
        .iter()
        .map(committed)
        .try_fold(0_u128, |sum, amount| Some(sum.saturating_add(amount?)));
    let mut room = committed.map_or(0, |sum| total.saturating_sub(sum));
    let step = |(share, target): (&Share, u128)| {
        let has = share.spec.unwrap_or(0).max(share.used);
        let more = target.saturating_sub(has).min(room);
        room -= more;
        target.min(has + more)
    };
    shares.iter().zip(targets).map(step).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const TOTAL: u128 = 10;

    fn reconcile(shares: &mut [Share]) {
        let limits = divide(TOTAL, shares);
        shares.iter_mut().zip(limits).for_each(|(share, limit)| share.spec = Some(limit));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_total_holds_in_any_order_of_events_and_is_handed_out_in_the_end(
            fixed in prop::option::of(0..12_u128),
            events in prop::collection::vec((0..6, 0..3_usize), 0..200),
        ) {
            let mut shares = [Share::default(), Share::default(), Share { fixed, ..Share::default() }];
            for (event, at) in events {
                match event {
                    0 => reconcile(&mut shares),
                    1 => shares[at].enforced = shares[at].spec,
                    2 => shares[at].used = shares[at].used.saturating_sub(1),
                    _ => shares[at].used += u128::from(shares[at].enforced > Some(shares[at].used)),
                }
                prop_assert!(shares.iter().map(|share| share.used).sum::<u128>() <= TOTAL);
            }
            for _ in 0..4 {
                reconcile(&mut shares);
                shares.iter_mut().for_each(|share| share.enforced = share.spec);
            }
            prop_assert_eq!(shares.iter().filter_map(|share| share.enforced).sum::<u128>(), TOTAL);
        }
    }
}
