//! The gateway's two cookies on a preview's origin, and the limits on a sandbox's own.
//!
//! Cookies are edited as bytes, so that whatever is not ours to change stays as it was written.

use http::{
    HeaderMap, HeaderValue,
    header::{COOKIE, SET_COOKIE},
};

use crate::gateway::{headers::secret, route::RouteMatch};

/// A browser takes a cookie whose name starts with `__Host-` only from the very host that it is for.
const OURS: &str = "__Host-sandgate-";
const TOKEN: &str = "__Host-sandgate-token=";

/// A browser neither keeps nor sends this one in a frame on another site's page.
const FIRST_PARTY: &str = "__Host-sandgate-first-party=1";

/// What a cookie needs in such a frame.
const IN_A_FRAME: &str = "Secure; SameSite=None; Partitioned";

fn pairs(request: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let values = request.get_all(COOKIE).into_iter();
    values.flat_map(|value| value.as_bytes().split(|&byte| byte == b';')).map(<[u8]>::trim_ascii)
}

fn is_ours(pair: &[u8]) -> bool {
    pair.trim_ascii().starts_with(OURS.as_bytes())
}

pub(super) fn token(request: &HeaderMap) -> Option<&[u8]> {
    pairs(request).find_map(|pair| pair.strip_prefix(TOKEN.as_bytes()))
}

/// They last until the browser closes. The token has its own expiry.
pub(super) fn sign_in(token: &str, response: &mut HeaderMap) -> Option<()> {
    for cookie in [
        format!("{TOKEN}{token}; Path=/; HttpOnly; {IN_A_FRAME}"),
        format!("{FIRST_PARTY}; Path=/; HttpOnly; Secure; SameSite=Lax"),
    ] {
        response.append(SET_COOKIE, secret(cookie.as_bytes())?);
    }
    Some(())
}

/// The app's own, in one header, as HTTP/1 wants them.
pub(super) fn for_app(request: &HeaderMap) -> Option<HeaderValue> {
    let own: Vec<_> = pairs(request).filter(|pair| !pair.is_empty() && !is_ours(pair)).collect();
    secret(&own.join(&b"; "[..])).filter(|all| !all.is_empty())
}

/// Keeps an app's cookies to its own host. In a frame on another site, they get what lets the browser
/// keep them there. That opens nothing, since the gateway refuses other origins' requests.
pub(super) fn keep_on_host(request: &HeaderMap, response: &mut HeaderMap) {
    let is_framed =
        token(request).is_some() && !pairs(request).any(|pair| pair == FIRST_PARTY.as_bytes());
    match is_framed {
        true => rewrite(response, &["domain", "secure", "samesite", "partitioned"], IN_A_FRAME),
        false => rewrite(response, &["domain"], ""),
    }
}

/// On the gateway's own origin, keeps a sandbox's cookies to its route.
pub fn keep_under(route: &RouteMatch, response: &mut HeaderMap) {
    if response.contains_key(SET_COOKIE) {
        rewrite(
            response,
            &["domain", "path"],
            &format!("Path={}{}", route.version, route.selector),
        );
    }
}

fn rewrite(response: &mut HeaderMap, removed: &[&str], added: &str) {
    let stays = |attribute: &&[u8]| {
        let name = attribute.split(|&byte| byte == b'=').next().unwrap_or_default().trim_ascii();
        !removed.iter().any(|removed| name.eq_ignore_ascii_case(removed.as_bytes()))
    };
    let added = format!(" {added}");
    let rewritten = |cookie: &HeaderValue| {
        let mut parts = cookie.as_bytes().split(|&byte| byte == b';');
        let pair = parts.next().filter(|pair| !is_ours(pair))?;
        let added = Some(added.as_bytes()).filter(|added| added.len() > 1);
        let parts: Vec<_> = [pair].into_iter().chain(parts.filter(stays)).chain(added).collect();
        secret(&parts.join(&b';'))
    };
    let cookies: Vec<_> = response.get_all(SET_COOKIE).iter().filter_map(rewritten).collect();
    response.remove(SET_COOKIE);
    cookies.into_iter().for_each(|cookie| _ = response.append(SET_COOKIE, cookie));
}
