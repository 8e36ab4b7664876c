//! Sends an authorized request to its server or its sandbox, and relays the answer.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Response, StatusCode, Uri, Version,
    header::{ACCEPT_ENCODING, HOST},
};
use hyper::body::Body as _;
use sandgate_webhook::Verdict;

use super::{
    admit, answer,
    authorize::{Grant, Permit},
    catalog::Table,
    client::{Connection, Head},
    direct::Direct,
    exchange,
    headers::{self, Envelope},
    locate::{Locator, Running},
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
    /// These two are absent with no cluster.
    pub cluster: Option<kube::Client>,
    pub locator: Option<Locator>,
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

    pub fn outgoing(&self, method: Method, payload: Payload, limit: Duration) -> Outgoing {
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
        let warnings = match tenant {
            Some(tenant) => Box::pin(self.screen(call, tenant, &body)).await?,
            None => Vec::new(),
        };
        record.decision = if warnings.is_empty() { Verdict::Allow } else { Verdict::Warn };
        record.rules.extend(warnings.iter().map(|it| it.rule.id()).collect::<BTreeSet<_>>());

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
        let response =
            match tenant.zip(Table::of(route).filter(|_| call.permit.target.name.is_none())) {
                Some((tenant, table)) => {
                    let query = call.uri.query().unwrap_or_default();
                    let page = async {
                        self.catalog(call, tenant)
                            .await?
                            .page(table, query, response, self.request_timeout)
                            .await
                    };
                    Box::pin(page).await?
                }
                None => response,
            };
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
        let running = self.running(call, grant).await?;
        let ended = || {
            let ended =
                self.locator.as_ref().zip(running.clone()).map(|(locator, it)| locator.ended(it));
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
                (Some(_), None) => Err(Refusal::NotDirect),
                (None, _) => exchange::with_server(call, &mut outgoing).await,
            }
        };
        // A pod's network goes without a word, and a connection still being made could reach the next.
        let (mut response, places) = tokio::select! {
            biased;
            answered = exchange => answered?,
            () = ended() => return Err(Refusal::SandboxFailed),
        };

        let cut = || {
            let (revoked, ended) = (self.revoked(grant), ended());
            async move {
                let _held = (in_flight, places);
                tokio::select! {
                    () = revoked => {}
                    () = ended => {}
                }
            }
        };
        let upgrades = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if let Some(handshake) = handshake.take_if(|_| upgrades) {
            return Ok(handshake.open(response, cut(), &self.drain));
        }
        match self.direct {
            Some(_) => headers::for_caller(response.headers_mut()),
            None => response = answer::of_server(call, response, self.long_timeout, Ok).await?,
        }
        Ok(response.map(|body| body::relay(body, |it| it.until(cut()))))
    }

    /// `None` with no cluster to ask, or for a sandbox that has no pod to find.
    async fn running(&self, call: &Call<'_>, grant: &Grant) -> Result<Option<Running>, Refusal> {
        let Some((locator, id)) = self.locator.as_ref().zip(call.permit.target.name) else {
            return Ok(None);
        };
        let location = locator.locate(&grant.tenant, id, call.usage).await?;
        self.direct.iter().try_for_each(|direct| direct.check_range(&location))?;
        location.running(id)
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
