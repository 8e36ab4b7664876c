//! The audit log: one numbered, chained JSON line for each decision.
//!
//! Requests hand records to one writing thread, which batches them. A read goes on at once. A write
//! waits until the operating system has its record.

pub mod chain;
mod flood;
pub mod read;
mod record;
mod retention;
mod sink;
mod writer;

use std::{
    io,
    ops::{Deref, DerefMut},
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU64, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
        mpsc,
    },
    thread::Thread,
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use sandgate_webhook::Verdict;
use tokio::{
    sync::oneshot::{self, error::TryRecvError},
    task::yield_now,
    time::timeout,
};
use tracing::error;

use self::{
    chain::Head,
    writer::{BATCH, Message, Writer},
};
pub use self::{
    record::{Auth, Record, Source, Stamps},
    retention::KEPT_PREFIX,
    sink::rotated_files,
};
use crate::{
    config,
    metrics::{Call, METRICS},
};

/// Records that may wait for a blocked log. Further ones are lost, and counted.
const CAPACITY: usize = 1 << 16;

/// A log that takes longer than this counts as unwritable. The API server waits 10 s for a webhook.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Audit(Arc<Handle>);

struct Handle {
    queue: mpsc::Sender<Message>,
    writer: Thread,
    state: Arc<State>,
}

/// What requests and the writer both see.
#[derive(Default)]
struct State {
    queued: AtomicUsize,
    /// Somebody waits for one of those.
    awaited: AtomicBool,
    failing: AtomicBool,
    /// Records lost since the start.
    lost: AtomicU64,
    head: ArcSwap<Head>,
}

/// The record was not written, so what it describes must not be reported as done.
#[derive(Debug)]
pub struct Unrecorded;

impl Audit {
    pub fn open(config: &config::Audit) -> io::Result<Self> {
        let state = Arc::new(State::default());
        let writer = Writer::open(config, state.clone())?;
        let (queue, messages) = mpsc::channel();
        let thread = crate::util::supervisor::spawn_thread("audit", move || writer.run(&messages))?;
        Ok(Self(Arc::new(Handle { queue, writer: thread.thread().clone(), state })))
    }

    pub fn begin(&self, record: Record) -> Entry<'_> {
        Entry { audit: self, record, began: Instant::now(), written: false, yielding: false }
    }

    /// Queues the record, and does not wait for it.
    pub fn record(&self, record: Record) {
        self.send(record, None);
    }

    pub fn is_writable(&self) -> bool {
        !self.0.state.failing.load(Relaxed)
    }

    pub fn lost(&self) -> u64 {
        self.0.state.lost.load(Relaxed)
    }

    pub fn head(&self) -> Arc<Head> {
        self.0.state.head.load_full()
    }

    /// Writes what is queued, and a last record that says so.
    pub fn close(&self) {
        let (done, closed) = mpsc::channel();
        let _ = self.0.queue.send(Message::Close(done));
        self.hurry();
        if closed.recv_timeout(TIMEOUT).is_err() {
            error!("the audit log is blocked; its last records are lost");
        }
    }

    fn hurry(&self) {
        self.0.state.awaited.store(true, SeqCst);
        self.0.writer.unpark();
    }

    fn send(&self, mut record: Record, written: Option<oneshot::Sender<()>>) {
        let Handle { queue, state, writer } = &*self.0;
        let (before, awaited) = (state.queued.fetch_add(1, SeqCst), written.is_some());
        if before >= CAPACITY {
            state.queued.fetch_sub(1, Relaxed);
            state.lost.fetch_add(1, Relaxed);
            return state.failing.store(true, Relaxed);
        }
        record.time = Timestamp::now();
        let _ = queue.send(Message::Record(Box::new(record), written));
        if (before == 0 && !awaited) || before == BATCH {
            writer.unpark();
        }
    }
}

/// A record in the making. Unless it is committed it is queued when dropped, so that neither an
/// early return nor a caller who hangs up can leave a decision unrecorded.
pub struct Entry<'a> {
    audit: &'a Audit,
    record: Record,
    began: Instant,
    written: bool,
    /// Its record is queued, and the writer has not been woken for it.
    yielding: bool,
}

impl Entry<'_> {
    /// Writes a copy now, as an allowed `operation`, and leaves the entry open.
    pub async fn announce(&self, operation: &'static str) -> Result<(), Unrecorded> {
        let copy =
            Record { operation: Some(operation), decision: Verdict::Allow, ..self.record.clone() };
        self.audit.begin(copy).commit().await
    }

    /// Returns once the operating system has the record. If it fails, the entry is still open, for
    /// the caller to record its refusal: the first record may yet reach a log that was only slow.
    pub async fn commit(&mut self) -> Result<(), Unrecorded> {
        if !self.audit.is_writable() {
            return Err(Unrecorded);
        }
        let (written, mut receipt) = oneshot::channel();
        self.audit.send(self.record.clone(), Some(written));
        self.written = true;
        // The other requests that are ready add their records first, so one write serves them all.
        self.yielding = true;
        yield_now().await;
        self.yielding = false;
        match receipt.try_recv() {
            Err(TryRecvError::Empty) => self.audit.hurry(),
            settled => return settled.map_err(|_| Unrecorded),
        }
        let outcome = timeout(TIMEOUT, receipt).await;
        if outcome.is_err() {
            self.audit.0.state.failing.store(true, Relaxed);
            self.written = false;
        }
        outcome.ok().and_then(Result::ok).ok_or(Unrecorded)
    }
}

impl Deref for Entry<'_> {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl DerefMut for Entry<'_> {
    fn deref_mut(&mut self) -> &mut Record {
        &mut self.record
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        let Record { source, operation, decision, status, rules, .. } = &self.record;
        let source = if *source == Source::Gateway { "gateway" } else { "webhook" };
        let call = Call { source, operation: operation.unwrap_or("none") };
        METRICS.observe(call, decision.as_str(), *status, rules, self.began.elapsed());
        if self.yielding {
            self.audit.hurry();
        }
        if !self.written {
            self.audit.record(std::mem::take(&mut self.record));
        }
    }
}
