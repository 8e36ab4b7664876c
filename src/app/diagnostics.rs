//! The log on standard error. A reader that stalls loses lines, and holds nothing up.

use std::{
    io::{self, IsTerminal},
    panic,
    sync::mpsc,
    thread,
    time::Duration,
};

use tracing::{error, level_filters::LevelFilter};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

const WAITING_LINES: usize = 4096;
const FLUSH: Duration = Duration::from_secs(1);

/// Writes the last lines when dropped.
pub struct Diagnostics(Option<WorkerGuard>);

impl Diagnostics {
    pub fn start() -> Self {
        let queue = NonBlockingBuilder::default().buffered_lines_limit(WAITING_LINES).lossy(true);
        let (writer, worker) = queue.finish(io::stderr());
        let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
        tracing_subscriber::fmt()
            .with_env_filter(filter.from_env_lossy())
            .with_writer(writer)
            .with_ansi(io::stderr().is_terminal())
            .with_target(false)
            .log_internal_errors(false)
            .init();
        // The default one writes to standard error itself.
        panic::set_hook(Box::new(|panic| error!("{panic}")));
        Self(Some(worker))
    }
}

impl Drop for Diagnostics {
    /// The worker's guard prints a complaint if the queue is full, and so can block too.
    fn drop(&mut self) {
        let (worker, (done, flushed)) = (self.0.take(), mpsc::channel::<()>());
        thread::spawn(move || drop((worker, done)));
        let _ = flushed.recv_timeout(FLUSH);
    }
}
