//! Sockets, TLS and HTTP bodies. Nothing here knows about tenants.

mod activity;
pub mod addresses;
pub mod body;
mod budget;
mod connections;
mod frames;
mod http2;
mod ledger;
mod listener;
mod metered;
pub mod oidc;
mod plain_http;
mod request_body;
pub mod tls;

pub use self::{
    budget::Budget,
    connections::{Connections, InUse},
    listener::{Drain, Handler, IncomingRequest, Listener, MAX_HEAD_BYTES, Peer},
    request_body::RequestBody,
};
