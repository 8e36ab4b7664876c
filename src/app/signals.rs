//! The signals that stop sandgate, and those that must not.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// The same on Linux and macOS.
const SIGXFSZ: i32 = 25;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        // Operators send this to ask for a reload, which needs no asking. It must not kill.
        let _ignored = signal(SignalKind::hangup())?;
        // Past a limit on file size, a write should fail as on a full disk.
        let _ignored = signal(SignalKind::from_raw(SIGXFSZ))?;
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self { terminate, interrupt: signal(SignalKind::interrupt())? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
