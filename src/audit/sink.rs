//! Where the log's bytes go: a stream, or a file that rotates.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Read, Seek, SeekFrom, Write},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::mpsc,
};

use jiff::Timestamp;
use tracing::{error, warn};

use super::{chain::Head, read::Line, retention::Retention};
use crate::{config, util::files::directory_of};

/// Far more than a record and a torn line after it.
const TAIL_BYTES: u64 = 1 << 20;

pub struct Sink {
    file: File,
    /// Absent for standard output, a pipe or a device.
    rotation: Option<Rotation>,
    /// Standard output, if it gets a copy of what the file does.
    copy: Option<File>,
    size: u64,
    /// Whether the file holds a whole record. One that does not start the chain must begin by
    /// saying so.
    pub has_record: bool,
    /// The last line lacks its newline, after a crash or a failed write.
    pub torn: bool,
}

/// The last record of an earlier run.
pub struct End {
    pub head: Head,
    pub time: Timestamp,
    pub stopped: bool,
}

struct Rotation {
    path: PathBuf,
    max_bytes: u64,
    retention: mpsc::Sender<()>,
}

impl Sink {
    /// Also returns the end of the chain that is there already.
    pub fn open(config: &config::Audit) -> io::Result<(Self, Option<End>)> {
        let stream = |file| {
            Ok((
                Self { file, rotation: None, copy: None, size: 0, has_record: true, torn: false },
                None,
            ))
        };
        let path = match &config.file {
            None => return stream(standard_output()?),
            Some(path) if fs::metadata(path).is_ok_and(|found| !found.is_file()) => {
                return stream(OpenOptions::new().append(true).open(path)?);
            }
            Some(path) => path,
        };
        let existed = fs::exists(path)?;
        let file = open_locked(path)?;
        let tail = tail(path)?;
        let mut head = last_record(&tail);
        let has_record = head.is_some();
        // A crash may have come between a rotation and the new file's first record. But a file that
        // was taken away may hold later records, and then a new chain must start.
        if let (None, true, Some((_, previous))) = (&head, existed, rotated_files(path)?.last()) {
            head = last_record(&self::tail(previous)?);
        }
        let rotation = Rotation {
            path: path.clone(),
            max_bytes: config.max_file_bytes,
            retention: Retention::start(path, config.max_file_bytes, config.keep_files)?,
        };
        let copy = config.print.then(standard_output).transpose()?;
        let torn = tail.last().is_some_and(|byte| *byte != b'\n');
        Ok((
            Self {
                size: file.metadata()?.len(),
                file,
                rotation: Some(rotation),
                copy,
                has_record,
                torn,
            },
            head,
        ))
    }

    /// How many bytes were written, and why the rest were not.
    pub fn write(&mut self, bytes: &[u8]) -> (usize, io::Result<()>) {
        let mut counting = Counting { file: &mut self.file, written: 0 };
        let outcome = counting.write_all(bytes);
        let written = counting.written;
        self.size += written as u64;
        self.torn = bytes[..written].last().map_or(self.torn, |byte| *byte != b'\n');
        if let Some(Err(error)) = self.copy.as_mut().map(|copy| copy.write_all(&bytes[..written])) {
            error!(%error, "cannot print the audit log any more; its file goes on");
            self.copy = None;
        }
        (written, outcome)
    }

    /// Moves a full file aside, under the number of its last record, or a higher one if files of an
    /// earlier chain are still there.
    pub fn rotate_if_full(&mut self, last: u64) -> io::Result<()> {
        let Some(rotation) =
            self.rotation.as_ref().filter(|rotation| self.size >= rotation.max_bytes)
        else {
            return Ok(());
        };
        let before = rotated_files(&rotation.path)?.last().map_or(0, |(number, _)| *number);
        let mut name = rotation.path.clone().into_os_string();
        name.push(format!(".{:012}", last.max(before.saturating_add(1))));
        self.file.sync_data()?;
        fs::rename(&rotation.path, name)?;
        // Until a new file opens, the old one takes the records.
        self.size = 1;
        let _ = rotation.retention.send(());
        self.reopen()
    }

    /// Records that go to a deleted or replaced file are as good as lost.
    pub fn follow_path(&mut self) -> io::Result<()> {
        let Some(Rotation { path, .. }) = &self.rotation else { return Ok(()) };
        let ours = self.file.metadata()?;
        if fs::metadata(path)
            .is_ok_and(|found| (found.dev(), found.ino()) == (ours.dev(), ours.ino()))
        {
            return Ok(());
        }
        self.reopen()?;
        warn!("the audit log was moved or deleted; started a new file");
        Ok(())
    }

    fn reopen(&mut self) -> io::Result<()> {
        let Some(Rotation { path, .. }) = &self.rotation else { return Ok(()) };
        self.file = open_locked(path)?;
        self.size = self.file.metadata()?.len();
        (self.torn, self.has_record) = (self.size > 0, false);
        Ok(())
    }
}

struct Counting<'a> {
    file: &'a mut File,
    written: usize,
}

impl Write for Counting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|count| self.written += count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Without the standard library's buffer and lock.
fn standard_output() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

fn open_locked(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path)?;
    file.try_lock().map_err(|error| match error {
        fs::TryLockError::WouldBlock => {
            io::Error::other("another sandgate writes to it; give each replica its own file")
        }
        fs::TryLockError::Error(error) => error,
    })?;
    Ok(file)
}

fn tail(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn last_record(tail: &[u8]) -> Option<End> {
    tail.rsplit(|byte| *byte == b'\n').find_map(|line| match Line::parse(line) {
        Line::Record(record) => Some(End {
            head: record.head(),
            time: record.time,
            stopped: *record.operation == *"stop",
        }),
        _ => None,
    })
}

/// The files that `path` was rotated to, oldest first, each with the number of its last record.
pub fn rotated_files(path: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory_of(path))? {
        let other = entry?.path();
        let number = other
            .extension()
            .and_then(|extension| extension.to_str())
            .filter(|digits| digits.len() >= 12);
        if let Some(Ok(number)) = number.map(str::parse)
            && other.file_stem() == path.file_name()
        {
            found.push((number, other));
        }
    }
    found.sort();
    Ok(found)
}
