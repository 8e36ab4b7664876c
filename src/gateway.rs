//! The gateway: decides who is calling, and which namespace the call lands in.
//!
//! A request goes through [`route`], [`authenticate`], [`authorize`] and [`forward`], in that
//! order. The first three are pure, and forwarding needs the permit that only authorizing makes.

mod admit;
mod answer;
mod authenticate;
mod authorize;
mod client;
mod forward;
mod headers;
pub mod publish;
mod refusal;
mod route;
mod secret;
mod server;
mod snapshot;
mod tunnel;

use std::sync::Arc;

use http::{Method, Request, Response, StatusCode};
use sandgate_webhook::{Verdict, server_id};
use serde_json::json;
use tokio::sync::oneshot;

pub use self::secret::UpstreamSecret;
use self::{
    authenticate::authenticate,
    authorize::{Outcome, authorize},
    client::Client,
    forward::{Call, Forwarder},
    headers::{Envelope, REQUEST_ID},
    refusal::Refusal,
    route::Effect,
    server::Servers,
    snapshot::Snapshot,
};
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
    /// Whether callers reach us, or the proxy in front of us, over TLS.
    secure: bool,
}

impl Gateway {
    /// Starts the tasks that follow the directory and check the servers.
    pub fn start(config: config::Gateway, rulebook: Rulebook, audit: Audit, drain: Drain) -> Self {
        let upstream = config.upstream;
        let client = Arc::new(Client::new(upstream.tls));
        let servers = Servers::new(client.clone(), upstream.request_timeout);
        tokio::spawn(servers.clone().keep_checking(upstream.check_interval));
        let secret = upstream.publish.map(|publish| publish.secret);
        let snapshot =
            snapshot::follow(rulebook.directory.clone(), servers, upstream.shared, secret);
        let forwarder = Forwarder {
            rulebook,
            client,
            snapshot: snapshot.clone(),
            drain,
            max_body_bytes: config.max_body_bytes,
            client_timeout: config.patience.stall,
            request_timeout: upstream.request_timeout,
            long_timeout: upstream.long_timeout,
        };
        Self { snapshot, forwarder, audit, secure: config.tls.is_some() || config.behind_tls_proxy }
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
        if let Ok(target) = &target {
            record.operation = Some(target.route.operation);
            record.name = target.name.map(Into::into);
        }
        let caller = authenticate(request.headers(), &snapshot.directory);
        if let Ok(caller) = &caller {
            let tenant = &caller.credential.tenant;
            record.tenant = Some(tenant.name.clone());
            record.namespace = Some(tenant.namespace.as_str().into());
            record.subject = Some((*caller.credential.subject).into());
            record.auth = Some(Auth::ApiKey);
            *effect =
                target.as_ref().map_or(Effect::Read, |target| target.effect(request.headers()));
        }
        let host = headers::check(&request, envelope.peer)?;
        let outcome = authorize(target, caller, &snapshot)?;
        drop(snapshot);

        match outcome {
            Outcome::Forward(_) if *effect == Effect::Write && !self.audit.is_writable() => {
                Err(Refusal::AuditDown)
            }
            Outcome::Forward(permit) => {
                let call = Call { permit, envelope, host, query: uri.query() };
                self.forwarder.forward(call, request, record).await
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

        let mut effect = Effect::Read;
        let served = self.serve(request, &envelope, &mut entry, &mut effect).await;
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
        response.headers_mut().insert(REQUEST_ID, envelope.request_id);
        response
    }

    /// The caller gets the same 404 as for a sandbox that does not exist. The log knows better.
    fn note_foreign_sandbox(&self, record: &mut Record) -> Option<()> {
        let id = server_id(record.name.as_ref().filter(|_| record.status == Some(404))?.as_str())?;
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
