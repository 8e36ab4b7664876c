//! Makes a preview's request look to the app as if it came from a browser on the sandbox itself.
//!
//! Development servers refuse a `Host` that they do not know, and many apps compare `Origin` and
//! `Referer` with it. The gateway has made those checks already.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{AUTHORIZATION, COOKIE, HOST, LOCATION, ORIGIN, REFERER},
};

use super::{Preview, cookies};
use crate::gateway::{authn::sandbox_token::PREFIX, headers::FORWARDED_HOST};

impl Preview {
    fn host_at_app(&self) -> String {
        format!("localhost:{}", self.opens.unwrap_or_default().1)
    }

    /// `onward` has the caller's headers, less all credentials.
    pub fn adapt_request(&self, callers: &HeaderMap, onward: &mut HeaderMap, websocket: bool) {
        let host = self.host_at_app();
        replace(onward, HOST, host.parse().ok());
        replace(onward, COOKIE, cookies::for_app(callers));
        for value in callers.get_all(AUTHORIZATION) {
            if memchr::memmem::find(value.as_bytes(), PREFIX.as_bytes()).is_none() {
                onward.append(AUTHORIZATION, value.clone());
            }
        }
        for name in [ORIGIN, REFERER] {
            let local = callers
                .get(&name)
                .and_then(|url| moved(url, &self.origin, &format!("http://{host}")));
            replace(onward, name, local);
        }
        // Some apps compare `Origin` with `Host`, and others with `X-Forwarded-Host`. A WebSocket needs
        // the first, and a page needs the second for its links.
        if websocket {
            onward.remove(FORWARDED_HOST);
        } else if callers.get(ORIGIN).is_some_and(|origin| *origin == self.origin) {
            onward.remove(ORIGIN);
        }
    }

    pub fn adapt_response(&self, callers: &HeaderMap, response: &mut HeaderMap) {
        cookies::keep_on_host(callers, response);
        let outside = |url: &HeaderValue| {
            let from =
                |scheme| moved(url, &format!("{scheme}://{}", self.host_at_app()), &self.origin);
            from("http").or_else(|| from("https"))
        };
        replace(response, LOCATION, response.get(LOCATION).and_then(outside));
        // Two previews must not become one origin through `document.domain`.
        response.insert("origin-agent-cluster", HeaderValue::from_static("?1"));
    }
}

fn replace(headers: &mut HeaderMap, name: HeaderName, value: Option<HeaderValue>) {
    if let Some(value) = value {
        headers.insert(name, value);
    }
}

/// The same URL at another origin, if it is at `from`.
fn moved(url: &HeaderValue, from: &str, to: &str) -> Option<HeaderValue> {
    let rest = url.as_bytes().strip_prefix(from.as_bytes())?;
    let rest = rest.first().is_none_or(|byte| b"/?#".contains(byte)).then_some(rest)?;
    HeaderValue::from_bytes(&[to.as_bytes(), rest].concat()).ok()
}
