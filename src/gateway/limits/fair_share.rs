//! Fair share: how much of something that all tenants need one of them may take.

use crate::util::counter::{Counter, Permit};

/// Whether a tenant that holds `own` of the `used` slots may take another.
///
/// No tenant can take them all: it is stopped once it holds four times what is still free, which is at
/// 72 of 100. The last tenth is reserved for tenants that hold none. A stream cannot be taken back, so
/// this is what keeps room for whoever comes next.
pub fn is_fair(own: u32, used: u32, capacity: u32) -> bool {
    let free = capacity.saturating_sub(used);
    if own == 0 { free > 0 } else { own / 4 < free.saturating_sub(capacity.div_ceil(10)) }
}

/// One of the `capacity` slots that `all` counts, if that is within the share of whoever has `own`.
pub fn acquire(own: &Counter, all: &Counter, capacity: u32) -> Option<[Permit; 2]> {
    let [(of_tenant, own), (of_all, used)] = [own, all].map(Counter::acquire);
    is_fair(own, used, capacity).then_some([of_tenant, of_all])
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
