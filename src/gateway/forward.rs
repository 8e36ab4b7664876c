//! Sends an authorized request to its server and relays the answer.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, Response, StatusCode, Version,
    header::{ACCEPT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING},
    request::Parts,
};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use sandgate_webhook::{Rule, Verdict};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    admit, answer,
    authorize::Permit,
    client::{Client, Connection},
    headers::{self, Envelope},
    refusal::Refusal,
    route::Class,
    server::Server,
    snapshot::{self, Snapshot},
    tunnel,
};
use crate::{
    audit::Record,
    live::Live,
    net::{
        Drain, RequestBody,
        body::{self, Body, BodyError, Relay},
    },
    rulebook::Rulebook,
};

pub struct Forwarder {
    pub rulebook: Rulebook,
    pub client: Arc<Client>,
    pub snapshot: Arc<Live<Snapshot>>,
    pub drain: Drain,
    pub max_body_bytes: usize,
    pub client_timeout: Duration,
    pub request_timeout: Duration,
    pub long_timeout: Duration,
}

pub struct Call<'a> {
    pub permit: Permit<'a>,
    pub envelope: &'a Envelope,
    /// The gateway's address as the caller wrote it.
    pub host: String,
    pub query: Option<&'a str>,
}

impl Forwarder {
    pub async fn forward(
        &self,
        call: Call<'_>,
        request: Request<RequestBody>,
        record: &mut Record,
    ) -> Result<Response<Body>, Refusal> {
        let Permit { target, server, grant, .. } = &call.permit;
        let key = match grant {
            Some(grant) => grant.server_key(target.route.class, server.key_use().await?)?,
            None => None,
        };
        match grant {
            Some(grant) if target.route.class == Class::Proxy => {
                let revoked =
                    || snapshot::revoked(self.snapshot.clone(), grant.digest, grant.tenant.clone());
                record.decision = Verdict::Allow;
                tokio::select! {
                    biased;
                    answer = self.to_sandbox(&call, request, key, &revoked) => answer,
                    () = revoked() => Err(Refusal::InvalidKey),
                }
            }
            _ => {
                // Read whole before anything is sent, so that the server never waits on a caller.
                let (head, body) = request.into_parts();
                let body = body::read(body, self.max_body_bytes, self.client_timeout).await;
                let body = body.map_err(|error| self.callers_fault(error))?;
                let warned = match grant {
                    Some(grant) if target.route.creates_sandbox() => {
                        admit::claims(&body, &grant.tenant, &self.rulebook)?
                    }
                    _ => false,
                };
                record.decision = if warned { Verdict::Warn } else { Verdict::Allow };
                record.rules.extend(warned.then_some(Rule::Storage.id()));
                self.to_api(&call, head, body, key, record).await
            }
        }
    }

    async fn to_api(
        &self,
        call: &Call<'_>,
        head: Parts,
        body: Bytes,
        key: Option<HeaderValue>,
        record: &mut Record,
    ) -> Result<Response<Body>, Refusal> {
        let mut head = call.head_for_server(head, key)?;
        // Some answers are read on their way back.
        head.headers.remove(ACCEPT_ENCODING);
        let long = call.permit.target.route.class == Class::Long;
        let limit = if long { self.long_timeout } else { self.request_timeout };
        let response = self.send_whole(&call.permit.server, head, body.clone(), limit).await?;
        let stream = |relay: Relay| relay.stall_limit(self.request_timeout);
        let inspect = |answer: &[u8]| {
            if call.permit.target.route.creates_sandbox() {
                record.name = admit::sandbox_id(answer).map(|id| id.as_str().into());
            }
            let Ok(error) = serde_json::from_slice(answer) else { return Ok(()) };
            let tenant = call.permit.grant.as_ref().map(|grant| &grant.tenant);
            let pool = || admit::refused_pool(&error, &body, tenant?, &self.rulebook);
            admit::quoted_denial(&error).or_else(pool).map_or(Ok(()), Err)
        };
        answer::relay(call, response, self.request_timeout, stream, inspect).await
    }

