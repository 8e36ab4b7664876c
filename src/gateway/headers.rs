//! Which headers cross the gateway. Strip first and add last, so that nothing a caller sends can
//! remove or shadow what the gateway adds.

use std::{collections::HashSet, net::SocketAddr, sync::Arc};

use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Version,
    header::{CONNECTION, CONTENT_SECURITY_POLICY, HOST, TRANSFER_ENCODING, UPGRADE},
};
use sandgate_tenancy::is_token;
use uuid::Uuid;

use super::error::ApiError;
use crate::net::{MAX_HEAD_BYTES, Peer};

pub const API_KEY: HeaderName = HeaderName::from_static("open-sandbox-api-key");
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// What the gateway itself knows about a request.
#[derive(Clone)]
pub struct RequestMeta {
    pub peer: Arc<Peer>,
    pub secure: bool,
    pub request_id: HeaderValue,
}

/// Refuses a head that is too large or ambiguous, and returns the host that the caller dialled.
pub fn check<B>(request: &Request<B>, local: SocketAddr) -> Result<HeaderValue, ApiError> {
    let (uri, headers) = (request.uri(), request.headers());
    let line = uri.path_and_query().map_or(0, |target| target.as_str().len());
    let fields = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
    if line + fields.sum::<usize>() > MAX_HEAD_BYTES {
        return Err(ApiError::HeadTooLarge);
    }
    if is_coded(headers) {
        return Err(ApiError::Malformed("The only transfer coding supported is chunked."));
    }
    let mut hosts = headers.get_all(HOST).iter();
    let host = match (uri.authority(), hosts.next(), hosts.next()) {
        (Some(authority), _, None) => authority.as_str().parse().ok(),
        (None, Some(host), None) => Some(host.clone()),
        (None, None, _) if request.version() == Version::HTTP_10 => local.to_string().parse().ok(),
        _ => None,
    };
    host.filter(|host: &HeaderValue| is_token(host.as_bytes(), b"-_.:[]"))
        .ok_or(ApiError::Malformed("The request needs one Host header, with a host and port."))
}

/// Whether the body has a transfer coding that hyper does not undo, and the next hop would not hear of.
pub fn is_coded(headers: &HeaderMap) -> bool {
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
    codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
}

/// The caller's id, if it is a short, plain token.
pub fn request_id(headers: &HeaderMap) -> Option<HeaderValue> {
    let id = headers.get(REQUEST_ID)?;
    (id.len() <= 128 && is_token(id.as_bytes(), b"-_.:")).then(|| id.clone())
}

pub fn random_id() -> HeaderValue {
    // Cannot fail: it is hexadecimal.
    Uuid::new_v4().simple().to_string().try_into().unwrap_or(HeaderValue::from(0))
}

/// A header value that debug output leaves out.
pub fn secret(key: &[u8]) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(key).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub fn asks_for_websocket(headers: &HeaderMap) -> bool {
    let has = |name, token: &[u8]| tokens(headers, name).any(|t| t.eq_ignore_ascii_case(token));
    has(CONNECTION, b"upgrade") && has(UPGRADE, b"websocket")
}

pub const WEBSOCKET: [(HeaderName, HeaderValue); 2] = [
    (CONNECTION, HeaderValue::from_static("upgrade")),
    (UPGRADE, HeaderValue::from_static("websocket")),
];

/// Copies the caller's headers that a server or a sandbox may get, less those that are `withheld`.
pub fn copy_onward(callers: &HeaderMap, onward: &mut HeaderMap, withheld: &[&str]) {
    let named: HashSet<_> = named_by_connection(callers).collect();
    let is_dropped =
        |name: &str| is_hop_by_hop(name) || is_ours_to_set(name) || withheld.contains(&name);
    for (name, value) in callers {
        if !is_among(name, is_dropped) && !named.contains(name) {
            onward.append(name, value.clone());
        }
    }
}

/// Says where the request came from, and which host and scheme the caller dialled.
pub fn add_forwarded(onward: &mut HeaderMap, client: HeaderValue, host: HeaderValue, secure: bool) {
    onward.insert(FORWARDED_FOR, client);
    onward.insert(FORWARDED_HOST, host);
    onward.insert(FORWARDED_PROTO, HeaderValue::from_static(if secure { "https" } else { "http" }));
}

