//! The body of an outgoing request. Its framing comes from the body alone, never from a caller's header.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Request, header::CONTENT_LENGTH};
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::{
    gateway::error::ApiError,
    net::body::{self, Body, BodyError, SMALL_BYTES},
};

/// A handle on an upload that hyper has taken over.
#[derive(Clone)]
pub struct Progress {
    /// Changes with each piece.
    is_complete: watch::Receiver<bool>,
    cut: CancellationToken,
}

impl Progress {
    /// Whether hyper has the last piece.
    pub fn is_complete(&self) -> bool {
        *self.is_complete.borrow()
    }

    /// Waits for the next piece. False if there will be none.
    pub async fn advances(&mut self) -> bool {
        self.is_complete.changed().await.is_ok()
    }

    /// Fails the upload when hyper next asks for a piece.
    pub fn cut(&self) {
        self.cut.cancel();
    }
}

pub enum Payload {
    Whole(Bytes),
    /// Passed on as it arrives.
    Upload {
        /// Absent once it has begun to leave.
        body: Option<Body>,
        progress: Progress,
    },
}

impl Payload {
    pub fn upload(
        body: impl HttpBody<Data = Bytes, Error = BodyError> + Send + Unpin + 'static,
    ) -> Self {
        let ((sender, is_complete), cut) = (watch::channel(false), CancellationToken::new());
        let tracked = Tracked {
            remaining: body.size_hint().exact(),
            body,
            is_complete: sender,
            cut: Box::pin(cut.clone().cancelled_owned()),
        };
        Self::Upload { body: Some(body::stream(tracked)), progress: Progress { is_complete, cut } }
    }

    pub fn is_upload(&self) -> bool {
        matches!(self, Self::Upload { .. })
    }

    /// Whether it fits in the socket's buffer, and so has left before any response can arrive.
    pub fn is_small(&self) -> bool {
        matches!(self, Self::Whole(bytes) if bytes.len() <= SMALL_BYTES)
    }

    /// `None` unless it is an upload.
    pub fn progress(&self) -> Option<Progress> {
        match self {
            Self::Whole(_) => None,
            Self::Upload { progress, .. } => Some(progress.clone()),
        }
    }

    /// An upload can be attached only once.
    pub(super) fn attach_to(&mut self, head: &Request<()>) -> Result<Request<Body>, ApiError> {
        let body = match self {
            Self::Whole(bytes) => body::whole(bytes.clone()),
            Self::Upload { body, .. } => body.take().ok_or(ApiError::ServerFailed)?,
        };
        let mut request = head.clone().map(|()| body);
        // hyper gives an empty body no length, and some servers refuse a write that has none.
        if request.body().is_end_stream() && !request.method().is_safe() {
            request.headers_mut().insert(CONTENT_LENGTH, 0.into());
        }
        Ok(request)
    }
}

/// A body that reports its progress, and fails if it belies its length. hyper would cut it to fit.
struct Tracked<B> {
    body: B,
    remaining: Option<u64>,
    is_complete: watch::Sender<bool>,
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl<B: HttpBody<Data = Bytes, Error = BodyError> + Unpin> HttpBody for Tracked<B> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if self.cut.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Some(Err(BodyError::Broken)));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        if let Some(remaining) = &mut self.remaining {
            let rest = match &frame {
                Some(frame) => remaining.checked_sub(frame.data_ref().map_or(0, Bytes::len) as u64),
                None => (*remaining == 0).then_some(0),
            };
            *remaining = rest.ok_or(BodyError::Broken)?;
        }
        // hyper asks for nothing after the declared length, or after trailers.
        let is_last = self.remaining == Some(0) || frame.as_ref().is_none_or(Frame::is_trailers);
        self.is_complete.send_replace(is_last || self.body.is_end_stream());
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
