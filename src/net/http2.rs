//! Limits on what waits for an HTTP/2 caller, who can stop reading one stream without blocking the
//! socket.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, Full};
use hyper::{body::Frame, rt::Executor};
use tokio::{
    sync::{Semaphore, mpsc},
    time::{error::Elapsed, timeout},
};
use tokio_util::sync::CancellationToken;

use super::body::{self, Body, Fed, Streaming};

/// h2 limits the bytes that wait, but not their pieces, each of which costs memory.
const WAITING_PIECES: usize = 4;

/// A caller's progress shows only when a whole piece has left.
const PIECE_BYTES: usize = 16 << 10;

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

/// h2 keeps header values for as long as the connection lasts, to compress later ones. A value that
/// shares the buffer it was read into would keep all of that.
pub fn detach(headers: &mut HeaderMap) {
    for value in headers.values_mut() {
        if let Ok(mut copy) = HeaderValue::from_bytes(value.as_bytes()) {
            copy.set_sensitive(value.is_sensitive());
            *value = copy;
        }
    }
}

/// Passes `source` on, and resets the current stream once its caller takes no piece for `limit`.
pub fn pump(source: Streaming, limit: Duration) -> Body {
    let ((sender, receiver), reset) = (mpsc::channel(WAITING_PIECES), RESET.try_get());
    tokio::spawn(async move {
        if let (Err(_), Ok(reset)) = (feed(source, sender, limit).await, reset) {
            reset.cancel();
        }
    });
    body::from_task(receiver)
}

/// A piece is sent only with a slot, so the channel always has room.
async fn feed(
    mut source: Streaming,
    sender: mpsc::Sender<Fed>,
    limit: Duration,
) -> Result<(), Elapsed> {
    let slots = Arc::new(Semaphore::new(WAITING_PIECES));
    let slot = || timeout(limit, slots.clone().acquire_owned());
    let mut rest = Bytes::new();
    let last = loop {
        let _slot = slot().await?.ok();
        if rest.is_empty() {
            let frame = tokio::select! {
                frame = source.frame() => frame,
                () = sender.closed() => return Ok(()),
            };
            let Some(Ok(frame)) = frame else { break frame };
            rest = frame.into_data().unwrap_or_default();
        }
        let piece = Waiting { data: rest.split_to(rest.len().min(PIECE_BYTES)), _slot };
        let _ = sender.send(Some(Ok(Frame::data(Bytes::from_owner(piece))))).await;
    };
    // Until the last pieces have left, `source` keeps the request counted, and a reset can free them.
    let mut returned = Vec::new();
    while returned.len() < WAITING_PIECES {
        returned.push(slot().await?);
    }
    drop(source);
    let _ = sender.send(last).await;
    timeout(limit, sender.closed()).await
}

/// Keeps `guard` until a small response has left. Hundreds can wait on one connection.
pub fn until_sent(whole: Full<Bytes>, guard: impl Send + 'static) -> Body {
    let data = whole.into_inner().unwrap_or_default();
    body::whole(Bytes::from_owner(Waiting { data, _slot: guard }))
}

/// A piece that keeps its slot until it has been sent.
struct Waiting<Slot> {
    data: Bytes,
    _slot: Slot,
}

impl<Slot> AsRef<[u8]> for Waiting<Slot> {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
