//! Several logs as one, by time, holding a line of each.

use std::{cmp::Reverse, collections::BinaryHeap};

use anyhow::ensure;
use jiff::Timestamp;

use super::NO_RECORDS;
use crate::audit::read::{Line, Log, Stored};

/// Calls `visit` for each record that is `wanted`, and returns how many broken lines it passed.
pub fn merge(
    mut logs: Vec<Log>,
    wanted: impl Fn(&Stored) -> bool,
    mut visit: impl FnMut(&Stored) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    let mut broken = 0;
    let mut has_records = vec![false; logs.len()];
    // The logs that wait for their turn, by the time of the record that each has stopped at.
    let mut waiting: BinaryHeap<_> =
        (0..logs.len()).map(|at| Reverse((Timestamp::MIN, at))).collect();
    while let Some(Reverse((_, index))) = waiting.pop() {
        let log = &mut logs[index];
        let mut more = log.number > 0 || log.advance()?;
        while more {
            match log.parse()? {
                Line::Record(record) => {
                    has_records[index] = true;
                    if wanted(&record) {
                        if waiting.peek().is_some_and(|Reverse((next, _))| *next < record.time) {
                            waiting.push(Reverse((record.time, index)));
                            break;
                        }
                        visit(&record)?;
                    }
                }
                Line::Broken | Line::Foreign => broken += 1,
                _ => {}
            }
            more = log.advance()?;
        }
        let empty = log.number == 1;
        ensure!(has_records[index] || empty, "{}: {NO_RECORDS}", log.path.display());
    }
    Ok(broken)
}

pub fn mention(broken: u64) {
    if broken > 0 {
        eprintln!("warning: skipped {broken} torn or damaged lines; see `sandgate audit verify`");
    }
}
