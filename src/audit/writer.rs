//! The thread that writes the log.

use std::{
    io,
    sync::{
        Arc,
        atomic::Ordering::{Relaxed, SeqCst},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use sandgate_webhook::Verdict;
use secrecy::ExposeSecret;
use tokio::sync::oneshot;
use tracing::{error, info};
use uuid::Uuid;

use super::{
    Record, State,
    chain::{Head, Key, hash_of},
    flood::Flood,
    sink::Sink,
};
use crate::config;

pub const BATCH: usize = 512;

/// How long a record that nobody waits for may wait for company.
const GATHER: Duration = Duration::from_millis(5);

/// How often a failing log is tried again, and the file is looked for.
const TICK: Duration = Duration::from_millis(250);

pub enum Message {
    /// The sender is used once the record is written, and dropped if it is lost.
    Record(Box<Record>, Option<oneshot::Sender<()>>),
    Close(mpsc::Sender<()>),
}

type Pending = (Box<Record>, Option<oneshot::Sender<()>>);

pub struct Writer {
    sink: Sink,
    head: Head,
    key: Option<Key>,
    flood: Flood,
    state: Arc<State>,
    /// How many of the lost records a `gap` record has reported.
    reported: u64,
    /// The last run ended at this time with no `stop`, so it may have lost any number of records.
    cut_short: Option<Timestamp>,
    last_written: Timestamp,
    complained: bool,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn open(config: &config::Audit, state: Arc<State>) -> io::Result<Self> {
        let key = config.key.as_ref().map(|key| key.expose_secret().parse::<Key>());
        let (sink, end) = Sink::open(config)?;
        let cut_short = end.as_ref().filter(|end| !end.stopped).map(|end| end.time);
        let new = || Head { replica: new_replica(), ..Head::default() };
        let head = end.map_or_else(new, |end| end.head);
        state.head.store(Arc::new(head.clone()));
        Ok(Self {
            sink,
            head,
            key: key.transpose().map_err(io::Error::other)?,
            flood: Flood::default(),
            state,
            reported: 0,
            cut_short,
            last_written: Timestamp::now(),
            complained: false,
            buffer: Vec::new(),
        })
    }

    pub fn run(mut self, messages: &mpsc::Receiver<Message>) {
        let mut looked = Instant::now();
        loop {
            self.rest();
            let (mut batch, mut closing) = (Vec::new(), None);
            for message in messages.try_iter().take(BATCH) {
                match message {
                    Message::Record(record, written) => batch.push((record, written)),
                    Message::Close(done) => closing = Some(done),
                }
            }
            self.state.queued.fetch_sub(batch.len(), SeqCst);
            let summaries = self.flood.summaries(Timestamp::now(), false);
            batch.retain(|(record, written)| written.is_some() || !self.flood.absorbs(record));
            batch.extend(summaries.into_iter().map(unawaited));
            if closing.is_some() {
                let last = self.flood.summaries(Timestamp::now(), true).into_iter();
                batch.extend(last.chain([Record::system("stop")]).map(unawaited));
            }
            let mut found = Ok(());
            if self.complained || looked.elapsed() >= TICK {
                (found, looked) = (self.sink.follow_path(), Instant::now());
            }
            self.write(batch, found);
            if let Some(done) = closing {
                match self.state.lost.load(Relaxed) - self.reported {
                    0 => info!(head = %self.head, "closed the audit log"),
                    lost => {
                        error!(head = %self.head, lost, "closed the audit log with records lost")
                    }
                }
                let _ = done.send(());
                return;
            }
        }
    }

    /// Until there is a record, and then until somebody waits for one or it has had company.
    fn rest(&self) {
        if self.state.queued.load(SeqCst) == 0 {
            thread::park_timeout(TICK);
        }
        if !self.state.awaited.swap(false, SeqCst) && self.state.queued.load(SeqCst) < BATCH {
            thread::park_timeout(GATHER);
        }
    }

    /// Puts the log's own records first. They are made anew until they get written.
    fn write(&mut self, batch: Vec<Pending>, found: io::Result<()>) {
        let lost = self.state.lost.load(Relaxed);
        let mut outcome = found;
        if !batch.is_empty() || lost > self.reported {
            outcome = outcome.and_then(|()| self.sink.rotate_if_full(self.head.seq));
        }
        if !self.sink.has_record && self.head.seq > 0 {
            outcome = outcome.and_then(|()| self.append(&[&Record::system("rotate")]).1);
        }
        if let Some(since) = self.cut_short.filter(|_| outcome.is_ok()) {
            let gap =
                Record { decision: Verdict::Warn, since: Some(since), ..Record::system("gap") };
            let (written, result) = self.append(&[&gap]);
            (self.cut_short, outcome) = (self.cut_short.filter(|_| written == 0), result);
        }
        if lost > self.reported {
            let (count, since) = (Some(lost - self.reported), Some(self.last_written));
            let gap = Record { decision: Verdict::Warn, count, since, ..Record::system("gap") };
            outcome = outcome.and_then(|()| {
                let (written, outcome) = self.append(&[&gap]);
                self.reported = if written == 1 { lost } else { self.reported };
                outcome
            });
        }
        let mut written = 0;
        if outcome.is_ok() {
            let records: Vec<_> = batch.iter().map(|(record, _)| &**record).collect();
            (written, outcome) = self.append(&records);
        }
        self.state.lost.fetch_add((batch.len() - written) as u64, Relaxed);
        self.state.failing.store(outcome.is_err(), Relaxed);
        for receipt in batch.into_iter().take(written).filter_map(|(_, receipt)| receipt) {
            let _ = receipt.send(());
        }
        match (&outcome, std::mem::replace(&mut self.complained, outcome.is_err())) {
            (Err(error), false) => {
                error!(%error, "cannot write the audit log; refusing new writes")
            }
            (Ok(()), true) => info!("the audit log works again"),
            _ => {}
        }
    }

    /// Returns how many were written. The chain goes on from the last of those.
    fn append(&mut self, records: &[&Record]) -> (usize, io::Result<()>) {
        if records.is_empty() {
            return (0, Ok(()));
        }
        self.buffer.clear();
        self.buffer.extend(self.sink.torn.then_some(b'\n'));
        let mut head = self.head.clone();
        let mut ends = Vec::with_capacity(records.len());
        for record in records {
            head.seal(record, self.key.as_ref(), &mut self.buffer);
            ends.push(self.buffer.len());
            self.buffer.push(b'\n');
        }
        let (bytes, outcome) = self.sink.write(&self.buffer);
        ends.retain(|end| *end <= bytes);
        let written = ends.len();
        if let Some(end) = ends.pop() {
            let hash = hash_of(&self.buffer[..end]);
            (self.head.seq, self.head.hash) = (self.head.seq + written as u64, hash);
            self.sink.has_record = true;
            self.last_written = records[written - 1].time;
            self.state.head.store(Arc::new(self.head.clone()));
        }
        (written, outcome)
    }
}

fn unawaited(record: Record) -> Pending {
    (Box::new(record), None)
}

/// The suffix keeps two chains from one host apart.
fn new_replica() -> String {
    let host = gethostname::gethostname();
    format!("{}-{}", host.display(), &Uuid::new_v4().simple().to_string()[..6])
}
