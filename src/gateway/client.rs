//! Connections to OpenSandbox servers and to sandboxes.
//!
//! They use HTTP/1.1, the only version that the server speaks. It also gives each stream a
//! connection of its own, so one tenant's stalled download cannot hold up another's request.
//!
//! hyper's client passes each request, answer and body through a channel. docs/performance.md says what
//! this one saves.

mod awaited;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod link;
mod pool;
mod reader;
mod request;
mod streamed;
#[cfg(test)]
mod tests;

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http::{Response, StatusCode};
use rustls::{ClientConfig, pki_types::ServerName};
use socket2::{SockRef, TcpKeepalive};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use self::{
    link::{Fault, Link, Socket, is_quiet},
    reader::Unreadable,
    streamed::Streamed,
};
pub use self::{
    pool::{Destination, Pool},
    request::{Head, Request, Upload},
};
use super::{refusal::Refusal, share::Held};
use crate::net::body::{self, Body};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// They find a peer that has vanished, and so free the places that wait for it.
const PROBES: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));

pub struct Client {
    pub pool: Arc<Pool>,
    pub destination: Destination,
    /// With the name that the certificate must have.
    pub tls: Option<(Arc<ClientConfig>, String)>,
    /// Whether to end connections with a reset. An orderly end keeps a port for a minute, and all
    /// tenants share the ports towards a server. Uploads and WebSockets end in order all the same, as
    /// a reset would drop what is still on its way.
    pub resets: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Connection {
    Pooled,
    /// For this request alone.
    Fresh,
    /// The same, for a handshake.
    WebSocket,
}

/// A failed exchange: what to tell the caller, and the cause for the operator.
pub struct Failure {
    pub refusal: Refusal,
    pub cause: String,
    /// It met a pooled connection, which the other end may have been closing.
    pub reused: bool,
}

impl Failure {
    pub fn new(refusal: Refusal, cause: String) -> Self {
        Self { refusal, cause, reused: false }
    }

    fn of(fault: Fault, reused: bool) -> Self {
        let reused = match fault {
            Fault::Caller(error) => return Refusal::of_callers_body(error, usize::MAX).into(),
            Fault::Network(_) | Fault::Answer(Unreadable::CutOff) => reused,
            Fault::Answer(_) => false,
        };
        Self { refusal: Refusal::ServerFailed, cause: fault.to_string(), reused }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.clone(), refusal.to_string())
    }
}

/// A connection that has switched protocols, among the extensions of its 101.
#[derive(Clone)]
struct Switched(Arc<Mutex<Option<(Socket, Bytes)>>>);

/// The connection of a 101, and what has been read of the new protocol.
pub fn switched<B>(response: &mut Response<B>) -> Option<(Socket, Bytes)> {
    response.extensions_mut().remove::<Switched>()?.0.lock().ok()?.take()
}

impl Client {
    /// Sends the request at most once, and follows no redirect. If no connection can be made, it
    /// keeps its upload. `places` are for what the other end holds even if we stop waiting.
    pub async fn send(
        &self,
        request: &mut Request,
        connection: Connection,
        places: &[Held],
    ) -> Result<Response<Body>, Failure> {
        let pool = (connection == Connection::Pooled).then_some(&self.pool);
        let (reused, socket) = loop {
            let Some(mut idle) = pool.and_then(|pool| pool.take(&self.destination)) else {
                let streams = connection == Connection::WebSocket || request.upload.is_some();
                break (false, Box::pin(self.connect(self.resets && !streams)).await?);
            };
            if is_quiet(&mut idle).await {
                break (true, idle);
            }
        };
        let head = awaited::head(Link::new(socket, request), places).await;
        let (mut head, link) = head.map_err(|fault| Failure::of(fault, reused))?;
        if head.status() == StatusCode::SWITCHING_PROTOCOLS {
            head.extensions_mut().insert(Switched(Arc::new(Some(link.into_switched()).into())));
            return Ok(head.map(|()| body::whole("")));
        }
        let body = if link.must_flush() && link.reader.left() == Some(0) {
            // With no body to hold back, the head must wait.
            Box::pin(link.flush()).await.map(|()| body::whole(""))
        } else {
            self.body(link, pool)
        };
        let body = body.map_err(|fault| Failure::of(fault, false))?;
        Ok(head.map(|()| body))
    }

    /// At its end, the connection goes to `pool` if it can.
    fn body(&self, mut link: Link, pool: Option<&Arc<Pool>>) -> Result<Body, Fault> {
        if link.must_flush() || !link.reader.has_small_body() {
            let home = pool.map(|pool| (pool.clone(), self.destination));
            return Ok(Streamed::body(link, home));
        }
        let all = link.reader.piece()?.unwrap_or_default();
        if let Some(pool) = pool {
            link.rest(pool, self.destination);
        }
        Ok(body::whole(all))
    }

    async fn connect(&self, resets: bool) -> Result<Socket, Failure> {
        let connecting = async {
            let stream = TcpStream::connect(self.destination.address).await?;
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_tcp_keepalive(&PROBES)?;
            if resets {
                SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
            }
            let Some((config, name)) = &self.tls else { return Ok(Box::new(stream) as Socket) };
            let name = ServerName::try_from(name.clone()).map_err(io::Error::other)?;
            io::Result::Ok(Box::new(
                TlsConnector::from(config.clone()).connect(name, stream).await?,
            ))
        };
        let socket =
            timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|late| Err(late.into()));
        socket.map_err(|error| Failure::new(Refusal::ServerDown, error.to_string()))
    }
}
