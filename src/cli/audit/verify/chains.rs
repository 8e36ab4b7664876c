//! Decides whether records, in the order given, continue their replicas' chains.

use std::{collections::BTreeMap, fmt};

use anyhow::{Context, bail, ensure};
use serde::Serialize;

use crate::audit::{
    Source,
    chain::{Head, Key, is_sealed},
    read::Stored,
};

pub struct Chains {
    keys: Vec<Key>,
    /// Those that no record has matched yet.
    heads: Vec<Head>,
    partial: bool,
    by_replica: BTreeMap<String, Chain>,
}

#[derive(Serialize)]
pub struct Chain {
    first: u64,
    head: Head,
    keyed: bool,
    /// As the log's own `gap` records say.
    lost: u64,
    /// Starts that follow no `stop`.
    crashes: u64,
    stopped: bool,
}

impl Chains {
    pub fn new(keys: Vec<Key>, heads: Vec<Head>, partial: bool) -> Self {
        Self { keys, heads, partial, by_replica: BTreeMap::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Chain> {
        self.by_replica.values()
    }

    /// No later record vouches for it, so it must have a key if any was given.
    pub fn check_alone(&self, record: &Stored) -> anyhow::Result<()> {
        let name = format!("record {} of {}", record.seq, &*record.replica);
        let is_trusted = self.keys.is_empty() || !record.key_id.is_empty();
        ensure!(is_trusted, "{name} is under no key, so anyone could have written it");
        self.check_seal(record, &name)
    }

    fn check_seal(&self, record: &Stored, name: &dyn fmt::Display) -> anyhow::Result<()> {
        let (id, key) = (&*record.key_id, self.keys.iter().find(|key| key.id == *record.key_id));
        ensure!(
            id.is_empty() || key.is_some(),
            "{name} is under the key with id {id}; pass that key with --key-file"
        );
        ensure!(is_sealed(record.json, &record.hash, key), "{name} was edited");
        Ok(())
    }

    pub fn add(&mut self, record: &Stored) -> anyhow::Result<()> {
        let (replica, seq) = (&*record.replica, record.seq);
        let chain = self.by_replica.get(replica);
        let keyed = !record.key_id.is_empty();
        let due = chain.map_or(seq, |chain| chain.head.seq.saturating_add(1));
        let name = |seq| format!("record {seq} of {replica}");
        let own =
            |operation: &str| record.source == Source::System && *record.operation == *operation;

        self.check_seal(record, &format_args!("record {due} of {replica}"))?;
        ensure!(seq <= due, "{} was removed or moved; record {seq} stands in its place", name(due));
        ensure!(seq == due, "{} is repeated or out of order", name(seq));
        match chain {
            Some(chain) => ensure!(
                chain.head.hash == *record.prev,
                "{}, or one before it, was edited and hashed anew",
                name(chain.head.seq),
            ),
            None => ensure!(
                seq == 1 || own("rotate") || self.partial,
                "{} and perhaps earlier ones were removed or moved; if that is as it should be, \
                 pass --partial",
                name(seq.saturating_sub(1)),
            ),
        }
        if let Some(at) =
            self.heads.iter().position(|head| head.seq == seq && head.replica == replica)
        {
            let saved = self.heads.swap_remove(at);
            ensure!(
                saved.hash == *record.hash,
                "{}, or one before it, is not what was saved",
                name(seq)
            );
        }

        if chain.is_none() {
            let chain = Chain {
                first: seq,
                head: record.head(),
                keyed,
                lost: 0,
                crashes: 0,
                stopped: true,
            };
            self.by_replica.insert(replica.to_owned(), chain);
        }
        let chain = self.by_replica.get_mut(replica).context("no such chain")?;
        chain.head.seq = seq;
        str::clone_into(&record.hash, &mut chain.head.hash);
        chain.keyed = keyed;
        chain.lost = chain.lost.saturating_add(record.count.filter(|_| own("gap")).unwrap_or(0));
        chain.crashes += u64::from(own("start") && !chain.stopped);
        chain.stopped = own("stop") || (chain.stopped && own("rotate"));
        Ok(())
    }

    /// A keyed record vouches for all before it. Unkeyed ones at the end could be anybody's.
    pub fn finish(&self) -> anyhow::Result<()> {
        if let Some(Chain { head, .. }) =
            self.iter().find(|chain| !chain.keyed && !self.keys.is_empty())
        {
            bail!(
                "record {} of {} is under no key, so anyone could have written it",
                head.seq,
                head.replica
            );
        }
        let Some(Head { replica, seq, .. }) = self.heads.first() else { return Ok(()) };
        match self.by_replica.get(replica) {
            Some(chain) if chain.head.seq < *seq => {
                bail!("records {} to {seq} of {replica} were cut off the end", chain.head.seq + 1)
            }
            Some(chain) => bail!(
                "these files begin at record {} of {replica}, after the saved head; pass older \
                 files or a later head",
                chain.first
            ),
            None => bail!("record {seq} of {replica} is in none of these files"),
        }
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { first, head, lost, crashes, .. } = self;
        let keyed = if self.keyed { "keyed" } else { "not keyed" };
        write!(f, "records {first} to {}, {keyed}", head.seq)?;
        if *lost > 0 {
            write!(f, ", {lost} more lost while the log was unwritable")?;
        }
        if *crashes > 0 {
            write!(f, ", {crashes} starts with no stop before them")?;
        }
        write!(f, "; head {head}")
    }
}
