//! Which headers cross the gateway. Strip first and add last, so that nothing a caller sends can
//! remove or shadow what the gateway adds.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Version,
    header::{CONNECTION, HOST, TRANSFER_ENCODING, UPGRADE},
};
use sandgate_tenancy::is_token;
use uuid::{Uuid, fmt::Simple};

use super::{client::Head, refusal::Refusal};
use crate::net::{MAX_HEAD_BYTES, Peer};

pub const API_KEY: HeaderName = HeaderName::from_static("open-sandbox-api-key");
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// What the gateway itself knows about a request.
#[derive(Clone)]
pub struct Envelope {
    pub peer: Arc<Peer>,
    pub secure: bool,
    pub request_id: HeaderValue,
}

/// Refuses a head that is too large or ambiguous, and returns the host that the caller dialled.
pub fn check<B>(request: &Request<B>, peer: &Peer) -> Result<HeaderValue, Refusal> {
    let (uri, headers) = (request.uri(), request.headers());
    let line = uri.path_and_query().map_or(0, |target| target.as_str().len());
    let fields = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4);
    if line + fields.sum::<usize>() > MAX_HEAD_BYTES {
        return Err(Refusal::HeadTooLarge);
    }
    if is_coded(headers) {
        return Err(Refusal::Malformed("The only transfer coding supported is chunked."));
    }
    let mut hosts = headers.get_all(HOST).iter();
    let host = match (uri.authority(), hosts.next(), hosts.next()) {
        (Some(authority), _, None) => authority.as_str().parse().ok(),
        (None, Some(host), None) => Some(host.clone()),
        (None, None, _) if request.version() == Version::HTTP_10 => {
            peer.local.to_string().parse().ok()
        }
        _ => None,
    };
    host.filter(|host: &HeaderValue| is_token(host.as_bytes(), b"-_.:[]"))
        .ok_or(Refusal::Malformed("The request needs one Host header, with a host and port."))
}

/// Whether the body has a transfer coding that hyper does not undo, and the next hop would not hear of.
fn is_coded(headers: &HeaderMap) -> bool {
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
    codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
}

/// The caller's id, if it is a short, plain token.
pub fn request_id(headers: &HeaderMap) -> Option<HeaderValue> {
    let id = headers.get(REQUEST_ID)?;
    (id.len() <= 128 && is_token(id.as_bytes(), b"-_.:")).then(|| id.clone())
}

pub fn uuid(id: Uuid) -> HeaderValue {
    let mut text = [0; Simple::LENGTH];
    id.simple().encode_lower(&mut text);
    HeaderValue::from_maybe_shared(Bytes::from_owner(text)).unwrap_or(HeaderValue::from(0))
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

/// Adds the caller's headers as a server or a sandbox gets them, less those that are `withheld` from
/// it. `dialled` is the gateway's host.
pub fn onward(
    head: &mut Head,
    callers: &HeaderMap,
    withheld: &[&str],
    envelope: &Envelope,
    dialled: &HeaderValue,
) {
    let named: HashSet<_> = named_by_connection(callers).collect();
    let is_dropped =
        |name: &str| is_hop_by_hop(name) || is_ours_to_set(name) || withheld.contains(&name);
    for (name, value) in callers {
        if !is_among(name, is_dropped) && !named.contains(name) {
            head.add(name, value);
        }
    }
    let scheme = if envelope.secure { "https" } else { "http" };
    head.add(&FORWARDED_FOR, &envelope.peer.address);
    head.add(&FORWARDED_HOST, dialled);
    head.add(&FORWARDED_PROTO, &HeaderValue::from_static(scheme));
    head.add(&REQUEST_ID, &envelope.request_id);
}

/// The server's headers as the caller gets them. A sandbox shares the gateway's origin, so it must
/// not be able to send browsers to another service for it.
pub fn for_caller(headers: &mut HeaderMap) {
    for name in named_by_connection(headers).collect::<Vec<_>>() {
        headers.remove(name);
    }
    headers.remove(CONNECTION);
    let is_dropped = |name: &str| is_hop_by_hop(name) || name == "alt-svc";
    let dropped = headers.keys().filter(|name| is_among(name, is_dropped));
    for name in dropped.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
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
    // The usual one, which goes in any case.
    let others = tokens(headers, CONNECTION).filter(|name| *name != b"keep-alive");
    others.filter_map(|name| HeaderName::from_bytes(name).ok())
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}
