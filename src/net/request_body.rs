//! A request's body, which tells the listener whether it was read to its end, and leaves it the rest.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::timeout;

const SMALL_BYTES: u64 = 16 << 10;
const SMALL_WAIT: Duration = Duration::from_millis(200);

pub struct RequestBody {
    /// Absent only while this is dropped.
    inner: Option<Incoming>,
    progress: Progress,
}

/// Holds nothing for a request without a body.
#[derive(Clone)]
pub struct Progress(Option<Arc<Mutex<State>>>);

#[derive(Default)]
enum State {
    #[default]
    Incomplete,
    Complete,
    /// The handler has dropped it with only this much to come.
    Small(Incoming),
}

impl RequestBody {
    pub fn new(inner: Incoming) -> Self {
        Self { progress: Progress((!inner.is_end_stream()).then(Arc::default)), inner: Some(inner) }
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        let is_small = |rest: &Incoming| {
            !rest.is_end_stream()
                && rest.size_hint().upper().is_some_and(|bytes| bytes <= SMALL_BYTES)
        };
        if let Some(rest) = self.inner.take().filter(is_small) {
            self.progress.replace(State::Small(rest));
        }
    }
}

impl Progress {
    fn replace(&self, new: State) -> State {
        let Some(state) = &self.0 else { return State::Complete };
        std::mem::replace(&mut state.lock().unwrap_or_else(PoisonError::into_inner), new)
    }

    pub fn was_read(self) -> bool {
        matches!(self.replace(State::Incomplete), State::Complete)
    }

    /// Gives a small body that was left unread a moment to arrive. h2 resets a stream whose request has
    /// not ended, and curl 7 then loses the response.
    pub async fn discard_small_rest(self) {
        if let State::Small(mut rest) = self.replace(State::Incomplete) {
            let ended = async { while let Some(Ok(_)) = rest.frame().await {} };
            let _ = timeout(SMALL_WAIT, ended).await;
        }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let Some(inner) = &mut self.inner else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(inner).poll_frame(cx));
        if frame.is_none() || self.is_end_stream() {
            self.progress.replace(State::Complete);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or_else(SizeHint::default, Body::size_hint)
    }
}
