//! Calls to a port of a sandbox, straight to its pod or by way of the server's proxy.

mod tunnel;

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use http::{HeaderMap, Method, Response, StatusCode, header::LOCATION};
use hyper::body::Body as _;
use sandgate_webhook::Verdict;
use tokio::time::sleep;

use self::tunnel::Handshake;
use super::{reach, tokens::Tokens};
use crate::{
    audit::Record,
    gateway::{
        authz::{self, Grant},
        error::ApiError,
        headers,
        limits::{InFlight, LARGE_BODY_BYTES},
        preview::{Preview, cookies},
        route::RouteMatch,
        state::GatewayState,
        upstream::{
            Call,
            client::Payload,
            direct::Direct,
            exchange,
            locate::{Locator, Running},
            response,
        },
    },
    net::{
        Drain, IncomingRequest,
        body::{self, Body, Relay},
    },
    util::watched::Watched,
};

pub const EXECD_PORT: u16 = 44772;

/// The other is the egress sidecar's.
const SDK_PORTS: [u16; 2] = [EXECD_PORT, 18080];

/// Most calls are over by then, and need not pay for watching their token.
const UNWATCHED: Duration = Duration::from_millis(500);

pub struct Proxy {
    pub state: Arc<Watched<GatewayState>>,
    /// Absent with no cluster.
    pub locator: Option<Locator>,
    /// Absent if calls go by way of the server.
    pub direct: Option<Direct>,
    pub tokens: Option<Arc<Tokens>>,
    pub drain: Drain,
    pub client_timeout: Duration,
    pub long_timeout: Duration,
}

impl Proxy {
    /// `in_flight` is held until the response has been streamed, or the WebSocket has closed.
    pub async fn serve(
        &self,
        call: Call<'_>,
        grant: &Grant,
        mut request: IncomingRequest,
        in_flight: InFlight,
        record: &mut Record,
    ) -> Result<Response<Body>, ApiError> {
        record.decision = Verdict::Allow;
        if let Some(redirect) = call.preview.filter(|_| !call.websocket).and_then(Preview::redirect)
        {
            return Ok(redirect);
        }
        let mut handshake = call.websocket.then(|| Handshake::of(&mut request, &call.headers));
        let outcome = tokio::select! {
            biased;
            outcome = self.to_sandbox(&call, grant, request, &mut handshake, in_flight, record) => outcome,
            () = self.revoked(&call, grant) => Err(ApiError::InvalidKey),
        };
        outcome.or_else(|error| {
            let closed =
                handshake.and_then(|handshake| handshake.close(error.close_code()?, &self.drain));
            closed.inspect(|_| error.note(record)).ok_or(error)
        })
    }

    /// Takes `handshake` if it opens the WebSocket.
    async fn to_sandbox(
        &self,
        call: &Call<'_>,
        grant: &Grant,
        request: IncomingRequest,
        handshake: &mut Option<Handshake>,
        in_flight: InFlight,
        record: &mut Record,
    ) -> Result<Response<Body>, ApiError> {
        let method = request.method().clone();
        let payload = self.payload(call, request, grant).await?;
        // Only now, as the address must not be older than a slow body.
        let running = self.running(call, grant).await?;
        let ended = || {
            let ended = self
                .locator
                .as_ref()
                .zip(running.clone())
                .map(|(locator, running)| locator.ended(running));
            async {
                match ended {
                    Some(ended) => ended.await,
                    None => std::future::pending().await,
                }
            }
        };
        let mut outgoing = call.outgoing(method, payload, self.long_timeout);
        record.direct = self.direct.is_some();
        let exchange = async {
            match (&self.direct, &running) {
                (Some(direct), Some(running)) => {
                    direct.exchange(call, &mut outgoing, running).await
                }
                (Some(_), None) => Err(ApiError::NotDirect),
                (None, _) => exchange::with_server(call, &mut outgoing).await,
            }
        };
        // A pod's network goes without a word, and a connection still being made could reach the next.
        let (mut response, slots) = tokio::select! {
            biased;
            outcome = exchange => outcome?,
            () = ended() => return Err(ApiError::SandboxFailed),
        };

        let cut = || {
            let (revoked, ended) = (self.revoked(call, grant), ended());
            async move {
                let _held = (in_flight, slots);
                tokio::select! {
                    () = revoked => {}
                    () = ended => {}
                }
            }
        };
        match call.preview {
            Some(preview) => preview.adapt_response(&call.headers, response.headers_mut()),
            None => cookies::keep_under(&call.permit.target, response.headers_mut()),
        }
        let upgrades = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if let Some(handshake) = handshake.take_if(|_| upgrades) {
            return Ok(handshake.open(response, cut(), &self.drain));
        }
        match self.direct {
            Some(_) => headers::for_caller(response.headers_mut()),
            None => response = response::of_server(call, response, self.long_timeout, Ok).await?,
        }
        if call.preview.is_none() {
            keep_credential_here(response.headers_mut(), &call.permit.target);
        }
        Ok(response.map(|body| body::relay(body, |relay| relay.until(cut()))))
    }

