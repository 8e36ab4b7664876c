//! Reads logs that are still being written, across their rotations.

use std::{
    collections::VecDeque,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use indicatif::ProgressBar;

use crate::audit::{
    read::{Line, Log, Stored},
    rotated_files,
};

pub struct Followed {
    path: PathBuf,
    log: Log,
    /// Of the file that is open.
    inode: u64,
    /// The replica and number of the last record read.
    last: Option<(String, u64)>,
}

impl Followed {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let (log, inode) = open(path).with_context(|| path.display().to_string())?;
        Ok(Self { path: path.to_owned(), log, inode, last: None })
    }

    /// Visits the records that have come since the last call.
    pub fn catch_up(
        &mut self,
        visit: &mut impl FnMut(&Stored) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        // Looked at first: once the file has been replaced, nothing more is written to the old one.
        let replaced = fs::metadata(&self.path).is_ok_and(|now| now.ino() != self.inode);
        self.drain(visit)?;
        let Some(Ok(current)) = replaced.then(|| open(&self.path)) else { return Ok(()) };
        let seen = self.last.as_ref().map_or(0, |(_, seq)| *seq);
        let missed = rotated_files(&self.path)?.into_iter().filter(|(last, _)| *last > seen);
        let mut files: VecDeque<_> = missed.filter_map(|(_, path)| open(&path).ok()).collect();
        files.push_back(current);
        for file in files {
            (self.log, self.inode) = file;
            self.drain(visit)?;
        }
        Ok(())
    }

    fn drain(
        &mut self,
        visit: &mut impl FnMut(&Stored) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        loop {
            if self.log.is_whole() {
                self.log.advance()?;
            } else {
                self.log.read_on()?;
            }
            if !self.log.is_whole() {
                return Ok(());
            }
            let Line::Record(record) = self.log.parse()? else { continue };
            let seen =
                |(replica, seq): &(String, u64)| *replica == *record.replica && record.seq <= *seq;
            if !self.last.as_ref().is_some_and(seen) {
                self.last = Some((record.replica.to_string(), record.seq));
                visit(&record)?;
            }
        }
    }
}

fn open(path: &Path) -> std::io::Result<(Log, u64)> {
    let file = File::open(path)?;
    let inode = file.metadata()?.ino();
    Ok((Log::of(path, file, &ProgressBar::hidden())?, inode))
}
