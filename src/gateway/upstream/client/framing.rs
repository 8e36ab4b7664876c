//! What a response's head says about where the response ends.
//!
//! hyper has found the end already. These rules are stricter, since bytes of one response must never
//! pass for the next, which may be another tenant's.

use http::{
    HeaderMap, Method, Response, StatusCode, Version,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
};
use hyper::body::Body;

use crate::gateway::headers;

/// Whether the connection may carry another request, once this response has been read to its end.
/// hyper closes it by itself after `Connection: close`, or if more bytes follow. It also drops a
/// `Content-Length` that stands beside a `Transfer-Encoding`, as RFC 9112 asks.
pub fn allows_reuse<B>(response: &Response<B>) -> bool {
    let (status, headers) = (response.status(), response.headers());
    let is_chunked = headers.contains_key(TRANSFER_ENCODING);
    let has_one_clear_end = match status {
        StatusCode::SWITCHING_PROTOCOLS => false,
        StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED => {
            !is_chunked && headers.get_all(CONTENT_LENGTH).iter().all(|length| length == "0")
        }
        _ => is_chunked || headers.contains_key(CONTENT_LENGTH),
    };
    // After an exception uvicorn responds with 500, and then hangs up unannounced.
    has_one_clear_end && response.version() == Version::HTTP_11 && !status.is_server_error()
}

/// Leaves the head with one `Content-Length` at most, and no `Transfer-Encoding`. The listener frames
/// the body anew.
pub fn normalise(response: &mut Response<impl Body>, method: &Method) -> Result<(), &'static str> {
    if headers::is_coded(response.headers()) {
        return Err("the response's transfer coding is not understood");
    }
    let has_no_body = matches!(response.status().as_u16(), 101 | 204 | 304);
    let length = match *method {
        Method::HEAD => declared_length(response.headers()),
        _ => response.body().size_hint().exact(),
    };
    let length = length.filter(|_| !has_no_body);
    let headers = response.headers_mut();
    headers.remove(TRANSFER_ENCODING);
    match length {
        Some(length) => headers.insert(CONTENT_LENGTH, length.into()),
        None => headers.remove(CONTENT_LENGTH),
    };
    Ok(())
}

/// The length that a GET would have. hyper has not checked it, since it frames nothing.
fn declared_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