    /// `None` with no cluster to ask, or for a sandbox that has no pod to find.
    async fn running(&self, call: &Call<'_>, grant: &Grant) -> Result<Option<Running>, ApiError> {
        let id = call.permit.target.name.unwrap_or_default();
        let location = reach::locate(call, grant, id, self.locator.as_ref()).await?;
        self.direct.iter().try_for_each(|direct| direct.check_range(&location))?;
        location.running(id)
    }

    /// A sandbox call's body. A large one is passed on as it arrives.
    async fn payload(
        &self,
        call: &Call<'_>,
        request: IncomingRequest,
        grant: &Grant,
    ) -> Result<Payload, ApiError> {
        let is_get = request.method() == Method::GET;
        let (body, most) = (request.into_body(), LARGE_BODY_BYTES as usize);
        let moving = |body| Relay::new(body).stall_limit(self.client_timeout);
        let whole = match body.size_hint().exact() {
            Some(..=LARGE_BODY_BYTES) => {
                let whole = body::read(moving(body), most, Duration::MAX).await;
                // It is framed by its length, so a caller who is there to be told has stalled.
                whole.map_err(|_| ApiError::ClientTooSlow)?
            }
            // Server 0.2.3 calls the sandbox without it. If it then broke off, the server would hang up
            // on us and go on waiting, uncounted.
            None if is_get => {
                let whole = body::read(body, most, self.client_timeout).await;
                whole.map_err(|error| ApiError::of_callers_body(error, most))?
            }
            _ => return Ok(Payload::upload(moving(body).until(self.revoked(call, grant)))),
        };
        Ok(Payload::Whole(whole))
    }

    /// Completes when the caller has lost its access, or its minted token has ended.
    fn revoked(&self, call: &Call, grant: &Grant) -> impl Future<Output = ()> + Send + use<> {
        let access = authz::revoked(self.state.clone(), grant.clone());
        let minted = grant.token.as_ref().filter(|token| token.is_minted());
        let token = minted.zip(self.tokens.as_ref()).map(|(token, tokens)| {
            let (token, tokens, usage) = (token.clone(), tokens.clone(), call.usage.clone());
            async move {
                sleep(UNWATCHED).await;
                Box::pin(tokens.ended(&token, &usage)).await
            }
        });
        async {
            tokio::select! {
                () = access => {}
                Some(()) = OptionFuture::from(token) => {}
            }
        }
    }
}

/// The JavaScript SDK follows a redirect to any origin with its headers, and so would hand a sandbox its
/// credential. The programs that SDKs call never redirect elsewhere, so on their ports such a redirect is dropped.
fn keep_credential_here(headers: &mut HeaderMap, target: &RouteMatch) {
    let prefix = [target.version, target.selector, "/"].concat();
    let leaves =
        headers.get_all(LOCATION).iter().any(|to| !to.as_bytes().starts_with(prefix.as_bytes()));
    if leaves && target.sandbox_and_port().is_some_and(|(_, port)| SDK_PORTS.contains(&port)) {
        headers.remove(LOCATION);
    }
}
