//! Limits on what waits for an HTTP/2 caller, who can stop reading one stream without blocking the
//! socket.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream::poll_fn;
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, rt::Executor};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{error::Elapsed, timeout},
};
use tokio_util::sync::CancellationToken;

use super::body::{self, Body, BodyError, Streaming};

/// h2 limits the bytes that wait, but not their pieces, each of which costs memory.
const WAITING_PIECES: usize = 4;

tokio::task_local! {
    static RESET: CancellationToken;
}

/// Runs each stream as a task that can be ended. hyper does not look at a body while the caller
/// takes nothing, so no error in the body could free what it holds.
#[derive(Clone)]
pub struct Streams;

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Streams {
    fn execute(&self, stream: F) {
        let (reset, stream) = (CancellationToken::new(), Box::pin(stream));
        tokio::spawn(RESET.scope(reset.clone(), reset.run_until_cancelled_owned(stream)));
    }
}

/// Passes `source` on, and resets the current stream once its caller takes nothing for `limit`.
pub fn pump(source: Streaming, limit: Duration) -> Body {
    let ((sender, mut receiver), reset) = (mpsc::unbounded_channel(), RESET.try_get());
    tokio::spawn(async move {
        if let (Err(_), Ok(reset)) = (feed(source, sender, limit).await, reset) {
            reset.cancel();
        }
    });
    // The end of the body is a message, so that a task which gave up is not taken for one.
    body::stream(StreamBody::new(poll_fn(move |cx| {
        receiver.poll_recv(cx).map(|sent| sent.unwrap_or(Some(Err(BodyError::TooSlow))))
    })))
}

async fn feed(
    mut source: Streaming,
    sender: mpsc::UnboundedSender<Option<Result<Frame<Bytes>, BodyError>>>,
    limit: Duration,
) -> Result<(), Elapsed> {
    let places = Arc::new(Semaphore::new(WAITING_PIECES));
    let place = || timeout(limit, places.clone().acquire_owned());
    let last = loop {
        let _place = place().await?.ok();
        let frame = tokio::select! {
            frame = source.frame() => frame,
            () = sender.closed() => return Ok(()),
        };
        let Some(Ok(frame)) = frame else { break frame };
        let waiting = frame.map_data(|data| Bytes::from_owner(Waiting { data, _place }));
        let _ = sender.send(Some(Ok(waiting)));
    };
    // Until the last pieces have left, `source` keeps the request counted, and a reset can free them.
    let mut returned = Vec::new();
    while last.is_none() && returned.len() < WAITING_PIECES {
        returned.push(place().await?);
    }
    drop(source);
    let _ = sender.send(last);
    timeout(limit, sender.closed()).await
}

/// A piece that keeps its place until it has been sent.
struct Waiting {
    data: Bytes,
    _place: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Waiting {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
