//! The body of an outgoing request. Its framing comes from the body alone, never from a caller's header.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Method, Request, header::CONTENT_LENGTH};
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use tokio::sync::watch;

use crate::{
    gateway::error::ApiError,
    net::body::{self, Body, BodyError, SMALL_BYTES},
};

/// Changes with each piece of an upload, and is true once hyper has the last.
pub type Progress = watch::Receiver<bool>;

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
        let (sender, progress) = watch::channel(false);
        let tracked = Tracked { remaining: body.size_hint().exact(), body, progress: sender };
        Self::Upload { body: Some(body::stream(tracked)), progress }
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
        if request.body().is_end_stream() && request.method() != Method::GET {
            request.headers_mut().insert(CONTENT_LENGTH, 0.into());
        }
        Ok(request)
    }
}

/// A body that reports its progress, and fails if it belies its length. hyper would cut it to fit.
struct Tracked<B> {
    body: B,
    remaining: Option<u64>,
    progress: watch::Sender<bool>,
}

impl<B: HttpBody<Data = Bytes, Error = BodyError> + Unpin> HttpBody for Tracked<B> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        if let Some(remaining) = &mut self.remaining {
            let rest = match &frame {
                Some(frame) => remaining.checked_sub(frame.data_ref().map_or(0, Bytes::len) as u64),
                None => (*remaining == 0).then_some(0),
            };
            *remaining = rest.ok_or(BodyError::Broken)?;
        }
        self.progress.send_replace(frame.is_none() || self.body.is_end_stream());
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
