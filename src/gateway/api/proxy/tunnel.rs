//! Joins the two ends of a WebSocket. Frames pass unread.

use std::{io, time::Duration};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode,
    header::{SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY},
};
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncWriteExt, copy_bidirectional},
    time::timeout,
};
use tracing::debug;

use crate::{
    gateway::headers,
    net::{
        Drain,
        body::{self, Body},
    },
};

/// From RFC 6455, section 1.3.
const ACCEPT_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// A caller's request for a WebSocket.
pub struct Handshake {
    caller: OnUpgrade,
    key: Option<HeaderValue>,
}

impl Handshake {
    pub fn of<B>(request: &mut Request<B>, headers: &HeaderMap) -> Self {
        Self { caller: upgrade::on(request), key: headers.get(SEC_WEBSOCKET_KEY).cloned() }
    }

    /// Takes the other end's 101 and returns the caller's. The tunnel lasts until an end closes or
    /// `cut` completes.
    pub fn open(
        self,
        mut response: Response<Body>,
        cut: impl Future<Output = ()> + Send + 'static,
        drain: &Drain,
    ) -> Response<Body> {
        let (caller, server) = (self.caller, upgrade::on(&mut response));
        let relay = async {
            let (caller, server) = tokio::try_join!(caller, server).map_err(io::Error::other)?;
            copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(server)).await
        };
        drain.spawn(async {
            tokio::select! {
                ended = relay => debug!(?ended, "a WebSocket ended"),
                () = cut => debug!("closed a WebSocket whose key was revoked or whose pod ended"),
            }
        });
        headers::for_caller(response.headers_mut());
        response.headers_mut().extend(headers::WEBSOCKET);
        response.map(|_| body::whole(""))
    }

    /// Accepts, and closes at once with `code`. The server refuses in this way, because a browser
    /// shows its script no status.
    pub fn close(self, code: u16, drain: &Drain) -> Option<Response<Body>> {
        let proof =
            digest(&SHA1_FOR_LEGACY_USE_ONLY, &[self.key?.as_bytes(), ACCEPT_SUFFIX].concat());
        let mut response = Response::new(body::whole(""));
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        response.headers_mut().insert(SEC_WEBSOCKET_ACCEPT, STANDARD.encode(proof).parse().ok()?);
        response.headers_mut().extend(headers::WEBSOCKET);
        let closing = async move {
            let mut caller = TokioIo::new(self.caller.await.map_err(io::Error::other)?);
            caller.write_all(&[[0x88, 2], code.to_be_bytes()].concat()).await?;
            caller.shutdown().await
        };
        drain.spawn(async { drop(timeout(Duration::from_secs(5), closing).await) });
        Some(response)
    }
}
