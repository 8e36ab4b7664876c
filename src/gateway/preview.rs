//! Previews: one port of one sandbox, at the root of an origin of its own.
//!
//! A link has a sandbox token in its path. Opening it moves the token to a cookie. From there on, a
//! request stands for one on the proxy route, and goes through the same pipeline.

mod app;
pub mod cookies;
mod domain;
#[cfg(test)]
mod tests;

use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{CACHE_CONTROL, LOCATION, ORIGIN},
};
use uuid::Uuid;

pub use self::domain::PreviewDomain;
use super::{
    authn::{
        Identity, presented,
        sandbox_token::{self, Confinement},
    },
    error::ApiError,
};
use crate::net::body::{self, Body};

/// What a link's path has before the token.
const LINK: &str = "/.sandgate/";

/// A request to a name under the preview domain.
pub struct Preview {
    /// As a browser writes it.
    origin: String,
    /// The sandbox's uid and the port. Absent if the name is no preview's.
    opens: Option<(Uuid, u16)>,
    /// The token, if this is a link being opened.
    link: Option<String>,
    /// The path and query that the app is to get.
    target: String,
    is_safe: bool,
}

impl Preview {
    /// `None` if the request is for the gateway itself.
    pub fn of<B>(request: &Request<B>, domain: &PreviewDomain) -> Option<Self> {
        let (origin, opens) = domain.recognise(request)?;
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let link = target.strip_prefix(LINK).filter(|rest| sandbox_token::is_one(rest.as_bytes()));
        let link = link.map(|rest| rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())));
        let target = link.map_or(target, |(_, rest)| rest);
        Some(Self {
            origin,
            opens,
            link: link.map(|(token, _)| token.into()),
            target: format!("/{}", target.strip_prefix('/').unwrap_or(target)),
            is_safe: matches!(*request.method(), Method::GET | Method::HEAD),
        })
    }

    /// The link's, or one that a program has sent as it would a key, or the cookie's.
    pub fn token<'a>(&'a self, headers: &'a HeaderMap) -> Result<&'a [u8], ApiError> {
        self.opens.ok_or(ApiError::NoSuchPreview)?;
        let sent = || presented(headers).ok().flatten().filter(|sent| sandbox_token::is_one(sent));
        if let Some(token) = self.link.as_ref().map(String::as_bytes).or_else(sent) {
            return Ok(token);
        }
        let token = cookies::token(headers).ok_or(ApiError::NoPreviewLink)?;
        self.may_use_cookie(headers).then_some(token).ok_or(ApiError::CrossOrigin)
    }

    /// A browser adds the cookie whichever page is asking, and all previews are one site. Another
    /// origin may only lead the user here, or show the preview in a frame.
    fn may_use_cookie(&self, headers: &HeaderMap) -> bool {
        match headers.get("sec-fetch-site").map(HeaderValue::as_bytes) {
            Some(b"same-origin" | b"none") => true,
            Some(_) => {
                self.is_safe && headers.get("sec-fetch-mode").is_some_and(|mode| mode == "navigate")
            }
            // A WebSocket, or no browser.
            None => headers.get_all(ORIGIN).iter().all(|origin| *origin == self.origin),
        }
    }

    pub fn is_opened_by(&self, token: &Confinement) -> bool {
        self.opens.is_some_and(|(uid, port)| {
            token.is_minted() && token.sandbox_uid == uid && token.has_port(port)
        })
    }

    /// The proxy route that the request stands for. Only a token tells the sandbox's id, and a request
    /// with none is refused whatever its route.
    pub fn uri_at_gateway(&self, identity: Option<&Identity>) -> Uri {
        let token = identity.and_then(|identity| identity.confinement.as_ref());
        let route = token.zip(self.opens).and_then(|(token, (_, port))| {
            format!("/sandboxes/{}/proxy/{port}{}", token.sandbox_id, self.target).parse().ok()
        });
        route.unwrap_or_default()
    }

    /// The response to a link, which takes the token out of the address before the app can see it.
    pub fn redirect(&self) -> Option<Response<Body>> {
        let token = self.link.as_ref()?;
        let mut response = Response::new(body::whole(""));
        *response.status_mut() = StatusCode::TEMPORARY_REDIRECT;
        let headers = response.headers_mut();
        headers.insert(LOCATION, format!("{}{}", self.origin, self.target).parse().ok()?);
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        cookies::sign_in(token, headers)?;
        Some(response)
    }
}
