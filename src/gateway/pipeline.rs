//! The one path that every request takes, whichever API it is for.
//!
//! [`Gateway::process`] authenticates, routes, authorizes, limits and forwards. [`Gateway::respond`]
//! wraps it, and records whatever came of it.

use std::sync::Arc;

use http::{HeaderValue, Method, Response, StatusCode, Version, header::CONNECTION};
use jiff::Timestamp;
use sandgate_webhook::Verdict;
use tokio::sync::oneshot;
use tracing::{Instrument, field::Empty, info_span};

use super::{
    Gateway,
    api::tokens::NO_TOKENS,
    authz::{Authorized, authorize, caller::Caller, choose_namespace},
    context::RequestContext,
    error::ApiError,
    headers::{self, REQUEST_ID},
    limits::InFlight,
    preview::Preview,
    route::{
        Api, Effect,
        LifecycleOperation::{CreateSandbox, CreateSnapshot},
        Operation, Target,
    },
    upstream::Call,
};
use crate::{
    audit::{Record, Source},
    net::{
        Handler, IncomingRequest, Peer,
        body::{self, Body},
    },
};

impl Handler for Gateway {
    async fn handle(self: &Arc<Self>, request: IncomingRequest, peer: Arc<Peer>) -> Response<Body> {
        let span = info_span!("request", id = Empty, operation = Empty, tenant = Empty);
        if !is_create(&request) {
            return self.respond(request, peer).instrument(span).await;
        }
        // A create runs to its end even if the caller hangs up. Only the server's response tells
        // which sandbox or snapshot the caller made.
        let (gateway, (sender, receiver)) = (self.clone(), oneshot::channel());
        self.drain.spawn(async move {
            let _ = sender.send(gateway.respond(request, peer).instrument(span).await);
        });
        receiver.await.unwrap_or_else(|_| ApiError::ServerFailed.response(Api::OpenSandbox))
    }

    fn turned_away(&self, status: StatusCode, peer: &Peer) {
        let error = match status {
            StatusCode::REQUEST_TIMEOUT => ApiError::ClientTooSlow,
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE => ApiError::HeadTooLarge,
            _ => ApiError::Malformed("The request is not valid HTTP."),
        };
        let mut entry = self.audit.begin(Record::new(Source::Gateway, peer.remote.ip()));
        error.note(&mut entry);
        entry.status = Some(status.as_u16());
    }
}

fn is_create(request: &IncomingRequest) -> bool {
    request.method() == Method::POST
        && Target::resolve(request.method(), request.uri().path()).is_ok_and(|target| {
            matches!(target.operation(), Operation::Lifecycle(CreateSandbox | CreateSnapshot))
        })
}

