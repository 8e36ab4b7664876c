//! Requests that leave the gateway, to an OpenSandbox server or to a sandbox's pod.

pub mod client;
pub mod delegate;
pub mod direct;
pub mod exchange;
pub mod locate;
mod outgoing;
pub mod replica;
pub mod response;
pub mod server;

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Method, Request, Uri, Version, header::HOST};
use hyper::body::Body as _;

use self::{
    client::{ConnectionUse, Payload},
    outgoing::Outgoing,
};
use super::{
    authz::ForwardPermit,
    headers::{self, RequestMeta},
    limits::Usage,
    preview::Preview,
    route::Operation,
};
use crate::net::IncomingRequest;

/// An authorized request, less its body, on its way out.
pub struct Call<'a> {
    pub permit: ForwardPermit<'a>,
    pub usage: &'a Arc<Usage>,
    pub meta: &'a RequestMeta,
    /// The gateway's address, the URI and the headers, as the caller wrote them.
    pub host: HeaderValue,
    pub uri: &'a Uri,
    pub headers: HeaderMap,
    pub websocket: bool,
    /// Present if it came to a preview's origin. `uri` is then the proxy route that it stands for.
    pub preview: Option<&'a Preview>,
}

impl<'a> Call<'a> {
    /// Takes the request's headers.
    pub fn new(
        permit: ForwardPermit<'a>,
        usage: &'a Arc<Usage>,
        meta: &'a RequestMeta,
        host: HeaderValue,
        uri: &'a Uri,
        request: &mut IncomingRequest,
    ) -> Self {
        let websocket = permit.operation() == Operation::Proxy
            && request.method() == Method::GET
            && request.version() == Version::HTTP_11
            && request.body().is_end_stream()
            && headers::asks_for_websocket(request.headers());
        let headers = std::mem::take(request.headers_mut());
        Self { permit, usage, meta, host, uri, headers, websocket, preview: None }
    }

    pub fn outgoing(&self, method: Method, payload: Payload, limit: Duration) -> Outgoing {
        let connection =
            if self.websocket { ConnectionUse::WebSocket } else { ConnectionUse::Pooled };
        Outgoing { method, payload, connection, limit }
    }

    /// The request's head for the host `receiver`, which is not to get the caller's headers that are
    /// `withheld`.
    fn head(
        &self,
        method: &Method,
        uri: Uri,
        receiver: HeaderValue,
        withheld: &[&str],
    ) -> Request<()> {
        let mut head = Request::new(());
        (*head.method_mut(), *head.uri_mut()) = (method.clone(), uri);
        let fields = head.headers_mut();
        fields.insert(HOST, receiver);
        headers::copy_onward(&self.headers, fields, withheld);
        headers::add_forwarded(
            fields,
            self.meta.peer.address.clone(),
            self.host.clone(),
            self.meta.secure,
        );
        fields.insert(headers::REQUEST_ID, self.meta.request_id.clone());
        if self.websocket {
            fields.extend(headers::WEBSOCKET);
        }
        head
    }
}