/// The server's or the sandbox's headers as the caller gets them.
pub fn for_caller(headers: &mut HeaderMap) {
    for name in named_by_connection(headers).collect::<Vec<_>>() {
        headers.remove(name);
    }
    headers.remove(CONNECTION);
    let is_dropped = |name: &str| is_hop_by_hop(name) || is_for_the_site(name);
    let dropped = headers.keys().filter(|name| is_among(name, is_dropped));
    for name in dropped.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// With these, a sandbox could change how browsers treat the gateway and other sandboxes' previews.
fn is_for_the_site(name: &str) -> bool {
    matches!(name, "alt-svc" | "clear-site-data" | "nel" | "strict-transport-security")
}

/// A browser then gives the response an origin of its own, and runs no script or form in it.
pub fn keep_from_running(headers: &mut HeaderMap) {
    headers.append(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
}

fn is_hop_by_hop(name: &str) -> bool {
    matches!(name, "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade")
        || name.starts_with("proxy-")
}

fn is_ours_to_set(name: &str) -> bool {
    // Framing. The server builds the path that it authenticates from `Host`, too.
    matches!(name, "host" | "content-length" | "expect" | "http2-settings")
        // Credentials.
        || matches!(name, "authorization" | "cookie" | "open-sandbox-api-key")
        // Claims about who is calling, and from where.
        || matches!(name, "forwarded" | "x-real-ip" | "x-request-id")
        || ["x-forwarded-", "x-remote-", "x-sandgate-", "impersonate-"].iter().any(|start| name.starts_with(start))
        // These pick the sandbox at an ingress behind the server, whatever its tenant.
        || matches!(name, "opensandbox-ingress-to" | "open-sandbox-ingress")
}

/// Some servers read `_` in a name as `-`, so both spellings count.
fn is_among(name: &HeaderName, these: impl Fn(&str) -> bool) -> bool {
    let name = name.as_str();
    these(name) || (name.bytes().any(|byte| byte == b'_') && these(&name.replace('_', "-")))
}

fn named_by_connection(headers: &HeaderMap) -> impl Iterator<Item = HeaderName> {
    tokens(headers, CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok())
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gateway::testing::headers;

    #[test]
    fn no_credential_or_claim_of_the_callers_goes_onward() {
        let kept = [("accept", "a"), ("accept", "b"), ("x-execd-access-token", "t")];
        for name in [
            "authorization",
            "cookie",
            "open-sandbox-api-key",
            "open_sandbox_api_key",
            "host",
            "content-length",
            "transfer-encoding",
            "proxy-authorization",
            "forwarded",
            "x-forwarded-for",
            "x_forwarded_prefix",
            "x-remote-user",
            "x-sandgate-tenant",
            "impersonate-user",
            "opensandbox-ingress-to",
            "x-named",
            "x_withheld",
        ] {
            let sent = [&kept[..], &[("connection", "close, X-Named"), (name, "1")]].concat();
            let mut onward = HeaderMap::new();
            copy_onward(&headers(&sent), &mut onward, &["x-withheld"]);
            assert_eq!(onward, headers(&kept), "{name}");
        }
    }

    #[test]
    fn a_response_loses_what_is_about_the_hop_or_the_origin() {
        let kept = [("content-type", "text/plain"), ("set-cookie", "a=1")];
        let dropped =
            [("connection", "x-named"), ("x-named", "1"), ("keep-alive", "1"), ("alt-svc", "h3")];
        let mut response = headers(&[&kept[..], &dropped].concat());
        for_caller(&mut response);
        assert_eq!(response, headers(&kept));
    }

    #[test]
    fn a_head_needs_one_plain_host_and_a_known_coding() {
        let host = |version, uri: &str, fields: &[(&str, &str)]| {
            let mut request = Request::builder().version(version).uri(uri).body(()).unwrap();
            *request.headers_mut() = headers(fields);
            check(&request, ([127, 0, 0, 1], 80).into())
        };
        assert_eq!(host(Version::HTTP_11, "/", &[("host", "[::1]:8")]).unwrap(), "[::1]:8");
        assert_eq!(host(Version::HTTP_2, "https://a/", &[("host", "b")]).unwrap(), "a");
        assert_eq!(host(Version::HTTP_10, "/", &[]).unwrap(), "127.0.0.1:80");
        for fields in [
            &[][..],
            &[("host", "a"), ("host", "b")],
            &[("host", "a/health?")],
            &[("host", "user@a")],
            &[("host", "a"), ("transfer-encoding", "gzip, chunked")],
        ] {
            let found = host(Version::HTTP_11, "/", fields);
            assert!(matches!(found, Err(ApiError::Malformed(_))), "{fields:?}");
        }
        let large = [("host", "a"), ("x", &"x".repeat(MAX_HEAD_BYTES))];
        assert_eq!(host(Version::HTTP_11, "/", &large), Err(ApiError::HeadTooLarge));
    }

    #[test]
    fn only_a_short_plain_request_id_is_taken() {
        let is_taken = |id: &str| request_id(&headers(&[("x-request-id", id)])).is_some();
        assert!(is_taken("a-1_b.c:d") && is_taken(&"x".repeat(128)));
        assert!(!is_taken("a b") && !is_taken("a\"") && !is_taken(&"x".repeat(129)));
    }

    #[test]
    fn a_websocket_takes_both_headers() {
        let asks = |connection, upgrade| {
            asks_for_websocket(&headers(&[("connection", connection), ("upgrade", upgrade)]))
        };
        assert!(asks("keep-alive, Upgrade", "WebSocket"));
        assert!(!asks("keep-alive", "websocket") && !asks("upgrade", "h2c"));
    }
}
