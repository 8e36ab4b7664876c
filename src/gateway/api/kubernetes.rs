//! Each tenant's own view of the Kubernetes API, under `/k8s`.
//!
//! The path that goes to the API server is built anew from the caller's namespace, so a caller stays in
//! its namespace whatever the impersonated user has been granted.

mod own;
pub mod path;
mod redact;
pub mod rewrite;

use std::{sync::Arc, time::Duration};

use futures_util::future::select_all;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode,
    header::{
        ACCEPT, CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH, LOCATION, RETRY_AFTER,
        USER_AGENT, WARNING,
    },
};
use http_body_util::BodyExt;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use sandgate_tenancy::access::Role;
use sandgate_webhook::{GATEWAY_USER, SUBJECT_EXTRA, TENANT_EXTRA};
use tokio::time::timeout;
use tracing::warn;

use self::{
    own::Own,
    path::{Endpoint, KubernetesTarget},
    redact::{Edit, Redacted},
};
use crate::{
    gateway::{
        authz::{self, Grant, caller::Caller},
        error::ApiError,
        limits::InFlight,
        state::GatewayState,
    },
    k8s::Sandboxes,
    net::{
        IncomingRequest, RequestBody,
        body::{self, Body, BodyError, Relay},
    },
    util::watched::Watched,
};

/// The API server's own limit.
const MAX_BODY_BYTES: usize = 3 << 20;

/// No other header crosses, in either direction.
const FROM_CALLER: [HeaderName; 4] = [ACCEPT, CONTENT_TYPE, IF_NONE_MATCH, USER_AGENT];
const TO_CALLER: [HeaderName; 5] = [CACHE_CONTROL, CONTENT_TYPE, ETAG, RETRY_AFTER, WARNING];

const NOT_IN_A_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub struct Kubernetes {
    pub client: kube::Client,
    pub state: Arc<Watched<GatewayState>>,
    pub sandboxes: Arc<Sandboxes>,
    pub client_timeout: Duration,
    pub request_timeout: Duration,
}

impl Kubernetes {
    /// The stream of a watch or a log holds `in_flight`, and ends when the caller loses its access.
    pub async fn serve(
        &self,
        target: &KubernetesTarget<'_>,
        caller: &Caller,
        grant: &Grant,
        request: IncomingRequest,
        in_flight: InFlight,
    ) -> Result<Response<Body>, ApiError> {
        let own = grant.owner.clone().map(|maker| Own {
            maker,
            namespace: grant.tenant.namespace.to_string(),
            sandboxes: self.sandboxes.clone(),
        });
        let mut query = request.uri().query().map(str::to_owned);
        if let Some(own) = &own {
            query = own
                .confine(&target.endpoint, query.as_deref(), &self.client, &in_flight.usage)
                .await?;
        }
        let revoked = self.revoked(target, caller, grant)?;
        let cut = async move {
            let _held = in_flight;
            revoked.await;
        };
        let (head, body) = request.into_parts();
        let mut headers = only(&head.headers, FROM_CALLER);
        let mut body = self.read(body).await?;
        if matches!(head.method, Method::POST | Method::PUT | Method::PATCH) {
            let (is_alias, creates) =
                (|name: &str| path::is_alias(name, caller), head.method == Method::POST);
            body = rewrite::body(&mut headers, &body, &grant.tenant, &is_alias, creates)?.into();
        }
        let edit = edit(&target.endpoint, grant.role, own);
        if edit.is_some() {
            let asked = query.unwrap_or_default();
            let parameters = form_urlencoded::parse(asked.as_bytes());
            if parameters.clone().any(|(_, value)| value.contains("podIP")) {
                return Err(ApiError::Role(Role::Edit));
            }
            headers.insert(ACCEPT, redact::json_only(headers.get(ACCEPT)));
            // Written anew, so that the API server reads it as we did.
            let mut ours = form_urlencoded::Serializer::new(String::new());
            query = Some(ours.append_pair("pretty", "false").extend_pairs(parameters).finish());
        }
        let path = target.at_api_server(query.as_deref(), caller, &grant.tenant);
        let (mut response, body) =
            self.send(head.method, &path, headers, body, grant).await?.into_parts();

        let moved = response
            .headers
            .get(LOCATION)
            .and_then(|to| to.to_str().ok())
            .filter(|to| to.starts_with("/openapi/"));
        let moved = moved.and_then(|to| HeaderValue::try_from(format!("/k8s{to}")).ok());
        response.headers = only(&response.headers, TO_CALLER);
        response.headers.extend(moved.map(|to| (LOCATION, to)));
        response.version = head.version;
        let body = match edit {
            Some(edit) if target.is_held_whole(head.uri.query()) => {
                let whole =
                    timeout(self.request_timeout, Redacted::new(body, edit).collect()).await;
                body::whole(match whole.map_err(|_| ApiError::ClusterFailed)? {
                    Ok(whole) => whole.to_bytes(),
                    Err(BodyError::TooLarge) => return Err(too_large_to_redact(grant)),
                    Err(_) => return Err(ApiError::ClusterFailed),
                })
            }
            Some(edit) => body::stream(Redacted::new(body, edit)),
            None => body::stream(body.map_err(|_| BodyError::Broken)),
        };
        Ok(Response::from_parts(response, body::stream(Relay::new(body).until(cut))))
    }