impl Gateway {
    /// Processes a request, turns an error into a response, and records the outcome.
    async fn respond(&self, request: IncomingRequest, peer: Arc<Peer>) -> Response<Body> {
        let is_http1 = request.version() < Version::HTTP_2;
        let preview = self.previews.as_ref().and_then(|domain| Preview::of(&request, domain));
        let mut context = RequestContext::new(&request, preview, peer, self.secure, &self.audit);
        let outcome = self.process(request, &mut context).await;
        let mut response = outcome.unwrap_or_else(|error| context.refuse(&error));

        context.note_status(response.status(), self.sandboxes.as_deref());
        if let Err(error) = context.record().await {
            response = context.refuse(&error);
        }

        // An unauthenticated client does not get to keep its connection.
        if is_http1 && context.entry.subject.is_none() && context.entry.decision == Verdict::Deny {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if context.preview.is_none() {
            headers::keep_from_running(response.headers_mut());
        }
        response.headers_mut().insert(REQUEST_ID, context.meta.request_id.clone());
        response
    }

    /// The first three steps keep their errors for later, because a request that is refused must
    /// still count against a limit, and its record must say all that is known about it.
    async fn process(
        &self,
        request: IncomingRequest,
        context: &mut RequestContext<'_>,
    ) -> Result<Response<Body>, ApiError> {
        // One state for the whole decision.
        let (state, now) = (self.state.get(), Timestamp::now());
        if state.directory.partial {
            return Err(ApiError::Loading);
        }
        let (directory, peer) = (&state.directory, context.meta.peer.clone());

        // Authenticate: who is calling, and in which namespaces may they act?
        let (authenticator, fields) = (&self.authenticator, request.headers());
        let (uri, identity) = match &context.preview {
            None => {
                (request.uri().clone(), authenticator.identify(fields, &peer, directory, now).await)
            }
            Some(preview) => {
                let visitor =
                    authenticator.identify_visitor(preview, fields, &peer, directory, now).await;
                (preview.uri_at_gateway(visitor.as_ref().ok()), visitor)
            }
        };
        let caller = identity.map(|identity| Caller::new(identity, directory, now));
        let caller = caller.and_then(Caller::unless_ended);

        // Route: which operation is it?
        let target = match context.api {
            Api::Kubernetes if self.apis.kubernetes.is_none() => Err(ApiError::NotServed),
            _ => Target::resolve(request.method(), uri.path()),
        };

        // Authorize: in which of those namespaces, and does the caller's role there allow it?
        let access = choose_namespace(context.api, &caller, &target, request.headers());
        let authorized =
            authorize(context.api, &caller, &target, &access, request.headers(), &state);
        context.describe(&request, &caller, &target, &access, &state.directory);

        // Limit: the tenant's rate and requests in flight, or else those of the client's address.
        let in_flight = self.limiter.admit(&request, &peer, &caller, &target, &access, &state)?;

        // Now that the request is counted, it can be refused.
        let host = headers::check(&request, peer.local)?;
        let authorized = authorized?;
        if context.effect == Effect::Write && !self.audit.is_writable() {
            return Err(ApiError::AuditDown);
        }
        // A stream may last for days, and must not keep an old directory in memory.
        drop(state);

        // The first use of an invitation accepts it. If that cannot be noted, the next call tries again.
        if let (Ok(caller), Ok(target), Ok(access)) = (&caller, &target, access)
            && let Some(acceptance) = caller.accepts(access).filter(|_| target.is_namespaced())
            && let Some(management) = &self.apis.management
        {
            let _ = management.accept(acceptance).await;
        }

        self.forward(authorized, request, &uri, host, in_flight, context).await
    }

    /// Hands the request to its API. Each needs the permit or the grant that [`authorize`] made.
    async fn forward(
        &self,
        authorized: Authorized<'_>,
        mut request: IncomingRequest,
        uri: &http::Uri,
        host: HeaderValue,
        in_flight: InFlight,
        context: &mut RequestContext<'_>,
    ) -> Result<Response<Body>, ApiError> {
        let (apis, usage) = (&self.apis, in_flight.usage.clone());
        let RequestContext { meta, entry, preview, .. } = context;
        let kubernetes = |absent| apis.kubernetes.as_ref().ok_or(absent);
        let management = || apis.management.as_ref().ok_or(ApiError::UnknownRoute);
        match authorized {
            Authorized::Lifecycle(permit) => {
                let call = Call::new(permit, &usage, meta, host, uri, &mut request);
                apis.lifecycle.serve(call, request, in_flight, entry).await
            }
            Authorized::Proxy(permit, grant) => {
                let call = Call::new(permit, &usage, meta, host, uri, &mut request);
                let call = Call { preview: preview.as_ref(), ..call };
                apis.proxy.serve(call, &grant, request, in_flight, entry).await
            }
            Authorized::Tokens(operation, id, grant) => {
                let api = apis.tokens.as_ref().ok_or(NO_TOKENS)?;
                entry.decision = Verdict::Allow;
                api.serve((operation, id), &grant, (request, &host), &usage, entry).await
            }
            Authorized::Kubernetes(target, caller, grant) => {
                let api = kubernetes(ApiError::NotServed)?;
                entry.decision = Verdict::Allow;
                api.serve(target, caller, &grant, request, in_flight).await
            }
            Authorized::Pool(operation, name, grant) => {
                let api = kubernetes(ApiError::SharedPools)?;
                entry.decision = Verdict::Allow;
                api.pools(operation, name, &grant, request).await
            }
            Authorized::Management(operation, name, grant) => {
                let api = management()?;
                entry.decision = Verdict::Allow;
                api.serve(operation, name, &grant, request, entry).await
            }
            Authorized::SetDefaultTenant(acceptance) => {
                let api = management()?;
                entry.decision = Verdict::Allow;
                api.accept(acceptance).await.map(|()| body::no_content())
            }
            Authorized::Respond(json) => {
                entry.decision = Verdict::Allow;
                Ok(body::json(StatusCode::OK, &json))
            }
        }
    }
}