    async fn to_sandbox<F: Future<Output = ()> + Send + 'static>(
        &self,
        call: &Call<'_>,
        mut request: Request<RequestBody>,
        key: Option<HeaderValue>,
        revoked: &impl Fn() -> F,
    ) -> Result<Response<Body>, Refusal> {
        let server = &call.permit.server;
        let websocket = request.method() == Method::GET
            && request.version() == Version::HTTP_11
            && request.body().is_end_stream()
            && headers::asks_for_websocket(request.headers());
        let caller = websocket.then(|| hyper::upgrade::on(&mut request));
        // The server completes the handshake even for a key that it does not know, and then hangs up.
        if let Some(key) = key.as_ref().filter(|_| websocket)
            && !server.accepts(key.clone()).await?
        {
            return Err(Refusal::TenantNotReady);
        }

        let (head, body) = request.into_parts();
        let mut head = call.head_for_server(head, key)?;
        if websocket {
            headers::add_websocket(&mut head.headers);
        }
        let response = if body.is_end_stream() {
            self.send_whole(server, head, Bytes::new(), self.long_timeout).await?
        } else {
            self.upload(server, head, Relay::new(body).until(revoked())).await?
        };
        match caller {
            Some(caller) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
                Ok(tunnel::open(caller, response, revoked(), &self.drain))
            }
            _ => {
                let stream = |relay: Relay| relay.until(revoked());
                answer::relay(call, response, self.long_timeout, stream, |_| Ok(())).await
            }
        }
    }

    /// A GET may meet a pooled connection just as the server closes it, and is then sent once more.
    /// No other method is: the server may have acted on it.
    async fn send_whole(
        &self,
        server: &Server,
        mut head: Parts,
        body: Bytes,
        limit: Duration,
    ) -> Result<Response<Incoming>, Refusal> {
        let repeatable = (head.method == Method::GET).then(|| head.clone());
        if repeatable.is_none() {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        let send = |head, connection| {
            self.client.send(Request::from_parts(head, body::whole(body.clone())), connection)
        };
        let exchange = async {
            match (send(head, Connection::Pooled).await, repeatable) {
                (Err(failure), Some(head)) if failure.refusal == Refusal::ServerFailed => {
                    send(head, Connection::Fresh).await
                }
                (outcome, _) => outcome,
            }
        };
        let outcome = timeout(limit, exchange).await.map_err(|_| Refusal::ServerTooSlow)?;
        outcome.map_err(|failure| server.failed(failure))
    }

    /// Streams the body. The server's time starts anew with each piece, so any size fits.
    async fn upload(
        &self,
        server: &Server,
        mut head: Parts,
        body: Relay<RequestBody>,
    ) -> Result<Response<Incoming>, Refusal> {
        // Framing comes from what hyper parsed, never from the caller's headers.
        match body.size_hint().exact() {
            Some(length) => head.headers.insert(CONTENT_LENGTH, length.into()),
            None => head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        };
        let (moved, mut progress) = watch::channel(None);
        let failed = moved.clone();
        let body = body
            .stall_limit(self.client_timeout)
            .inspect_frame(move |_| moved.send_modify(|_| {}))
            .inspect_err(move |error| failed.send_modify(|fault| *fault = Some(*error)));

        let request = Request::from_parts(head, body::stream(body));
        let mut exchange = std::pin::pin!(self.client.send(request, Connection::Pooled));
        let outcome = loop {
            tokio::select! {
                outcome = &mut exchange => break outcome,
                Ok(()) = progress.changed() => {}
                () = sleep(self.long_timeout) => return Err(Refusal::ServerTooSlow),
            }
        };
        outcome.map_err(|failure| match *progress.borrow() {
            Some(error) => self.callers_fault(error),
            None => server.failed(failure),
        })
    }

    fn callers_fault(&self, error: BodyError) -> Refusal {
        match error {
            BodyError::TooLarge => Refusal::BodyTooLarge(self.max_body_bytes),
            BodyError::TooSlow => Refusal::ClientTooSlow,
            BodyError::Broken => {
                Refusal::Malformed("The request body was cut off or badly framed.")
            }
        }
    }
}

impl Call<'_> {
    fn head_for_server(&self, caller: Parts, key: Option<HeaderValue>) -> Result<Parts, Refusal> {
        let mut path = self.permit.target.path_at_server();
        path.extend(self.query.into_iter().flat_map(|query| ["?", query]));
        let (mut head, ()) = Request::new(()).into_parts();
        head.method = caller.method;
        head.uri = self.permit.server.uri(&path)?;
        head.headers = headers::for_server(caller.headers, self.envelope, &self.host, key);
        Ok(head)
    }
}