    /// A list of namespaces shows all of the caller's, so the loss of any ends it.
    fn revoked(
        &self,
        target: &KubernetesTarget,
        caller: &Caller,
        grant: &Grant,
    ) -> Result<impl Future + Send + use<>, ApiError> {
        let shown = caller.accesses.iter().filter(|access| {
            target.endpoint == Endpoint::Namespaces
                || access.tenant.namespace == grant.tenant.namespace
        });
        let grants = shown.map(|access| Grant::new(caller, access, Role::View));
        let revoked = |grant| Box::pin(authz::revoked(self.state.clone(), grant));
        Ok(select_all(grants.collect::<Result<Vec<_>, _>>()?.into_iter().map(revoked)))
    }

    pub(super) async fn read(&self, body: RequestBody) -> Result<Bytes, ApiError> {
        let read = body::read(body, MAX_BODY_BYTES, self.client_timeout).await;
        read.map_err(|error| ApiError::of_callers_body(error, MAX_BODY_BYTES))
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        headers: HeaderMap,
        body: Bytes,
        grant: &Grant,
    ) -> Result<Response<kube::client::Body>, ApiError> {
        let extra = |key: &str| format!("impersonate-extra-{}", key.replace('/', "%2f"));
        let mut request = Request::builder().method(method).uri(path);
        request.headers_mut().into_iter().for_each(|ours| ours.clone_from(&headers));
        let request = request
            .header("impersonate-user", GATEWAY_USER)
            .header(extra(TENANT_EXTRA), grant.tenant.name.as_str())
            .header(
                extra(SUBJECT_EXTRA),
                utf8_percent_encode(&grant.principal.subject, NOT_IN_A_HEADER).to_string(),
            )
            .body(body.into())
            .map_err(|_| ApiError::Malformed("The path or query is not valid."))?;
        let cause = match timeout(self.request_timeout, self.client.send(request)).await {
            // That would be about sandgate's credential, not the caller's.
            Ok(Ok(response)) if response.status() != StatusCode::UNAUTHORIZED => {
                return Ok(response);
            }
            Ok(Ok(_)) => "it does not accept sandgate's credential".to_owned(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer in time".to_owned(),
        };
        warn!(cause, "a request to the API server failed");
        Err(ApiError::ClusterFailed)
    }
}

/// What has to be done to each object of the response, if anything.
fn edit(endpoint: &Endpoint, role: Role, own: Option<Own>) -> Option<Edit> {
    let Endpoint::Objects { resource, log: false, .. } = endpoint else { return None };
    let events_of = own.filter(|_| *resource == "events");
    if role != Role::View && events_of.is_none() {
        return None;
    }
    Some(Box::new(move |json| {
        if role == Role::View {
            redact::redact(json);
        }
        events_of.as_ref().is_none_or(|own| own::keep_events(json, &|name| own.has_event(name)))
    }))
}

fn too_large_to_redact(grant: &Grant) -> ApiError {
    let message = match grant.owner {
        Some(_) => "This list is over 8 MiB before it is filtered. Narrow it with a selector.",
        None => {
            "For the role view, one page of a list can be 8 MiB. Ask for smaller ones, with `limit` \
             or with kubectl's --chunk-size."
        }
    };
    ApiError::Cluster(StatusCode::PAYLOAD_TOO_LARGE, "BODY_TOO_LARGE", message.into())
}

fn only<const N: usize>(headers: &HeaderMap, names: [HeaderName; N]) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(name));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}
