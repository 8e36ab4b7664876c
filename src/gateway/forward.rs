//! Sends an authorized request to its server and relays the answer.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    Method, Request, Response, StatusCode, Version, header::ACCEPT_ENCODING, request::Parts,
};
use hyper::body::Body as _;
use sandgate_webhook::{Rule, Verdict};

use super::{
    admit, answer,
    authorize::{Grant, Permit},
    client,
    exchange::{Exchange, Payload},
    headers::{self, Envelope},
    refusal::Refusal,
    route::Class,
    share::{InFlight, Lane, Usage},
    snapshot::{self, Snapshot},
    tunnel,
};
use crate::{
    audit::Record,
    live::Live,
    net::{
        Drain, RequestBody,
        body::{self, Body, Relay},
    },
    rulebook::Rulebook,
};

pub struct Forwarder {
    pub rulebook: Rulebook,
    pub snapshot: Arc<Live<Snapshot>>,
    pub drain: Drain,
    pub max_body_bytes: usize,
    pub client_timeout: Duration,
    pub request_timeout: Duration,
    pub long_timeout: Duration,
}

pub struct Call<'a> {
    pub permit: Permit<'a>,
    pub usage: &'a Usage,
    pub envelope: &'a Envelope,
    /// The gateway's address as the caller wrote it.
    pub host: String,
    pub query: Option<&'a str>,
}

impl Forwarder {
    /// `in_flight` is held until the answer has been streamed, or the WebSocket has closed.
    pub async fn forward(
        &self,
        call: Call<'_>,
        request: Request<RequestBody>,
        in_flight: InFlight,
        record: &mut Record,
    ) -> Result<Response<Body>, Refusal> {
        match &call.permit.grant {
            Some(grant) if call.permit.target.route.class == Class::Proxy => {
                record.decision = Verdict::Allow;
                tokio::select! {
                    biased;
                    answer = self.to_sandbox(&call, grant, request, in_flight) => answer,
                    () = self.revoked(grant) => Err(Refusal::InvalidKey),
                }
            }
            _ => self.to_api(&call, request, in_flight, record).await,
        }
    }

    async fn to_api(
        &self,
        call: &Call<'_>,
        request: Request<RequestBody>,
        in_flight: InFlight,
        record: &mut Record,
    ) -> Result<Response<Body>, Refusal> {
        let route = call.permit.target.route;
        let tenant = call.permit.grant.as_ref().map(|grant| &grant.tenant);
        // Read whole before anything is sent, so that the server never waits on a caller.
        let (mut head, body) = request.into_parts();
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

        // Some answers are read on their way back.
        head.headers.remove(ACCEPT_ENCODING);
        let limit =
            if route.class == Class::Long { self.long_timeout } else { self.request_timeout };
        let exchange = call.exchange(head, Payload::Whole(body.clone()), false, limit)?;
        let (response, places) = exchange.run().await?;

        let stream = |relay: Relay| relay.stall_limit(self.request_timeout);
        let inspect = |answer: &[u8]| {
            if route.creates_sandbox() {
                record.name = admit::sandbox_id(answer).map(|id| id.as_str().into());
            }
            let Ok(error) = serde_json::from_slice(answer) else { return Ok(()) };
            let pool = || admit::refused_pool(&error, &body, tenant?, &self.rulebook);
            admit::quoted_denial(&error).or_else(pool).map_or(Ok(()), Err)
        };
        let response = answer::relay(call, response, self.request_timeout, stream, inspect).await?;
        Ok(response.map(|body| body::holding(body, (in_flight, places))))
    }

    async fn to_sandbox(
        &self,
        call: &Call<'_>,
        grant: &Grant,
        mut request: Request<RequestBody>,
        in_flight: InFlight,
    ) -> Result<Response<Body>, Refusal> {
        let websocket = request.method() == Method::GET
            && request.version() == Version::HTTP_11
            && request.body().is_end_stream()
            && headers::asks_for_websocket(request.headers());
        let caller = websocket.then(|| hyper::upgrade::on(&mut request));
        let (head, body) = request.into_parts();
        let payload = if body.is_end_stream() {
            Payload::Whole(Bytes::new())
        } else {
            Payload::upload(
                Relay::new(body).until(self.revoked(grant)).stall_limit(self.client_timeout),
            )
        };
        let (response, places) =
            call.exchange(head, payload, websocket, self.long_timeout)?.run().await?;

        let revoked = self.revoked(grant);
        let cut = async move {
            let _held = (in_flight, places);
            revoked.await;
        };
        match caller {
            Some(caller) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
                Ok(tunnel::open(caller, response, cut, &self.drain))
            }
            _ => {
                answer::relay(call, response, self.long_timeout, |it| it.until(cut), |_| Ok(()))
                    .await
            }
        }
    }

    fn revoked(&self, grant: &Grant) -> impl Future<Output = ()> + Send + use<> {
        snapshot::revoked(self.snapshot.clone(), grant.clone())
    }
}

impl Call<'_> {
    fn exchange(
        &self,
        caller: Parts,
        payload: Payload,
        websocket: bool,
        limit: Duration,
    ) -> Result<Exchange<'_>, Refusal> {
        let Self { permit, usage, .. } = self;
        let mut path = permit.target.path_at_server();
        path.extend(self.query.into_iter().flat_map(|query| ["?", query]));
        let (mut head, ()) = Request::new(()).into_parts();
        head.method = caller.method;
        head.uri = client::uri(&permit.server.origin, &path)?;
        head.headers = headers::for_server(caller.headers, self.envelope, &self.host);
        if websocket {
            headers::add_websocket(&mut head.headers);
        }
        Ok(Exchange {
            permit,
            usage,
            lane: Lane::of(permit.target.route, websocket),
            head,
            payload,
            limit,
        })
    }
}
