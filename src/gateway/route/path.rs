//! Matches a request to one row of the route table, or refuses it.
//!
//! The server percent-decodes a path before it routes. The gateway and the server agree on the
//! route because the segments that select it admit no escape that could change their number.

#[cfg(test)]
mod tests;

use std::{borrow::Cow, sync::LazyLock};

use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use sandgate_tenancy::is_token;

use super::{
    Operation, Route,
    table::{Mount, ROUTES},
};
use crate::gateway::error::ApiError;

/// Above any Kubernetes name or JWKS key id.
const MAX_SEGMENT_BYTES: usize = 320;

/// One more than the longest pattern has, so that a longer path fits none.
const MAX_SEGMENTS: usize = 6;

/// Each route, with the segments of its pattern.
static PATTERNS: LazyLock<Vec<(&Route, Vec<&str>)>> = LazyLock::new(|| {
    ROUTES.iter().map(|route| (route, route.pattern.split('/').skip(1).collect())).collect()
});

/// A route, and the parts of the path that matched it.
#[derive(Clone, Copy, Debug)]
pub struct RouteMatch<'a> {
    pub route: &'static Route,
    /// `/v1` or nothing, as the caller wrote it.
    pub version: &'a str,
    /// The segments that selected the route.
    pub selector: &'a str,
    /// The sandbox's own path, on a proxy route.
    pub tail: &'a str,
    /// The id of the sandbox, snapshot, template, pool or key.
    pub name: Option<&'a str>,
}

impl RouteMatch<'_> {
    /// `asked` is the caller's URI, from which this target came.
    pub fn uri_at_server(&self, asked: &Uri) -> Result<Uri, ApiError> {
        match (self.route.mount, asked.path_and_query()) {
            (Mount::Both, Some(same)) => Ok(same.clone().into()),
            (Mount::V1, _) => joined("/v1", self.selector, asked.query()),
            _ => joined("", self.selector, asked.query()),
        }
    }

    /// The server's proxy, too, makes one slash of several at the start, and drops an empty query.
    pub fn uri_at_pod(&self, asked: &Uri) -> Result<Uri, ApiError> {
        joined(
            "/",
            self.tail.trim_start_matches('/'),
            asked.query().filter(|query| !query.is_empty()),
        )
    }

    pub fn sandbox(&self) -> Option<&str> {
        self.name.filter(|_| self.route.pattern.starts_with("/sandboxes/"))
    }

    /// On a route that ends in a port.
    pub fn sandbox_and_port(&self) -> Option<(&str, u16)> {
        self.name.zip(self.selector.rsplit_once('/')?.1.parse().ok())
    }
}

fn joined(start: &str, path: &str, query: Option<&str>) -> Result<Uri, ApiError> {
    let text = [start, path, query.map_or("", |_| "?"), query.unwrap_or_default()].concat();
    text.try_into().map_err(|_| ApiError::Malformed("The path or query is not valid."))
}

pub fn resolve<'a>(method: &Method, path: &'a str) -> Result<RouteMatch<'a>, ApiError> {
    if has_dot_segment(path) {
        return Err(ApiError::Malformed("The path has a `.` or `..` segment."));
    }
    let (version, path) = path.split_at(if path.starts_with("/v1/") { 3 } else { 0 });
    let written = path.strip_prefix('/').ok_or(ApiError::UnknownRoute)?;
    let segments: Vec<_> = written.split('/').take(MAX_SEGMENTS).collect();
    let shaped = |(route, parts): &&(&Route, Vec<&str>)| has_shape(route, parts, &segments);
    let mut of_method = PATTERNS.iter().filter(|(route, _)| route.method == method.as_str());
    let Some((route, parts)) = of_method.find(shaped) else {
        let allowed: Vec<_> =
            PATTERNS.iter().filter(shaped).map(|(route, _)| route.method).collect();
        let wrong = (!allowed.is_empty()).then(|| ApiError::WrongMethod(allowed.join(", ")));
        return Err(wrong.unwrap_or(ApiError::UnknownRoute));
    };
    let (mut name, mut length) = (None, 0);
    for (part, segment) in parts.iter().zip(segments.iter().copied()) {
        check_parameter(part, segment)?;
        name = name.or((*part == "{id}").then_some(segment));
        length += 1 + segment.len();
    }
    let (selector, tail) = path.split_at(length);
    Ok(RouteMatch { route, version, selector, tail, name })
}

fn has_shape(route: &Route, parts: &[&str], segments: &[&str]) -> bool {
    let fits = |(part, segment): (&&str, &&str)| {
        part == segment || (part.starts_with('{') && !segment.is_empty())
    };
    let has_tail = route.operation == Operation::Proxy && segments.len() > parts.len();
    (has_tail || segments.len() == parts.len()) && parts.iter().zip(segments).all(fits)
}

fn check_parameter(part: &str, segment: &str) -> Result<(), ApiError> {
    let (valid, rule) = match part {
        "{id}" => (
            is_token(segment.as_bytes(), b"-_."),
            "An id in the path takes up to 320 letters, digits, `-`, `_` and `.`.",
        ),
        "{port}" => (
            !segment.starts_with(['0', '+']) && segment.parse::<u16>().is_ok(),
            "The port in the path must be a number from 1 to 65535.",
        ),
        // Users choose the names in a vault freely, and the SDKs escape them.
        "{name}" => (
            percent_decode_str(segment).all(|b| !b.is_ascii_control() && !b"/\\?#".contains(&b)),
            "A name in the path takes up to 320 bytes and no `/`, `\\`, `?`, `#` or control character.",
        ),
        _ => return Ok(()),
    };
    if valid && segment.len() <= MAX_SEGMENT_BYTES {
        Ok(())
    } else {
        Err(ApiError::Malformed(rule))
    }
}

/// Decodes first and takes a backslash for a slash, because some hop behind us may do either.
fn has_dot_segment(path: &str) -> bool {
    if is_token(path.as_bytes(), b"/-_") {
        return false;
    }
    let decoded = Cow::from(percent_decode_str(path));
    decoded.split(|byte| b"/\\".contains(byte)).any(|segment| matches!(segment, b"." | b".."))
}
