//! A response's body, and what becomes of the connection at its end.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};
use tokio::time::sleep;
use tracing::debug;

use super::{Destination, Pool, connection::Connection};
use crate::{
    gateway::error::ApiError,
    net::body::{self, Body, BodyError},
};

/// On an error hyper drops what it has not sent to the caller yet, such as the last words of a
/// command that crashed. So an error is held back for this long, which a slow caller may miss.
const GRACE: Duration = Duration::from_millis(100);

/// What to do with the connection once the response has been read to its end.
pub enum Then {
    Reuse(Arc<Pool>, Destination),
    /// A success does not end until all of the upload has left, as it may yet break.
    FinishUpload,
    Close,
}

/// Dropped before its end, the body closes the connection.
pub async fn relay(
    incoming: Incoming,
    connection: Connection,
    then: Then,
) -> Result<Body, ApiError> {
    let mut body =
        ResponseBody { incoming, connection: Some((connection, then)), ending: None, last: None };
    if !body.incoming.is_end_stream() {
        return Ok(body::stream(body));
    }
    // With no body to hold back, the head must wait.
    body.end();
    if let Some(ending) = body.ending {
        ending.await?;
    }
    Ok(body::whole(""))
}

struct ResponseBody {
    incoming: Incoming,
    /// Absent once `incoming` has ended.
    connection: Option<(Connection, Then)>,
    /// What the `last` piece and the end wait for.
    ending: Option<BoxFuture<'static, Result<(), ApiError>>>,
    last: Option<Bytes>,
}

impl ResponseBody {
    fn end(&mut self) {
        match self.connection.take() {
            Some((connection, Then::Reuse(pool, destination))) => pool.put(destination, connection),
            Some((connection, Then::FinishUpload)) => {
                self.ending = Some(connection.finish_upload().boxed())
            }
            Some((_, Then::Close)) | None => {}
        }
    }
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        while self.connection.is_some() {
            match ready!(Pin::new(&mut self.incoming).poll_frame(cx)) {
                Some(Ok(frame)) if self.incoming.is_end_stream() => {
                    self.last = frame.into_data().ok();
                    self.end();
                }
                Some(Ok(frame)) if frame.is_data() => return Poll::Ready(Some(Ok(frame))),
                // Trailers are dropped, as the server's proxy drops them.
                Some(Ok(_)) => {}
                Some(Err(error)) => {
                    debug!(%error, "a response broke off");
                    self.connection = None;
                    self.ending = Some(sleep(GRACE).map(|()| Err(ApiError::ServerFailed)).boxed());
                }
                None => self.end(),
            }
        }
        if let Some(ending) = &mut self.ending {
            let outcome = ready!(ending.as_mut().poll(cx));
            self.ending = None;
            outcome.map_err(|_| BodyError::Broken)?;
        }
        Poll::Ready(self.last.take().map(|last| Ok(Frame::data(last))))
    }

    fn size_hint(&self) -> SizeHint {
        if self.connection.is_some() { self.incoming.size_hint() } else { SizeHint::new() }
    }

    fn is_end_stream(&self) -> bool {
        self.connection.is_none() && self.ending.is_none() && self.last.is_none()
    }
}
