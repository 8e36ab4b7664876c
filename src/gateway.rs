//! The gateway: decides who is calling, and which namespace the call lands in.
//!
//! A request goes through [`route`], [`authenticate`], [`authorize`] and [`forward`], in that
//! order. The first three are pure, and forwarding needs the permit that only authorizing makes.

mod admit;
mod answer;
mod authenticate;
mod authorize;
mod client;
mod exchange;
mod forward;
mod headers;
pub mod publish;
mod rate;
mod refusal;
mod replica;
mod route;
mod secret;
mod server;
mod share;
mod snapshot;
mod tunnel;

use std::sync::Arc;

use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header::CONNECTION};
use sandgate_tenancy::KeyDigest;
use sandgate_webhook::{Verdict, server_id};
use serde_json::json;
use tokio::sync::oneshot;

use self::{
    authenticate::authenticate,
    authorize::{Outcome, authorize},
    forward::{Call, Forwarder},
    headers::{Envelope, REQUEST_ID},
    refusal::Refusal,
    route::{Class, Effect},
    server::Servers,
    share::Strangers,
    snapshot::Snapshot,
};
pub use self::{refusal::RULES, secret::UpstreamSecret, share::PerLane};
use crate::{
    audit::{Audit, Auth, Record, Source},
    config,
    live::Live,
    net::{
        Drain, Handler, Peer, RequestBody,
        body::{self, Body},
    },
    rulebook::Rulebook,
};

pub struct Gateway {
    snapshot: Arc<Live<Snapshot>>,
    forwarder: Forwarder,
    audit: Audit,
    strangers: Strangers,
    /// Whether callers reach us, or the proxy in front of us, over TLS.
    secure: bool,
}

impl Gateway {
    /// Starts the tasks that follow the directory and check the servers.
    pub fn start(
        config: config::Gateway,
        secret: Option<UpstreamSecret>,
        rulebook: Rulebook,
        audit: Audit,
        drain: Drain,
    ) -> Self {
        let upstream = config.upstream;
        let (tls, timeout, capacity) = (upstream.tls, upstream.request_timeout, upstream.capacity);
        let servers = Servers::new(server::Settings { tls, timeout, capacity });
        tokio::spawn(servers.clone().keep_checking(upstream.check_interval));
        let snapshot =
            snapshot::follow(rulebook.directory.clone(), servers, upstream.shared, secret);
        let forwarder = Forwarder {
            rulebook,
            snapshot: snapshot.clone(),
            drain,
            max_body_bytes: config.max_body_bytes,
            client_timeout: config.patience.stall,
            request_timeout: upstream.request_timeout,
            long_timeout: upstream.long_timeout,
        };
        Self {
            snapshot,
            forwarder,
            audit,
            strangers: Strangers::default(),
            secure: config.tls.is_some() || config.behind_tls_proxy,
        }
    }

    async fn serve(
        &self,
        request: Request<RequestBody>,
        envelope: &Envelope,
        record: &mut Record,
        effect: &mut Effect,
    ) -> Result<Response<Body>, Refusal> {
        // One snapshot for the whole decision, taken anew for each request on a connection.
        let snapshot = self.snapshot.get();
        let uri = request.uri().clone();
        record.policy = Some(snapshot.directory.digest);

        let target = route::resolve(request.method(), uri.path());
        let caller = authenticate(request.headers(), &snapshot.directory);
        // Swapped arguments put a key where an id belongs, and the id where the key does.
        let harmless = |text: &&str| {
            caller.is_ok()
                && snapshot.directory.credential(&KeyDigest::of(text.as_bytes())).is_none()
        };
        if let Ok(target) = &target {
            record.operation = Some(target.route.operation);
            record.name = target.name.filter(harmless).map(Into::into);
        }
        if request.headers().get(REQUEST_ID) == Some(&envelope.request_id) {
            record.request_id = envelope.request_id.to_str().ok().filter(harmless).map(Into::into);
        }
        if let Ok(caller) = &caller {
            let tenant = &caller.credential.tenant;
            record.tenant = Some(tenant.name.clone());
            record.namespace = Some(tenant.namespace.as_str().into());
            record.subject = Some((*caller.credential.subject).into());
            record.auth = Some(Auth::ApiKey);
            *effect =
                target.as_ref().map_or(Effect::Read, |target| target.effect(request.headers()));
        }
        let tenant = caller.as_ref().ok().map(|caller| &caller.credential.tenant);
        let (usage, limits) = match tenant.and_then(|it| Some((snapshot.usage(it)?, &*it.limits))) {
            Some(own) => own,
            None => {
                let public = target.as_ref().is_ok_and(|it| it.route.class == Class::Public);
                self.strangers.admit(envelope.peer.remote.ip(), public)?;
                (&self.strangers.usage, &self.strangers.limits)
            }
        };
        let (in_flight, usage) = (usage.admit(limits)?, usage.clone());
        let host = headers::check(&request, &envelope.peer)?;
        let outcome = authorize(target, caller, &snapshot)?;
        drop(snapshot);

        match outcome {
            Outcome::Forward(_) if *effect == Effect::Write && !self.audit.is_writable() => {
                Err(Refusal::AuditDown)
            }
            Outcome::Forward(permit) => {
                // If sandgate dies while the server waits for the pod, this says who asked.
                if permit.target.route.creates_sandbox() {
                    let mut intent = record.clone();
                    (intent.operation, intent.decision) =
                        (Some("sandbox.creating"), Verdict::Allow);
                    self.audit.begin(intent).commit().await.map_err(|_| Refusal::AuditDown)?;
                }
                let call = Call { permit, usage: &usage, envelope, host, query: uri.query() };
                self.forwarder.forward(call, request, in_flight, record).await
            }
            Outcome::Healthy => {
                record.decision = Verdict::Allow;
                Ok(body::json(StatusCode::OK, &json!({ "status": "healthy" })))
            }
        }
    }

