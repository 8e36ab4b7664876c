//! Each tenant's own view of the Kubernetes API, under `/k8s`.
//!
//! The path that goes to the API server is built anew from the caller's seat, so a caller stays in
//! its namespace whatever the impersonated user has been granted.

pub mod path;
mod pools;
mod redact;
mod rewrite;

use std::time::Duration;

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

use self::path::{Target, What};
use super::{authorize::Grant, caller::Caller, refusal::Refusal};
use crate::net::{
    Asked, RequestBody,
    body::{self, Body, BodyError, Relay},
};

/// The API server's own limit.
const MAX_BODY_BYTES: usize = 3 << 20;

/// No other header crosses, in either direction.
const FROM_CALLER: [HeaderName; 4] = [ACCEPT, CONTENT_TYPE, IF_NONE_MATCH, USER_AGENT];
const TO_CALLER: [HeaderName; 5] = [CACHE_CONTROL, CONTENT_TYPE, ETAG, RETRY_AFTER, WARNING];

const NOT_IN_A_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

pub struct Kubernetes {
    pub client: kube::Client,
    pub client_timeout: Duration,
    pub request_timeout: Duration,
}

impl Kubernetes {
    /// The stream of a watch or a log ends when `cut` does.
    pub async fn serve(
        &self,
        target: &Target<'_>,
        caller: &Caller,
        grant: &Grant,
        request: Asked,
        cut: impl Future<Output = ()> + Send + 'static,
    ) -> Result<Response<Body>, Refusal> {
        let (head, body) = request.into_parts();
        let mut headers = only(&head.headers, FROM_CALLER);
        let mut body = self.read(body).await?;
        if matches!(head.method, Method::POST | Method::PUT | Method::PATCH) {
            let (is_alias, creates) =
                (|name: &str| path::is_alias(name, caller), head.method == Method::POST);
            body = rewrite::body(&mut headers, &body, &grant.tenant, &is_alias, creates)?.into();
        }
        let redacted =
            grant.role == Role::View && matches!(target.what, What::Objects { log: false, .. });
        let mut query = head.uri.query().map(str::to_owned);
        if redacted {
            let parameters =
                form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
            if parameters.clone().any(|(_, value)| value.contains("podIP")) {
                return Err(Refusal::Role(Role::Edit));
            }
            headers.insert(ACCEPT, redact::json_only(headers.get(ACCEPT)));
            // Written anew, so that the API server reads it as we did.
            let mut ours = form_urlencoded::Serializer::new(String::new());
            query = Some(ours.append_pair("pretty", "false").extend_pairs(parameters).finish());
        }
        let path = target.at_api_server(query.as_deref(), caller, &grant.tenant);
        let (mut answer, body) =
            self.send(head.method, &path, headers, body, grant).await?.into_parts();

        let moved = answer
            .headers
            .get(LOCATION)
            .and_then(|to| to.to_str().ok())
            .filter(|to| to.starts_with("/openapi/"));
        let moved = moved.and_then(|to| HeaderValue::try_from(format!("/k8s{to}")).ok());
        answer.headers = only(&answer.headers, TO_CALLER);
        answer.headers.extend(moved.map(|to| (LOCATION, to)));
        answer.version = head.version;
        let body = if redacted && target.is_held_whole(head.uri.query()) {
            let whole = timeout(self.request_timeout, redact::Redacted::new(body).collect()).await;
            body::whole(match whole.map_err(|_| Refusal::ClusterFailed)? {
                Ok(whole) => whole.to_bytes(),
                Err(BodyError::TooLarge) => return Err(too_large_to_redact()),
                Err(_) => return Err(Refusal::ClusterFailed),
            })
        } else if redacted {
            body::stream(redact::Redacted::new(body))
        } else {
            body::stream(body.map_err(|_| BodyError::Broken))
        };
        Ok(Response::from_parts(answer, body::stream(Relay::new(body).until(cut))))
    }

    async fn read(&self, body: RequestBody) -> Result<Bytes, Refusal> {
        let read = body::read(body, MAX_BODY_BYTES, self.client_timeout).await;
        read.map_err(|error| Refusal::of_callers_body(error, MAX_BODY_BYTES))
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        headers: HeaderMap,
        body: Bytes,
        grant: &Grant,
    ) -> Result<Response<kube::client::Body>, Refusal> {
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
            .map_err(|_| Refusal::Malformed("The path or query is not valid."))?;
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
        Err(Refusal::ClusterFailed)
    }
}

fn too_large_to_redact() -> Refusal {
    let message = "For the role view, one page of a list can be 8 MiB. Ask for smaller ones, with \
                   `limit` or with kubectl's --chunk-size.";
    Refusal::Cluster(StatusCode::PAYLOAD_TOO_LARGE, "BODY_TOO_LARGE", message.into())
}

fn only<const N: usize>(headers: &HeaderMap, names: [HeaderName; N]) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(name));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}
