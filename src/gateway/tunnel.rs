//! Joins the two ends of a WebSocket. Frames pass unread.

use http::Response;
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional;
use tracing::debug;

use super::headers;
use crate::net::{
    Drain,
    body::{self, Body},
};

/// Takes the server's 101 and returns the caller's. The tunnel lasts until an end closes or `cut`
/// completes.
pub fn open(
    caller: OnUpgrade,
    mut response: Response<Incoming>,
    cut: impl Future<Output = ()> + Send + 'static,
    drain: &Drain,
) -> Response<Body> {
    let server = hyper::upgrade::on(&mut response);
    let relay = async {
        let (caller, server) = tokio::try_join!(caller, server).map_err(std::io::Error::other)?;
        copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(server)).await
    };
    drain.spawn(async {
        tokio::select! {
            ended = relay => debug!(?ended, "a WebSocket ended"),
            () = cut => debug!("closed a WebSocket whose key was revoked"),
        }
    });
    headers::for_caller(response.headers_mut());
    headers::add_websocket(response.headers_mut());
    response.map(|_| body::whole(""))
}
