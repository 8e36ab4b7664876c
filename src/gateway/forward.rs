//! Sends an authorized request to its server or its sandbox, and relays the answer.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode, Uri, Version,
    header::{ACCEPT_ENCODING, HOST},
};
use hyper::body::Body as _;
use sandgate_webhook::{Rule, Verdict};

use super::{
    admit, answer,
    authorize::{Grant, Permit},
    client::{Connection, Head},
    direct::Direct,
    exchange,
    headers::{self, Envelope},
    outgoing::{Outgoing, Payload},
    refusal::Refusal,
    route::Class,
    share::{InFlight, LARGE_BODY_BYTES, Usage},
    snapshot::{self, Snapshot},
    tunnel::Handshake,
};
use crate::{
    audit::Record,
    live::Live,
    net::{
        Asked, Drain,
        body::{self, Body, Relay},
    },
    rulebook::Rulebook,
};

pub struct Forwarder {
    pub rulebook: Rulebook,
    pub snapshot: Arc<Live<Snapshot>>,
    pub direct: Option<Direct>,
    pub drain: Drain,
    pub max_body_bytes: usize,
    pub client_timeout: Duration,
    pub request_timeout: Duration,
    pub long_timeout: Duration,
}

pub struct Call<'a> {
    pub permit: Permit<'a>,
    pub usage: &'a Arc<Usage>,
    pub envelope: &'a Envelope,
    /// The gateway's address, the URI and the headers, as the caller wrote them.
    pub host: HeaderValue,
    pub uri: &'a Uri,
    pub headers: HeaderMap,
    pub websocket: bool,
}

impl<'a> Call<'a> {
    /// Takes the request's headers.
    pub fn new(
        permit: Permit<'a>,
        usage: &'a Arc<Usage>,
        envelope: &'a Envelope,
        host: HeaderValue,
        uri: &'a Uri,
        request: &mut Asked,
    ) -> Self {
        let websocket = permit.target.route.class == Class::Proxy
            && request.method() == Method::GET
            && request.version() == Version::HTTP_11
            && request.body().is_end_stream()
            && headers::asks_for_websocket(request.headers());
        let headers = std::mem::take(request.headers_mut());
        Self { permit, usage, envelope, host, uri, headers, websocket }
    }

    fn outgoing(&self, method: Method, payload: Payload, limit: Duration) -> Outgoing {
        let connection = if self.websocket { Connection::WebSocket } else { Connection::Pooled };
        Outgoing { method, payload, connection, limit }
    }

    /// For the host `receiver`, which is not to get the caller's headers that are `withheld`.
    pub fn head(
        &self,
        method: &Method,
        uri: &Uri,
        receiver: &HeaderValue,
        withheld: &[&str],
    ) -> Head {
        let mut head = Head::new(method, uri);
        head.add(&HOST, receiver);
        headers::onward(&mut head, &self.headers, withheld, self.envelope, &self.host);
        if self.websocket {
            headers::WEBSOCKET.iter().for_each(|(name, value)| head.add(name, value));
        }
        head
    }
}

impl Forwarder {
    /// `in_flight` is held until the answer has been streamed, or the WebSocket has closed.
    pub async fn forward(
        &self,
        call: &mut Call<'_>,
        mut request: Asked,
        in_flight: InFlight,
        record: &mut Record,
    ) -> Result<Response<Body>, Refusal> {
        let proxied = call.permit.target.route.class == Class::Proxy;
        let Some(grant) = call.permit.grant.as_ref().filter(|_| proxied) else {
            // Some answers are read on their way back.
            call.headers.remove(ACCEPT_ENCODING);
            return self.to_api(call, request, in_flight, record).await;
        };
        record.decision = Verdict::Allow;
        let mut handshake = call.websocket.then(|| Handshake::of(&mut request, &call.headers));
        let answer = tokio::select! {
            biased;
            answer = self.to_sandbox(call, grant, request, &mut handshake, in_flight, record) => answer,
            () = self.revoked(grant) => Err(Refusal::InvalidKey),
        };
        answer.or_else(|refusal| {
            let closed = handshake.and_then(|it| it.close(refusal.close_code()?, &self.drain));
            closed.inspect(|_| refusal.note(record)).ok_or(refusal)
        })
    }

