//! Connections that wait for another request.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use dashmap::DashMap;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::connection::Connection;
use crate::util::counter::{Counter, Permit};

/// Below uvicorn's 5 s and the server's default of 30 s. A write that meets a closing connection
/// cannot be repeated, so we are the ones to close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Pool {
    idle: DashMap<Destination, Vec<Idle>>,
    count: Counter,
    most: u32,
}

/// An address passes from one pod to the next, so a connection is only ever used for one `owner`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Destination {
    pub address: SocketAddr,
    pub owner: Uuid,
}

struct Idle {
    connection: Connection,
    since: Instant,
    _permit: Permit,
}

impl Pool {
    pub fn new(most: u32) -> Arc<Self> {
        let pool = Arc::new(Self { idle: DashMap::default(), count: Counter::default(), most });
        let swept = pool.clone();
        crate::util::supervisor::spawn("closing idle connections", async move {
            loop {
                sleep(Duration::from_millis(500)).await;
                swept.idle.retain(|_, idle| {
                    idle.retain(|idle| {
                        idle.since.elapsed() < IDLE_TIMEOUT && !idle.connection.sender.is_closed()
                    });
                    !idle.is_empty()
                });
            }
        });
        pool
    }

    /// Passes over those that have closed, or that have had bytes which nobody asked for.
    pub(super) fn take(&self, destination: &Destination) -> Option<Connection> {
        let mut idle = self.idle.get_mut(destination)?;
        let newest = idle.iter().rposition(|idle| idle.connection.sender.is_ready())?;
        Some(idle.remove(newest).connection)
    }

    pub(super) fn put(&self, destination: Destination, connection: Connection) {
        if let Some(_permit) = self.count.try_acquire(self.most) {
            let idle = Idle { connection, since: Instant::now(), _permit };
            self.idle.entry(destination).or_default().push(idle);
        }
    }
}
