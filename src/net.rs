//! Sockets, TLS and HTTP bodies. Nothing here knows about tenants.

pub mod body;
mod capacity;
mod connections;
mod http2;
mod ledger;
mod listener;
mod metered;
mod request_body;
pub mod tls;
mod watched;

use std::time::Duration;

pub use self::{
    capacity::{Capacity, Seat, network},
    connections::{Connections, InUse},
    listener::{Asked, Drain, Handler, Listener, MAX_HEAD_BYTES, Peer},
    request_body::RequestBody,
};

/// How long a listener waits for its clients.
#[derive(Clone, Copy)]
pub struct Patience {
    /// For the TLS handshake, and for a request's line and headers.
    pub head: Duration,
    /// For a client that has stopped sending a body or reading a response.
    pub stall: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        Self { head: Duration::from_secs(10), stall: Duration::from_secs(30) }
    }
}
