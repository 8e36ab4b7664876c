//! What follows one request through the pipeline: its id, its peer and its audit record.

use std::sync::Arc;

use http::{Response, StatusCode};
use sandgate_tenancy::{Directory, KeyDigest, NamespaceAccess};
use sandgate_webhook::{Verdict, server_id};
use tracing::Span;

use super::{
    authn::sandbox_token,
    authz::caller::Caller,
    error::ApiError,
    headers::{self, RequestMeta},
    preview::Preview,
    route::{Api, Effect, Target},
};
use crate::{
    audit::{Audit, Entry, Record, Source},
    k8s::Sandboxes,
    net::{IncomingRequest, Peer, body::Body},
};

pub struct RequestContext<'a> {
    pub api: Api,
    /// Present if the request is for a name under the preview domain.
    pub preview: Option<Preview>,
    pub meta: RequestMeta,
    pub entry: Entry<'a>,
    /// A read until an authenticated caller is known to ask for more.
    pub effect: Effect,
}

impl<'a> RequestContext<'a> {
    pub fn new(
        request: &IncomingRequest,
        preview: Option<Preview>,
        peer: Arc<Peer>,
        secure: bool,
        audit: &'a Audit,
    ) -> Self {
        let mut entry = audit.begin(Record::new(Source::Gateway, peer.remote.ip()));
        // The caller's own id is recorded only once it is known not to be a key.
        let request_id = headers::request_id(request.headers()).unwrap_or_else(|| {
            let id = headers::random_id();
            entry.request_id = id.to_str().ok().map(Into::into);
            id
        });
        let api = if preview.is_some() { Api::OpenSandbox } else { Api::of(request.uri().path()) };
        Self {
            api,
            preview,
            meta: RequestMeta { peer, secure, request_id },
            entry,
            effect: Effect::Read,
        }
    }

    /// Waits until the entry is written, unless it is a read's, which is queued when this is dropped.
    /// A write that was allowed, and cannot be recorded, must not look like a success.
    pub async fn record(&mut self) -> Result<(), ApiError> {
        let is_lost = self.effect != Effect::Read && self.entry.commit().await.is_err();
        let must_be_kept = self.effect == Effect::Write && self.entry.decision != Verdict::Deny;
        if is_lost && must_be_kept { Err(ApiError::Unrecorded) } else { Ok(()) }
    }

    /// Notes who asks for what, in the record and in the tracing span.
    pub fn describe(
        &mut self,
        request: &IncomingRequest,
        caller: &Result<Caller, ApiError>,
        target: &Result<Target, ApiError>,
        access: &Result<&NamespaceAccess, ApiError>,
        directory: &Directory,
    ) {
        // Swapped arguments put a key where an id belongs, and the id where the key does.
        let loggable = |text: Option<&str>| {
            let is_key = |text: &str| {
                text.starts_with(sandbox_token::PREFIX)
                    || directory.credential(&KeyDigest::of(text.as_bytes())).is_some()
            };
            text.filter(|text| caller.is_ok() && !is_key(text)).map(Into::into)
        };
        let record = &mut *self.entry;
        record.policy = Some(directory.digest);
        if record.request_id.is_none() {
            record.request_id = loggable(self.meta.request_id.to_str().ok());
        }
        if let Ok(target) = target {
            record.operation = Some(target.audit_name());
            record.kind = target.kubernetes_resource().map(Into::into);
            record.name = loggable(target.name());
        }
        if let Ok(caller) = caller {
            record.subject = Some(caller.identity.principal.subject.as_str().into());
            record.auth = Some(caller.identity.auth);
            record.token_id = caller.identity.confinement.as_ref().map(|token| token.token_id);
            let access = access.as_ref().ok();
            record.tenant =
                access.map(|access| &access.tenant.name).or(caller.only_tenant()).cloned();
            record.namespace = access.map(|access| access.tenant.namespace.as_str().into());
            if let Ok(target) = target {
                self.effect = target.effect(request.headers());
                record.write = self.effect != Effect::Read;
                let foreign = target.namespace(caller).filter(|_| access.is_none());
                record.target_namespace = loggable(foreign);
            }
        }
        Span::current()
            .record("id", record.request_id.as_deref())
            .record("operation", record.operation)
            .record("tenant", record.tenant.as_ref().map(|tenant| tenant.as_str()));
    }

    /// Records the error, and returns it in the shape of the API that was called.
    pub fn refuse(&mut self, error: &ApiError) -> Response<Body> {
        // A flood over the limit must not make the log write each record by itself.
        if matches!(error, ApiError::Limited(_)) {
            self.effect = Effect::Read;
        }
        error.note(&mut self.entry);
        error.response(self.api)
    }

    /// For another tenant's sandbox, the caller gets the 404 of one that does not exist. The record
    /// says what really happened.
    pub fn note_status(&mut self, status: StatusCode, sandboxes: Option<&Sandboxes>) {
        let record = &mut *self.entry;
        record.status = Some(status.as_u16());
        if status.as_u16() >= 400
            && record.rules.is_empty()
            && let Some(id) = record.name.as_deref().and_then(server_id)
            && let Some((sandboxes, namespace)) = sandboxes.zip(record.namespace.as_deref())
            && let Some(foreign) = sandboxes.only_outside(id, namespace)
        {
            record.target_namespace = Some((*foreign).into());
            record.decision = Verdict::Deny;
            record.rules.push("foreign-sandbox");
        }
    }
}
