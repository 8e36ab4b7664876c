//! An answer's body, and what becomes of the connection at its end.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use tokio::{sync::mpsc, time::sleep};
use tracing::debug;

use super::{
    Destination, Pool,
    link::{Fault, Link},
};
use crate::net::body::{self, BodyError, Fed, SMALL_BYTES};

/// On an error hyper drops what it has not sent to the caller yet, such as the last words of a
/// command that crashed. So an error is held back for this long, which a slow caller may miss.
const GRACE: Duration = Duration::from_millis(100);

/// Dropped before its end, it closes the connection.
pub struct Streamed {
    link: Option<Link>,
    home: Option<(Arc<Pool>, Destination)>,
    before_the_end: Option<BoxFuture<'static, Result<(), BodyError>>>,
    last: Option<Bytes>,
}

impl Streamed {
    pub fn body(link: Link, home: Option<(Arc<Pool>, Destination)>) -> body::Body {
        // A small answer holds nothing up, and those who look into one need its length.
        let is_large = link.reader.left().is_none_or(|left| left > SMALL_BYTES as u64);
        let is_early = is_large && link.is_uploading();
        let streamed = Self { link: Some(link), home, before_the_end: None, last: None };
        if !is_early {
            return body::stream(streamed);
        }
        // hyper polls a body only while the caller reads, and many read only after they have sent.
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(streamed.feed(sender));
        body::from_task(receiver)
    }

    /// Goes on with the upload while a piece waits for the caller.
    async fn feed(mut self, sender: mpsc::Sender<Fed>) {
        let mut goes_on = true;
        while goes_on {
            let frame = tokio::select! {
                frame = self.frame() => frame,
                () = sender.closed() => return,
            };
            goes_on = matches!(frame, Some(Ok(_)));
            let mut passing = pin!(sender.send(frame));
            let uploading = poll_fn(|cx| {
                if let Some(link) = &mut self.link
                    && let Poll::Ready(Err(cause)) = link.poll_send(cx)
                {
                    self.fail(cause.into());
                }
                passing.as_mut().poll(cx)
            });
            goes_on &= uploading.await.is_ok();
        }
    }

    fn fail(&mut self, cause: Fault) {
        let failing = sleep(GRACE).map(|()| Err(broken(cause)));
        (self.link, self.before_the_end) = (None, Some(failing.boxed()));
    }

    fn end(&mut self) {
        let Some(link) = self.link.take() else { return };
        if link.must_flush() {
            self.before_the_end = Some(link.flush().map_err(broken).boxed());
        } else if let Some((pool, destination)) = self.home.take() {
            link.rest(&pool, destination);
        }
    }
}

fn broken(cause: Fault) -> BodyError {
    debug!(%cause, "an answer broke off");
    BodyError::Broken
}

impl Body for Streamed {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if let Some(link) = &mut self.link {
            match ready!(link.poll_piece(cx)) {
                Ok(Some(piece)) if link.reader.left() != Some(0) => {
                    return Poll::Ready(Some(Ok(Frame::data(piece))));
                }
                Ok(last) => {
                    self.last = last;
                    self.end();
                }
                Err(cause) => self.fail(cause),
            }
        }
        if let Some(wait) = &mut self.before_the_end {
            let outcome = ready!(wait.as_mut().poll(cx));
            self.before_the_end = None;
            outcome?;
        }
        Poll::Ready(self.last.take().map(|last| Ok(Frame::data(last))))
    }

    fn size_hint(&self) -> SizeHint {
        let left = self.link.as_ref().and_then(|link| link.reader.left());
        left.map_or_else(SizeHint::new, SizeHint::with_exact)
    }

    fn is_end_stream(&self) -> bool {
        self.link.is_none() && self.before_the_end.is_none() && self.last.is_none()
    }
}
