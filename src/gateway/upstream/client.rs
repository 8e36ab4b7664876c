//! Sends requests to OpenSandbox servers and to sandboxes, with hyper's HTTP/1.1 client.
//!
//! That is the only version that the server speaks. It also gives each stream a connection of its own,
//! so one tenant's stalled download cannot hold up another's request.
//!
//! The pool is ours, because a sandbox chooses its responses: [`framing`] has the rules for when a
//! connection is safe to use again.

mod connection;
mod framing;
mod payload;
mod pool;
mod response_body;
mod socket;
#[cfg(test)]
mod tests;

use std::{error::Error, sync::Arc, time::Duration};

use http::{Method, Request, Response, StatusCode};
use hyper::{body::Incoming, client::conn::TrySendError, upgrade::OnUpgrade};
use rustls::ClientConfig;
use scopeguard::{ScopeGuard, guard};
use tokio::time::sleep;

use self::{connection::Connection, payload::Progress, response_body::Then};
pub use self::{
    payload::Payload,
    pool::{Destination, Pool},
};
use crate::{
    gateway::error::ApiError,
    net::body::{self, Body, BodyError},
    util::counter::Permit,
};

/// A server closes on a cut upload at once, but may wait this long to connect or write to the sandbox.
const SERVERS_PROXY_TIMEOUT: Duration = Duration::from_secs(180);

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

/// Which connection a request gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConnectionUse {
    Pooled,
    /// For this request alone.
    Fresh,
    /// The same, for a handshake.
    WebSocket,
}

/// A failed exchange: what to tell the caller, and the cause for the operator.
pub struct Failure {
    pub error: ApiError,
    pub cause: String,
    /// It met a pooled connection, which the other end may have been closing.
    pub reused: bool,
}

impl Failure {
    pub fn new(error: ApiError, cause: String) -> Self {
        Self { error, cause, reused: false }
    }

    fn of(error: hyper::Error, reused: bool) -> Self {
        if let Some(error) = callers_fault(&error) {
            return ApiError::of_callers_body(error, usize::MAX).into();
        }
        let reused = reused && !error.is_parse();
        Self {
            error: ApiError::ServerFailed,
            cause: format!("{:#}", anyhow::Error::from(error)),
            reused,
        }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::new(error.clone(), error.to_string())
    }
}

/// What went wrong with the upload that we were passing on, if that is what failed.
fn callers_fault(error: &hyper::Error) -> Option<BodyError> {
    error.source()?.downcast_ref().copied()
}

impl Client {
    /// Sends the request at most once, and follows no redirect. If no connection can be made, the
    /// payload is left whole. `slots` are for what the other end holds even if we stop waiting.
    pub async fn send(
        &self,
        head: &Request<()>,
        payload: &mut Payload,
        usage: ConnectionUse,
        slots: &[Permit],
    ) -> Result<Response<Body>, Failure> {
        let pool = self.pool_for(head.method(), usage, payload);
        loop {
            let idle = pool.and_then(|pool| pool.take(&self.destination));
            let reused = idle.is_some();
            let connection = match idle {
                Some(idle) => idle,
                None => self.connect(usage, payload.is_upload()).await?,
            };
            let request = payload.attach_to(head)?;
            match exchange(connection, request, payload.progress(), slots).await {
                Ok((response, connection)) => {
                    return self
                        .receive(head.method(), response, connection, payload.is_upload(), pool)
                        .await;
                }
                // It had closed while it was idle, and hyper has written nothing.
                Err(error) if reused && error.message().is_some() => {}
                Err(error) => return Err(Failure::of(error.into_error(), reused)),
            }
        }
    }

    /// The other end may respond to a large body without reading it, or send a body in response to a
    /// HEAD. So those get a connection of their own.
    fn pool_for(
        &self,
        method: &Method,
        usage: ConnectionUse,
        payload: &Payload,
    ) -> Option<&Arc<Pool>> {
        let is_safe = payload.is_small() && method != Method::HEAD;
        (usage == ConnectionUse::Pooled && is_safe).then_some(&self.pool)
    }

    /// Nothing of the response passes but its status, its headers and its body.
    async fn receive(
        &self,
        method: &Method,
        mut received: Response<Incoming>,
        connection: Connection,
        is_upload: bool,
        pool: Option<&Arc<Pool>>,
    ) -> Result<Response<Body>, Failure> {
        let pool = pool.filter(|_| framing::allows_reuse(&received));
        framing::normalise(&mut received, method)
            .map_err(|cause| Failure::new(ApiError::ServerFailed, cause.into()))?;
        let (mut head, incoming) = received.into_parts();
        let upgrade = head.extensions.remove::<OnUpgrade>();
        let body = if head.status == StatusCode::SWITCHING_PROTOCOLS {
            connection.hand_over();
            body::whole("")
        } else {
            let then = match pool {
                Some(pool) => Then::Reuse(pool.clone(), self.destination),
                None if is_upload && head.status.is_success() => Then::FinishUpload,
                None => Then::Close,
            };
            response_body::relay(incoming, connection, then).await?
        };
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers);
        if let Some(upgrade) = upgrade {
            response.extensions_mut().insert(upgrade);
        }
        Ok(response)
    }
}

/// Waits for the response's head. A server at work does not notice that we have stopped waiting, so if
/// this is dropped or the upload breaks, `slots` stay taken until the server has let go.
async fn exchange(
    mut connection: Connection,
    mut request: Request<Body>,
    upload: Option<Progress>,
    slots: &[Permit],
) -> Result<(Response<Incoming>, Connection), TrySendError<Request<Body>>> {
    connection.limit_interim_responses(&mut request);
    let response = Box::pin(connection.sender.try_send_request(request));
    let mut pending = guard((response, connection), |(response, connection)| {
        upload.iter().for_each(Progress::cut);
        hold(slots, async move {
            let has_responded = response.await.is_ok();
            drop(connection);
            if !has_responded && upload.is_some_and(|upload| !upload.is_complete()) {
                sleep(SERVERS_PROXY_TIMEOUT).await;
            }
        });
    });
    let outcome = pending.0.as_mut().await;
    let (_, connection) = ScopeGuard::into_inner(pending);
    if outcome.as_ref().is_err_and(|error| callers_fault(error.error()).is_some()) {
        hold(slots, sleep(SERVERS_PROXY_TIMEOUT));
    }
    Ok((outcome?, connection))
}

fn hold(slots: &[Permit], until: impl Future<Output = ()> + Send + 'static) {
    if !slots.is_empty() {
        let slots = slots.to_vec();
        tokio::spawn(async move {
            until.await;
            drop(slots);
        });
    }
}
