//! Connections that wait for another request.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use dashmap::DashMap;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::link::Socket;
use crate::gateway::share::{Held, Thing, Usage};

/// Below uvicorn's 5 s and the server's default of 30 s. A write that meets a closing connection
/// cannot be repeated, so we are the ones to close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Pool {
    idle: DashMap<Destination, Vec<Idle>, foldhash::fast::RandomState>,
    count: Arc<Usage>,
    most: u32,
}

/// An address passes from one pod to the next, so a connection is only ever used for one `owner`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Destination {
    pub address: SocketAddr,
    pub owner: Uuid,
}

struct Idle {
    socket: Socket,
    since: Instant,
    _counted: Held,
}

impl Pool {
    pub fn new(most: u32) -> Arc<Self> {
        let pool = Arc::new(Self { idle: DashMap::default(), count: Arc::default(), most });
        let swept = pool.clone();
        crate::supervisor::spawn("closing idle connections", async move {
            loop {
                sleep(Duration::from_millis(500)).await;
                swept.idle.retain(|_, idle| {
                    idle.retain(|it| it.since.elapsed() < IDLE_TIMEOUT);
                    !idle.is_empty()
                });
            }
        });
        pool
    }

    pub(super) fn take(&self, destination: &Destination) -> Option<Socket> {
        Some(self.idle.get_mut(destination)?.pop()?.socket)
    }

    pub(super) fn put(&self, destination: Destination, socket: Socket) {
        let (_counted, before) = self.count.take(Thing::Connection);
        if before < self.most {
            let idle = Idle { socket, since: Instant::now(), _counted };
            self.idle.entry(destination).or_default().push(idle);
        }
    }
}
