//! Summarises requests from unauthenticated clients and those over a limit, so that a flood cannot fill the disk.

use std::{collections::HashMap, net::IpAddr};

use jiff::{SignedDuration, Timestamp};
use sandgate_tenancy::TenantName;
use sandgate_webhook::Verdict;

use super::{Record, Source};

const WINDOW: SignedDuration = SignedDuration::from_secs(60);

/// In each window, this many get a record of their own.
const IN_FULL: u32 = 60;

/// The rest are counted by address, for this many addresses, and otherwise together.
const GROUPS: usize = 32;

type Group = (Source, Option<(Option<IpAddr>, Option<TenantName>)>, Verdict, Vec<&'static str>);

#[derive(Default)]
pub struct Flood {
    opened: Timestamp,
    /// Allowed and refused requests, so that health checks cannot crowd out a wrong key.
    seen: [u32; 2],
    groups: HashMap<Group, Record>,
}

impl Flood {
    /// Whether the record was counted, in place of being written.
    pub fn absorbs(&mut self, record: &Record) -> bool {
        if (record.subject.is_some() && record.rules != ["fair-share"])
            || record.source == Source::System
        {
            return false;
        }
        let seen = &mut self.seen[usize::from(record.decision == Verdict::Allow)];
        *seen = seen.saturating_add(1);
        if *seen <= IN_FULL {
            return false;
        }
        let Record { source, peer, decision, time, .. } = *record;
        let mut group =
            (source, Some((peer, record.tenant.clone())), decision, record.rules.clone());
        if self.groups.len() >= GROUPS && !self.groups.contains_key(&group) {
            group.1 = None;
        }
        let summary =
            self.groups.entry(group).or_insert_with_key(|(_, subject, _, rules)| Record {
                source,
                decision,
                peer: subject.as_ref().and_then(|(peer, _)| *peer),
                tenant: subject.as_ref().and_then(|(_, tenant)| tenant.clone()),
                rules: rules.clone(),
                since: Some(time),
                ..Record::system("summary")
            });
        *summary.count.get_or_insert(0) += 1;
        true
    }

    /// The summaries of a window that has ended, or that `closing` ends.
    pub fn summaries(&mut self, now: Timestamp, closing: bool) -> Vec<Record> {
        if !closing && now.duration_since(self.opened).abs() < WINDOW {
            return Vec::new();
        }
        (self.opened, self.seen) = (now, [0; 2]);
        self.groups.drain().map(|(_, summary)| Record { time: now, ..summary }).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn any_flood_takes_a_bounded_number_of_lines_and_is_counted_in_full() {
        let mut flood = Flood::default();
        let from = |number| Record::new(Source::Gateway, Ipv4Addr::from_bits(number).into());
        let written = (0..10_000).filter(|number| !flood.absorbs(&from(*number))).count();
        assert!(!flood.absorbs(&Record { subject: Some("known".into()), ..from(1) }));
        assert!(flood.summaries(Timestamp::UNIX_EPOCH + WINDOW / 2, false).is_empty());

        let summaries = flood.summaries(Timestamp::UNIX_EPOCH + WINDOW, false);
        let counted: u64 = summaries.iter().filter_map(|summary| summary.count).sum();
        assert_eq!((written, summaries.len(), counted), (60, 33, 9940));
        assert!(!flood.absorbs(&from(1)), "a new window starts afresh");
    }
}
