//! A server's response, as the caller gets it. Nearly all are streamed through unread.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_LENGTH, LOCATION},
};
use hyper::body::Body as _;
use serde_json::Value;

use super::Call;
use crate::{
    gateway::{
        api::policy::ServerError,
        error::ApiError,
        headers,
        route::{
            LifecycleOperation::{CreateSandbox, GetEndpoint},
            Operation, RouteMatch,
        },
    },
    net::body::{self, Body, BodyError},
};

/// For responses that are read whole: creates, endpoints, errors and those of public routes. A create's
/// repeats part of an object, which Kubernetes keeps below 3 MiB.
const MAX_READ_BYTES: usize = 8 << 20;

/// The server's own 401 is well under this.
const MAX_401_BYTES: u64 = 512;

pub async fn of_server(
    call: &Call<'_>,
    mut response: Response<Body>,
    time: Duration,
    inspect: impl FnOnce(Bytes) -> Result<Bytes, ApiError>,
) -> Result<Response<Body>, ApiError> {
    let target = &call.permit.target;
    let operation = target.route.operation;
    headers::for_caller(response.headers_mut());
    let (mut head, body) = response.into_parts();
    if head.status.is_informational() {
        return Err(ApiError::ServerFailed);
    }
    if operation == Operation::Proxy
        && let Some(location) = head.headers.get(LOCATION).and_then(|to| relocate(to, target))
    {
        head.headers.insert(LOCATION, location);
    }

    let small = body.size_hint().exact().is_some_and(|length| length <= MAX_401_BYTES);
    let body = match (operation, head.status) {
        // Whole, so that a caller with no key cannot keep a server connection busy.
        _ if operation.is_public() => read(body, time).await?,
        (Operation::Lifecycle(GetEndpoint), StatusCode::OK) => replace_servers_proxy(
            read(body, time).await?,
            target,
            call.host.to_str().unwrap_or_default(),
        ),
        (_, StatusCode::UNAUTHORIZED) if small => {
            let body = read(body, time).await?;
            if rejects_our_key(&body, operation) {
                return Err(ApiError::TenantNotReady);
            }
            body
        }
        (_, status)
            if operation == CreateSandbox
                || (operation != Operation::Proxy && may_be_denial(status)) =>
        {
            inspect(read(body, time).await?)?
        }
        _ => return Ok(Response::from_parts(head, body)),
    };
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, body::whole(body)))
}

fn may_be_denial(status: StatusCode) -> bool {
    matches!(status, StatusCode::FORBIDDEN | StatusCode::INTERNAL_SERVER_ERROR)
}

pub async fn read(body: Body, time: Duration) -> Result<Bytes, ApiError> {
    body::read(body, MAX_READ_BYTES, time).await.map_err(|error| match error {
        BodyError::TooSlow => ApiError::ServerTooSlow,
        BodyError::TooLarge | BodyError::Broken => ApiError::ServerFailed,
    })
}

pub async fn read_json(body: Body, time: Duration) -> Result<Value, ApiError> {
    serde_json::from_slice(&read(body, time).await?).map_err(|_| ApiError::ServerFailed)
}

/// The caller's key is good, so such a 401 means that the server has not read its file yet. On a
/// proxy route a sandbox may use the same code for keys of its own, so the words must match too.
fn rejects_our_key(body: &[u8], operation: Operation) -> bool {
    serde_json::from_slice(body).is_ok_and(|ServerError { code, message }| {
        code == "INVALID_API_KEY"
            && (operation != Operation::Proxy
                || message
                    .starts_with("Authentication credentials are invalid. Check your API key"))
    })
}

/// Replaces an address at the server's proxy with the same route here. Addresses of pods and of the
/// ingress stay, since the SDKs send no key to those. `api/lifecycle/endpoint.rs` has one to offer.
fn replace_servers_proxy(body: Bytes, target: &RouteMatch, host: &str) -> Bytes {
    let Some((sandbox, port)) = target.selector.rsplit_once("/endpoints/") else { return body };
    let proxy = format!("{sandbox}/proxy/{port}");
    match serde_json::from_slice::<Value>(&body) {
        Ok(mut response)
            if response["endpoint"].as_str().is_some_and(|at| at.ends_with(&proxy)) =>
        {
            response["endpoint"] = format!("{host}{}{proxy}", target.version).into();
            response.to_string().into()
        }
        _ => body,
    }
}

/// Puts a sandbox's root-relative redirect under its prefix.
pub fn prefixed(location: &HeaderValue, target: &RouteMatch) -> Option<HeaderValue> {
    let location = Some(location.as_bytes())
        .filter(|location| location.starts_with(b"/") && !location.starts_with(b"//"))?;
    HeaderValue::from_bytes(
        &[target.version.as_bytes(), target.selector.as_bytes(), location].concat(),
    )
    .ok()
}

/// The same, but once. Newer servers have added a prefix already, though not always the one that
/// the caller used.
fn relocate(location: &HeaderValue, target: &RouteMatch) -> Option<HeaderValue> {
    let text = str::from_utf8(location.as_bytes()).unwrap_or_default();
    let is_prefix = |path: &str| {
        path.is_empty()
            || (path.starts_with('/') && !path.starts_with("//") && !path.contains(['?', '#']))
    };
    match text.split_once(target.selector) {
        Some((before, own)) if is_prefix(before) && own.starts_with('/') => {
            [target.version, target.selector, own].concat().parse().ok()
        }
        _ => prefixed(location, target),
    }
}

#[cfg(test)]
mod tests {
    use http::Method;

    use super::*;
    use crate::gateway::route::path::resolve;

    #[test]
    fn a_redirect_gets_the_prefix_once() {
        let target = resolve(&Method::GET, "/v1/sandboxes/s/proxy/80/x").unwrap();
        for (location, own) in [
            ("/login?next=/", Some("/login?next=/")),
            ("/v1/sandboxes/s/proxy/80/login", Some("/login")),
            ("/external/sandboxes/s/proxy/80/login", Some("/login")),
            ("/sandboxes/s/proxy/8080/", Some("/sandboxes/s/proxy/8080/")),
            ("/in?to=/sandboxes/s/proxy/80/", Some("/in?to=/sandboxes/s/proxy/80/")),
            ("login", None),
            ("//example.com/", None),
            ("https://example.com/", None),
        ] {
            let found = relocate(&HeaderValue::from_static(location), &target);
            let expected = own.map(|own| format!("/v1/sandboxes/s/proxy/80{own}").parse().unwrap());
            assert_eq!(found, expected, "{location}");
        }
    }
}
