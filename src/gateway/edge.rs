//! Around every request: its audit record, and the shape of its refusal.

use std::sync::Arc;

use http::{HeaderValue, Method, Response, StatusCode, Version, header::CONNECTION};
use sandgate_webhook::{Verdict, server_id};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::{
    Gateway,
    headers::{self, Envelope, REQUEST_ID},
    kubernetes,
    refusal::Refusal,
    route::Effect,
};
use crate::{
    audit::{Record, Source},
    net::{Asked, Handler, Peer, body::Body},
};

impl Gateway {
    async fn answer(&self, request: Asked, peer: Arc<Peer>) -> Response<Body> {
        let mut entry = self.audit.begin(Record::new(Source::Gateway, peer.remote.ip()));
        // The caller's own id is recorded only once it is known not to be a key.
        let request_id = headers::request_id(request.headers()).unwrap_or_else(|| {
            let id = headers::uuid(Uuid::new_v4());
            entry.request_id = id.to_str().ok().map(Into::into);
            id
        });
        let envelope = Envelope { peer, secure: self.secure, request_id };

        let (mut effect, http1) = (Effect::Read, request.version() < Version::HTTP_2);
        let kubernetes = kubernetes::path::is_ours(request.uri().path());
        let refuse = |refusal: &Refusal, record: &mut Record| {
            refusal.note(record);
            refusal.response(kubernetes)
        };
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
        let id = server_id(record.name.as_deref().filter(|_| record.status >= Some(400))?)?;
        record.rules.is_empty().then_some(())?;
        let sandboxes = self.forwarder.rulebook.sandboxes.as_ref()?;
        let target = sandboxes.only_outside(id, record.namespace.as_deref()?)?;
        record.target_namespace = Some((*target).into());
        record.decision = Verdict::Deny;
        record.rules.push("foreign-sandbox");
        Some(())
    }
}

impl Handler for Gateway {
    async fn handle(self: &Arc<Self>, request: Asked, peer: Arc<Peer>) -> Response<Body> {
        if request.method() != Method::POST || !request.uri().path().ends_with("/sandboxes") {
            return self.answer(request, peer).await;
        }
        // A create runs to its end even if the caller hangs up. Only the server's answer tells
        // which sandbox the caller made.
        let (gateway, (done, answered)) = (self.clone(), oneshot::channel());
        self.forwarder.drain.spawn(async move {
            let _ = done.send(gateway.answer(request, peer).await);
        });
        answered.await.unwrap_or_else(|_| Refusal::ServerFailed.response(false))
    }

    fn turned_away(&self, status: StatusCode, peer: &Peer) {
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