    async fn answer(&self, request: Request<RequestBody>, peer: Peer) -> Response<Body> {
        let request_id = headers::request_id(request.headers());
        let mut entry = self.audit.begin(Record::new(Source::Gateway, peer.remote.ip()));
        entry.request_id = request_id.to_str().ok().map(Into::into);
        let envelope = Envelope { peer, secure: self.secure, request_id };

        let (mut effect, http1) = (Effect::Read, request.version() < Version::HTTP_2);
        let served = self.serve(request, &envelope, &mut entry, &mut effect).await;
        if let Err(Refusal::Limited(_)) = served {
            effect = Effect::Read;
        }
        let mut response = served.unwrap_or_else(|refusal| refuse(&refusal, &mut entry));
        entry.status = Some(response.status().as_u16());
        self.note_foreign_sandbox(&mut entry);
        if effect != Effect::Read
            && entry.commit().await.is_err()
            && effect == Effect::Write
            && entry.decision != Verdict::Deny
        {
            response = refuse(&Refusal::Unrecorded, &mut entry);
        }
        // A stranger does not get to keep a connection.
        if entry.subject.is_none() && entry.decision == Verdict::Deny && http1 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response.headers_mut().insert(REQUEST_ID, envelope.request_id);
        response
    }

    /// The caller gets the same 404 as for a sandbox that does not exist. The log knows better.
    fn note_foreign_sandbox(&self, record: &mut Record) -> Option<()> {
        let id = server_id(record.name.as_ref().filter(|_| record.status >= Some(400))?.as_str())?;
        let sandboxes = self.forwarder.rulebook.sandboxes.as_ref()?;
        let target = sandboxes.only_outside(id, record.namespace.as_ref()?.as_str())?;
        record.target_namespace = Some((*target).into());
        record.decision = Verdict::Deny;
        record.rules.push("foreign-sandbox");
        Some(())
    }
}

fn refuse(refusal: &Refusal, record: &mut Record) -> Response<Body> {
    refusal.note(record);
    refusal.response()
}

impl Handler for Gateway {
    async fn handle(self: &Arc<Self>, request: Request<RequestBody>, peer: Peer) -> Response<Body> {
        if request.method() != Method::POST || !request.uri().path().ends_with("/sandboxes") {
            return self.answer(request, peer).await;
        }
        // A create runs to its end even if the caller hangs up. Only the server's answer tells
        // which sandbox the caller made.
        let (gateway, (done, answered)) = (self.clone(), oneshot::channel());
        self.forwarder.drain.spawn(async move {
            let _ = done.send(gateway.answer(request, peer).await);
        });
        answered.await.unwrap_or_else(|_| Refusal::ServerFailed.response())
    }

    fn turned_away(&self, status: StatusCode, peer: Peer) {
        let refusal = match status {
            StatusCode::REQUEST_TIMEOUT => Refusal::ClientTooSlow,
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => Refusal::HeadTooLarge,
            _ => Refusal::Malformed("The request is not valid HTTP."),
        };
        let mut entry = self.audit.begin(Record::new(Source::Gateway, peer.remote.ip()));
        refusal.note(&mut entry);
        entry.status = Some(status.as_u16());
    }
}