    async fn to_api(
        &self,
        call: &Call<'_>,
        request: Asked,
        in_flight: InFlight,
        record: &mut Record,
    ) -> Result<Response<Body>, Refusal> {
        let route = call.permit.target.route;
        let tenant = call.permit.grant.as_ref().map(|grant| &grant.tenant);
        // Read whole before anything is sent, so that the server never waits on a caller.
        let (method, body) = (request.method().clone(), request.into_body());
        // A stranger must not be able to keep a place by sending slowly.
        if tenant.is_none() && !body.is_end_stream() {
            return Err(Refusal::Malformed("This route takes no body."));
        }
        let body = body::read(body, self.max_body_bytes, self.client_timeout).await;
        let body = body.map_err(|error| Refusal::of_callers_body(error, self.max_body_bytes))?;
        let warned = match tenant {
            Some(tenant) if route.creates_sandbox() => {
                admit::claims(&body, tenant, &self.rulebook)?
            }
            _ => false,
        };
        record.decision = if warned { Verdict::Warn } else { Verdict::Allow };
        record.rules.extend(warned.then_some(Rule::Storage.id()));

        let limit =
            if route.class == Class::Long { self.long_timeout } else { self.request_timeout };
        let mut outgoing = call.outgoing(method, Payload::Whole(body.clone()), limit);
        let (response, places) = exchange::with_server(call, &mut outgoing).await?;

        let inspect = |answer: Bytes| {
            if route.creates_sandbox() {
                record.name = admit::sandbox_id(&answer).map(|id| id.as_str().into());
            }
            let Ok(error) = serde_json::from_slice(&answer) else { return Ok(answer) };
            let pool = || admit::refused_pool(&error, &body, tenant?, &self.rulebook);
            admit::quoted_denial(&error).or_else(pool).map_or(Ok(answer), Err)
        };
        let response = answer::of_server(call, response, self.request_timeout, inspect).await?;
        let limited = |body| body::relay(body, |it| it.stall_limit(self.request_timeout));
        Ok(response.map(|body| body::holding(limited(body), (in_flight, places))))
    }

    /// Takes `handshake` if it opens the WebSocket.
    async fn to_sandbox(
        &self,
        call: &Call<'_>,
        grant: &Grant,
        request: Asked,
        handshake: &mut Option<Handshake>,
        in_flight: InFlight,
        record: &mut Record,
    ) -> Result<Response<Body>, Refusal> {
        let method = request.method().clone();
        let payload = self.payload(request, grant).await?;
        // Only now, as the address must not be older than a slow body.
        let pod = match &self.direct {
            Some(direct) => direct.find(call, grant)?.map(|pod| (direct, pod)),
            None => None,
        };
        record.direct = pod.is_some();
        let mut outgoing = call.outgoing(method, payload, self.long_timeout);
        let (mut response, places) = match pod {
            Some((direct, pod)) => direct.exchange(call, &mut outgoing, pod).await?,
            None => exchange::with_server(call, &mut outgoing).await?,
        };

        let cut = || {
            let revoked = self.revoked(grant);
            async move {
                let _held = (in_flight, places);
                revoked.await;
            }
        };
        let upgrades = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if let Some(handshake) = handshake.take_if(|_| upgrades) {
            return Ok(handshake.open(response, cut(), &self.drain));
        }
        match pod {
            Some(_) => headers::for_caller(response.headers_mut()),
            None => response = answer::of_server(call, response, self.long_timeout, Ok).await?,
        }
        Ok(response.map(|body| body::relay(body, |it| it.until(cut()))))
    }

    /// A sandbox call's body. A large one is passed on as it arrives.
    async fn payload(&self, request: Asked, grant: &Grant) -> Result<Payload, Refusal> {
        let is_get = request.method() == Method::GET;
        let (body, most) = (request.into_body(), LARGE_BODY_BYTES as usize);
        let moving = |body| Relay::new(body).stall_limit(self.client_timeout);
        let whole = match body.size_hint().exact() {
            Some(..=LARGE_BODY_BYTES) => {
                let whole = body::read(moving(body), most, Duration::MAX).await;
                // It is framed by its length, so a caller who is there to be told has stalled.
                whole.map_err(|_| Refusal::ClientTooSlow)?
            }
            // Server 0.2.3 calls the sandbox without it. If it then broke off, the server would hang up
            // on us and go on waiting, uncounted.
            None if is_get => {
                let whole = body::read(body, most, self.client_timeout).await;
                whole.map_err(|error| Refusal::of_callers_body(error, most))?
            }
            _ => return Ok(Payload::upload(moving(body).until(self.revoked(grant)))),
        };
        Ok(Payload::Whole(whole))
    }

    fn revoked(&self, grant: &Grant) -> impl Future<Output = ()> + Send + use<> {
        snapshot::revoked(self.snapshot.clone(), grant.clone())
    }
}
