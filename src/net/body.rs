//! HTTP bodies, and the limits on reading them.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{BufMut, Bytes};
use futures_util::stream::poll_fn;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Either, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use tokio::{
    sync::mpsc,
    time::{Sleep, sleep, timeout},
};

/// A response of this size may wait for its caller with nothing to count it.
pub const SMALL_BYTES: usize = 16 << 10;

/// Held whole, or passed on as it arrives.
pub type Body = Either<Full<Bytes>, Streaming>;

pub type Streaming = UnsyncBoxBody<Bytes, BodyError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BodyError {
    #[error("the body is larger than the limit")]
    TooLarge,
    #[error("the body did not arrive in time")]
    TooSlow,
    #[error("the body was cut off or badly framed")]
    Broken,
}

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Either::Left(Full::new(bytes.into()))
}

pub fn stream(body: impl HttpBody<Data = Bytes, Error = BodyError> + Send + 'static) -> Body {
    Either::Right(body.boxed_unsync())
}

/// What a task sends of a body. The end is a message too, so that a task which gave up is not taken
/// for one.
pub type Fed = Option<Result<Frame<Bytes>, BodyError>>;

pub fn from_task(mut receiver: mpsc::Receiver<Fed>) -> Body {
    stream(StreamBody::new(poll_fn(move |cx| {
        receiver.poll_recv(cx).map(|sent| sent.unwrap_or(Some(Err(BodyError::Broken))))
    })))
}

pub fn json(status: StatusCode, value: &impl serde::Serialize) -> Response<Body> {
    // Cannot fail: every key is a string.
    let text = serde_json::to_vec(value).unwrap_or_default();
    let mut response = Response::new(whole(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

pub fn no_content() -> Response<Body> {
    let mut response = Response::new(whole(""));
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

/// For a response to `HEAD`. Over HTTP/2, hyper would send the body.
pub fn leave_out(response: &mut Response<Body>) {
    let body = std::mem::replace(response.body_mut(), whole(""));
    if let Some(length) = body.size_hint().exact().filter(|length| *length > 0) {
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
}

/// Reads all of a body. A declared length over the limit is refused before a byte is read.
pub fn read(
    body: impl HttpBody<Data = Bytes> + Unpin,
    limit: usize,
    time: Duration,
) -> impl Future<Output = Result<Bytes, BodyError>> {
    read_while(body, limit, time, |_| true)
}

/// The body is also too large once there is no `room` for the bytes that have arrived.
pub async fn read_while(
    mut body: impl HttpBody<Data = Bytes> + Unpin,
    limit: usize,
    time: Duration,
    mut room: impl FnMut(usize) -> bool,
) -> Result<Bytes, BodyError> {
    if body.is_end_stream() {
        return Ok(Bytes::new());
    }
    if body.size_hint().lower() > limit as u64 {
        return Err(BodyError::TooLarge);
    }
    let reading = async {
        // Copied into one buffer: kept apart, tiny chunks would each pin a whole read buffer.
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|_| BodyError::Broken)?.into_data().unwrap_or_default();
            let arrived = bytes.len() + data.len();
            if arrived > limit || !room(arrived) {
                return Err(BodyError::TooLarge);
            }
            if bytes.is_empty() && body.is_end_stream() {
                return Ok(data);
            }
            bytes.put(data);
        }
        Ok(bytes.into())
    };
    timeout(time, reading).await.unwrap_or(Err(BodyError::TooSlow))
}

/// Puts limits on a body that is still arriving.
pub fn relay(body: Body, limit: impl FnOnce(Relay<Streaming>) -> Relay<Streaming>) -> Body {
    let Either::Right(frames) = body else { return body };
    stream(limit(Relay::new(frames)))
}

/// Keeps `guard` for as long as the body streams, as any but a small one does.
pub fn holding(body: Body, guard: impl Send + 'static) -> Body {
    let frames = match body {
        Either::Right(frames) => frames,
        small if small.size_hint().lower() <= SMALL_BYTES as u64 => return small,
        Either::Left(whole) => whole.map_err(|never| match never {}).boxed_unsync(),
    };
    stream(frames.map_err(move |error| {
        let _held = &guard;
        error
    }))
}

/// A body that is passed on frame by frame, until its sender stalls or it is cut off.
pub struct Relay<B> {
    inner: B,
    stall_limit: Option<Duration>,
    stalled: Option<Pin<Box<Sleep>>>,
    cut: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl<B> Relay<B> {
    pub fn new(inner: B) -> Self {
        Self { inner, stall_limit: None, stalled: None, cut: None }
    }

    /// Only time spent waiting for the sender counts, not time that the receiver takes.
    pub fn stall_limit(self, limit: Duration) -> Self {
        Self { stall_limit: Some(limit), ..self }
    }

    pub fn until(self, cut: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { cut: Some(Box::pin(cut)), ..self }
    }
}

impl<B: HttpBody<Data = Bytes> + Unpin> HttpBody for Relay<B> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        if self.cut.as_mut().is_some_and(|cut| cut.as_mut().poll(cx).is_ready()) {
            self.cut = Some(Box::pin(async {}));
            return Poll::Ready(Some(Err(BodyError::Broken)));
        }
        if let Poll::Ready(frame) = Pin::new(&mut self.inner).poll_frame(cx) {
            self.stalled = None;
            return Poll::Ready(frame.map(|frame| frame.map_err(|_| BodyError::Broken)));
        }
        let Some(limit) = self.stall_limit else { return Poll::Pending };
        ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(limit))).as_mut().poll(cx));
        Poll::Ready(Some(Err(BodyError::TooSlow)))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
