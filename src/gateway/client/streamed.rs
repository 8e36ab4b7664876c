//! An answer's body that is still arriving, with the connection that it arrives on.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::sleep;

use super::{Destination, Pool, link::Link};
use crate::net::body::BodyError;

/// On an error hyper drops what it has not sent to the caller yet, such as the last words of a
/// command that crashed. So an error is held back for this long, which a slow caller may miss.
const GRACE: Duration = Duration::from_millis(100);

/// What becomes of the connection at the end of the body.
pub enum Then {
    Close,
    Flush,
    Rest(Arc<Pool>, Destination),
}

/// Dropped before its end, it closes the connection.
pub struct Streamed {
    /// Read, and not passed on yet.
    held: Option<hyper::Result<Frame<Bytes>>>,
    body: Incoming,
    link: Option<(Link, Then)>,
    before_the_end: Option<BoxFuture<'static, Result<(), BodyError>>>,
}

impl Streamed {
    pub fn new(
        held: Option<hyper::Result<Frame<Bytes>>>,
        body: Incoming,
        link: Link,
        then: Then,
    ) -> Self {
        Self { held, body, link: Some((link, then)), before_the_end: None }
    }
}

impl Body for Streamed {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Self { held, body, link, before_the_end } = self.get_mut();
        if let Some((open, _)) = link {
            open.drive(cx);
            if held.is_none() {
                *held = ready!(Pin::new(&mut *body).poll_frame(cx));
            }
            let broken = matches!(held, Some(Err(_)));
            let more = matches!(held, Some(Ok(frame)) if frame.is_data()) && !body.is_end_stream();
            match link.take_if(|_| !more) {
                _ if broken => *before_the_end = Some(Box::pin(sleep(GRACE).map(Ok))),
                Some((link, Then::Flush)) => *before_the_end = Some(Box::pin(link.flush())),
                Some((link, Then::Rest(pool, destination))) => link.rest(&pool, destination),
                Some((_, Then::Close)) | None => {}
            }
        }
        if let Some(wait) = before_the_end {
            let outcome = ready!(wait.as_mut().poll(cx));
            *before_the_end = None;
            outcome?;
        }
        Poll::Ready(held.take().map(|frame| frame.map_err(|_| BodyError::Broken)))
    }

    fn size_hint(&self) -> SizeHint {
        let held = self.held.iter().flatten().filter_map(Frame::data_ref).map(Bytes::len);
        let held = held.sum::<usize>() as u64;
        let rest = self.body.size_hint().exact();
        rest.map_or_else(SizeHint::new, |it| SizeHint::with_exact(it + held))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_none() && self.body.is_end_stream()
    }
}
