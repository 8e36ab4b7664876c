//! Deletes old log files, and keeps their denials and writes.
//!
//! Anybody's volume moves the rotated files along. So what matters in one is first copied to a folder,
//! where each tenant has series of its own. When that is full, the largest series loses its oldest part.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::mpsc,
};

use indicatif::ProgressBar;
use sandgate_tenancy::TenantName;
use sandgate_webhook::Verdict;
use tracing::error;

use super::{
    Source,
    read::{Line, Log, Stored},
    rotated_files,
};
use crate::util::supervisor;

/// The folder's name is this and the log's.
pub const KEPT_PREFIX: &str = "kept-";

/// The folder may take this part of what the rotated files do, in pieces of this part of that.
const SHARE: u64 = 5;
const PIECES: u64 = 256;

const BUFFER_BYTES: usize = 4 << 20;

pub struct Retention {
    path: PathBuf,
    keep_files: usize,
    folder: PathBuf,
    budget: u64,
}

/// The size of each piece of each series, by the piece's number.
type Shelf = BTreeMap<String, BTreeMap<u64, u64>>;

impl Retention {
    /// Works on a thread of its own, each time that the sender is used.
    pub fn start(path: &Path, max_bytes: u64, keep_files: usize) -> io::Result<mpsc::Sender<()>> {
        let mut folder = OsString::from(KEPT_PREFIX);
        folder.extend(path.file_name());
        let budget = max_bytes.saturating_mul(keep_files as u64) / SHARE;
        let ours =
            Self { path: path.into(), keep_files, folder: path.with_file_name(folder), budget };
        let (wake, woken) = mpsc::channel();
        supervisor::spawn_thread("retention", move || {
            for () in woken {
                if let Err(error) = ours.trim() {
                    error!(%error, "cannot delete an old audit log");
                }
            }
        })?;
        Ok(wake)
    }

    fn trim(&self) -> io::Result<()> {
        let all = rotated_files(&self.path)?;
        for (_, old) in &all[..all.len().saturating_sub(self.keep_files)] {
            // It goes all the same: a full disk would stop every write.
            if let Err(error) = self.sift(old) {
                error!("cannot keep the denials and writes of {}: {error:#}", old.display());
            }
            fs::remove_file(old)?;
        }
        Ok(())
    }

    fn sift(&self, old: &Path) -> anyhow::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let (mut shelf, mut log) = (self.shelf()?, Log::open(old, &ProgressBar::hidden())?);
        let (mut waiting, mut bytes) = (HashMap::<_, Vec<u8>>::new(), 0);
        let (before, mut more) = (shelf.clone(), true);
        while more {
            more = log.advance()?;
            if let Line::Record(record) = Line::parse(&log.line)
                && let Some(series) = series(&record)
            {
                waiting.entry(series).or_default().extend(record.json.bytes().chain(*b"\n"));
                bytes += record.json.len();
            }
            if bytes > BUFFER_BYTES || !more {
                bytes = 0;
                waiting
                    .drain()
                    .try_for_each(|(series, lines)| self.add(&mut shelf, series, &lines))?;
            }
        }
        // The original is about to go.
        for (series, pieces) in &shelf {
            let is_new = |(number, size): &(&u64, &u64)| {
                before.get(series).and_then(|sizes| sizes.get(number)) != Some(size)
            };
            for (number, _) in pieces.iter().filter(is_new) {
                File::open(self.piece(series, *number))?.sync_data()?;
            }
        }
        for (series, number) in surplus(shelf, self.budget) {
            fs::remove_file(self.piece(&series, number))?;
        }
        Ok(())
    }

    fn add(&self, shelf: &mut Shelf, series: String, lines: &[u8]) -> io::Result<()> {
        let (pieces, most) = (shelf.entry(series.clone()).or_default(), self.budget / PIECES);
        let mut rest = lines;
        while !rest.is_empty() {
            let (number, size) = match pieces.last_key_value() {
                Some((number, size)) if *size < most => (*number, *size),
                last => (last.map_or(1, |(number, _)| number + 1), 0),
            };
            // Up to the end of the line that fills it.
            let room = (most.saturating_sub(size) as usize).min(rest.len() - 1);
            let end = memchr::memchr(b'\n', &rest[room..]).map_or(rest.len(), |at| room + at + 1);
            let path = self.piece(&series, number);
            OpenOptions::new()
                .create(true)
                .append(true)
                .mode(0o600)
                .open(path)?
                .write_all(&rest[..end])?;
            pieces.insert(number, size + end as u64);
            rest = &rest[end..];
        }
        Ok(())
    }

    fn shelf(&self) -> io::Result<Shelf> {
        let mut shelf = Shelf::new();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let parts =
                name.to_str().and_then(|name| name.strip_suffix(".jsonl")?.rsplit_once('.'));
            if let Some((series, Ok(number))) =
                parts.map(|(series, digits)| (series, digits.parse()))
            {
                shelf.entry(series.into()).or_default().insert(number, entry.metadata()?.len());
            }
        }
        Ok(shelf)
    }

    fn piece(&self, series: &str, number: u64) -> PathBuf {
        self.folder.join(format!("{series}.{number:08}.jsonl"))
    }
}

/// `None` for a read that was allowed. No tenant's name starts with `_`.
fn series(record: &Stored) -> Option<String> {
    let what = match (record.source, record.decision) {
        (Source::System, _) => "system",
        (Source::Gateway, Verdict::Allow) if !record.write => return None,
        (Source::Gateway, Verdict::Allow) => "gateway-writes",
        (Source::Gateway, _) => "gateway-denials",
        (Source::Webhook, Verdict::Allow) => "webhook-writes",
        (Source::Webhook, _) => "webhook-denials",
    };
    let tenant = record.tenant.parse::<TenantName>().ok();
    Some(format!("{}.{what}", tenant.as_ref().map_or("_nobody", TenantName::as_str)))
}

/// The pieces that must go for the rest to fit.
fn surplus(mut shelf: Shelf, budget: u64) -> Vec<(String, u64)> {
    let size = |pieces: &BTreeMap<u64, u64>| pieces.values().sum::<u64>();
    let (mut total, mut going) = (shelf.values().map(size).sum::<u64>(), Vec::new());
    while total > budget
        && let Some((series, pieces)) = shelf.iter_mut().max_by_key(|(_, pieces)| size(pieces))
        && let Some((number, bytes)) = pieces.pop_first()
    {
        total -= bytes;
        going.push((series.clone(), number));
    }
    going
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_series_loses_its_oldest_pieces() {
        let shelf = Shelf::from([
            ("loud".into(), (5..10).map(|number| (number, 10)).collect()),
            ("quiet".into(), [(1, 10), (2, 5)].into()),
        ]);
        assert_eq!(surplus(shelf.clone(), 65), []);
        assert_eq!(surplus(shelf, 45), [("loud".into(), 5), ("loud".into(), 6)]);
    }
}
