//! A request's body, which tells the listener whether it was read to its end.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

pub struct RequestBody {
    inner: Incoming,
    progress: Progress,
}

/// Holds nothing for a request without a body.
#[derive(Clone)]
pub struct Progress(Option<Arc<AtomicBool>>);

impl RequestBody {
    pub fn new(inner: Incoming) -> Self {
        Self { progress: Progress((!inner.is_end_stream()).then(Arc::default)), inner }
    }

    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }
}

impl Progress {
    pub fn is_complete(&self) -> bool {
        self.0.as_ref().is_none_or(|complete| complete.load(SeqCst))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = ready!(Pin::new(&mut self.inner).poll_frame(cx));
        if let Some(complete) = &self.progress.0
            && (frame.is_none() || self.inner.is_end_stream())
        {
            complete.store(true, SeqCst);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
