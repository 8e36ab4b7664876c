//! Counts denials and warnings, and keeps a bounded choice of the records behind them.

use std::collections::{BTreeMap, HashMap, VecDeque};

use jiff::Timestamp;
use sandgate_webhook::Verdict;

use crate::audit::{Source, read::Stored};

/// The newest records are kept, and the first few of each tenant, rule and subject, so that a noisy
/// one cannot push a rare one off the page.
pub const NEWEST: usize = 2000;
pub const FIRST_OF_EACH: u64 = 5;

/// Beyond this many tenants, rules or subjects, further ones are counted together.
const MAX_VALUES: usize = 500;
const OTHERS: &str = "(others)";
const NONE: &str = "(none)";

pub const FACETS: [&str; 3] = ["tenant", "rule", "subject"];

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub denied: u64,
    pub warned: u64,
    records: u64,
}

impl Counts {
    pub fn add(&mut self, other: Self) {
        self.denied = self.denied.saturating_add(other.denied);
        self.warned = self.warned.saturating_add(other.warned);
        self.records += other.records;
    }

    pub fn total(self) -> u64 {
        self.denied.saturating_add(self.warned)
    }
}

pub struct Row {
    pub time: Timestamp,
    pub json: String,
    /// What it was counted under, for each of [`FACETS`].
    pub values: [Vec<String>; 3],
}

#[derive(Default)]
pub struct Tally {
    pub span: Option<(Timestamp, Timestamp)>,
    pub allowed: u64,
    pub lost: u64,
    pub all: Counts,
    pub by_minute: BTreeMap<i64, Counts>,
    pub facets: [HashMap<String, Counts>; 3],
    first: Vec<Row>,
    newest: VecDeque<Row>,
}

impl Tally {
    pub fn add(&mut self, record: &Stored) {
        let time = record.time;
        self.span =
            Some(self.span.map_or((time, time), |(from, to)| (from.min(time), to.max(time))));
        let count = record.count.unwrap_or(1);
        let counts = match (record.source, record.decision) {
            (Source::System, _) if *record.operation == *"gap" => {
                return self.lost = self.lost.saturating_add(record.count.unwrap_or(0));
            }
            (Source::System, _) => return,
            (_, Verdict::Allow) => return self.allowed = self.allowed.saturating_add(count),
            (_, Verdict::Deny) => Counts { denied: count, warned: 0, records: 1 },
            (_, Verdict::Warn) => Counts { denied: 0, warned: count, records: 1 },
        };
        self.all.add(counts);
        self.by_minute.entry(time.as_second().div_euclid(60)).or_default().add(counts);

        let rules = record.rules.iter().map(|rule| &**rule).collect();
        let written = [vec![&*record.tenant], rules, vec![&*record.subject]];
        let mut row = Row { time, json: record.json.to_owned(), values: Default::default() };
        let mut rare = false;
        for ((facet, written), values) in self.facets.iter_mut().zip(written).zip(&mut row.values) {
            for value in written {
                let value = match value {
                    "" => NONE,
                    _ if facet.len() >= MAX_VALUES && !facet.contains_key(value) => OTHERS,
                    _ => value,
                };
                let total = facet.entry(value.to_owned()).or_default();
                total.add(counts);
                rare |= total.records <= FIRST_OF_EACH;
                values.push(value.to_owned());
            }
        }
        if rare {
            return self.first.push(row);
        }
        if self.newest.len() == NEWEST {
            self.newest.pop_front();
        }
        self.newest.push_back(row);
    }

    /// Newest first, and whether these are all.
    pub fn rows(&self) -> (Vec<&Row>, bool) {
        let mut rows: Vec<_> = self.first.iter().chain(&self.newest).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.time));
        let all = rows.len() as u64 == self.all.records;
        (rows, all)
    }
}
