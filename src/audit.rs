//! The audit log: one JSON line for each decision.

mod record;

use std::{
    fs::OpenOptions,
    io::{self, Write},
    ops::{Deref, DerefMut},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    thread::{self, JoinHandle},
};

use tokio::sync::mpsc;
use tracing::error;

pub use self::record::{Record, Source};

/// Records that are queued or still being decided. Beyond this, new requests wait for the log.
const CAPACITY: usize = 1 << 16;
const BATCH: usize = 1024;

#[derive(Clone)]
pub struct Audit(mpsc::Sender<Vec<u8>>);

impl Audit {
    /// Appends to `file`, or else to standard output. The writer's thread ends once every handle
    /// is dropped and all is written.
    pub fn open(file: Option<&Path>) -> io::Result<(Self, JoinHandle<()>)> {
        let sink: Box<dyn Write + Send> = match file {
            Some(path) => {
                Box::new(OpenOptions::new().create(true).append(true).mode(0o600).open(path)?)
            }
            None => Box::new(io::stdout()),
        };
        let (lines, queue) = mpsc::channel(CAPACITY);
        let writer = thread::Builder::new().name("audit".into()).spawn(|| write(queue, sink))?;
        Ok((Self(lines), writer))
    }

    /// Reserves room in the log before anything is decided.
    pub async fn begin(&self, record: Record) -> Entry {
        Entry { record, room: self.0.clone().reserve_owned().await.ok() }
    }
}

/// A record in the making. It is written when dropped, so that neither an early return nor a
/// caller who hangs up can leave a decision unrecorded.
pub struct Entry {
    record: Record,
    room: Option<mpsc::OwnedPermit<Vec<u8>>>,
}

impl Deref for Entry {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl DerefMut for Entry {
    fn deref_mut(&mut self) -> &mut Record {
        &mut self.record
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        match (self.room.take(), serde_json::to_vec(&self.record)) {
            (Some(room), Ok(mut line)) => {
                line.push(b'\n');
                room.send(line);
            }
            _ => error!("an audit record is lost"),
        }
    }
}

fn write(mut queue: mpsc::Receiver<Vec<u8>>, mut sink: impl Write) {
    let mut lines = Vec::new();
    while queue.blocking_recv_many(&mut lines, BATCH) > 0 {
        if let Err(error) = sink.write_all(&lines.concat()).and_then(|()| sink.flush()) {
            error!(%error, records = lines.len(), "cannot write the audit log");
        }
        lines.clear();
    }
}
