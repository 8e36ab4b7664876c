//! One request and its answer on one connection.

use std::{
    cell::RefCell,
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use http::Response;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    task::coop::{poll_proceed, unconstrained},
    time::timeout,
};

use super::{
    Destination, Pool,
    reader::{MAX_OVERHEAD_BYTES, Reader, Unreadable},
    request::{Request, Upload},
};
use crate::net::body::BodyError;

/// For the rest of a request, once its answer is complete.
const FLUSH_LIMIT: Duration = Duration::from_secs(600);

thread_local! {
    /// One for all connections, so that a quiet one has none, and it stays in the cache.
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 64 << 10]);
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

pub type Socket = Box<dyn Stream>;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Network(#[from] io::Error),
    #[error(transparent)]
    Answer(#[from] Unreadable),
    #[error(transparent)]
    Caller(#[from] BodyError),
}

/// The other end may answer before it has read the request, so sending goes on beside reading.
pub struct Link {
    socket: Socket,
    unsent: Bytes,
    upload: Option<Upload>,
    sending: Sending,
    is_success: bool,
    pub reader: Reader,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sending {
    UnderWay,
    Done,
    /// The other end has closed. What it answered may still be there.
    Refused,
    /// Likewise, but some of that may be lost. The kernel says so only once, and then reports an end.
    Reset,
}

/// Whether a connection that has been waiting is still open, and has said nothing unasked.
pub async fn is_quiet(socket: &mut Socket) -> bool {
    // Or tokio may report silence only to give other tasks a turn.
    unconstrained(poll_fn(|cx| Poll::Ready(poll_read(socket, cx, |_| ()).is_pending()))).await
}

fn poll_read<T>(
    socket: &mut Socket,
    cx: &mut Context,
    with: impl FnOnce(&[u8]) -> T,
) -> Poll<io::Result<T>> {
    READ_BUFFER.with_borrow_mut(|buffer| {
        let mut buffer = ReadBuf::new(buffer);
        Pin::new(socket).poll_read(cx, &mut buffer).map_ok(|()| with(buffer.filled()))
    })
}

impl Link {
    pub fn new(socket: Socket, request: &mut Request) -> Self {
        let (unsent, upload) = (request.start.clone(), request.upload.take());
        Self {
            socket,
            unsent,
            upload,
            sending: Sending::UnderWay,
            is_success: false,
            reader: Reader::default(),
        }
    }

    pub fn poll_head(&mut self, cx: &mut Context) -> Poll<Result<Response<()>, Fault>> {
        let _ = self.poll_send(cx)?;
        loop {
            ready!(self.poll_fill(cx))?;
            if let Some(head) = self.reader.head()? {
                self.is_success = head.status().is_success();
                return Poll::Ready(Ok(head));
            }
        }
    }

    /// `None` at the body's end.
    pub fn poll_piece(&mut self, cx: &mut Context) -> Poll<Result<Option<Bytes>, Fault>> {
        let _ = self.poll_send(cx)?;
        loop {
            // One read may hold thousands of pieces, and other tasks must get their turns between them.
            ready!(poll_proceed(cx)).made_progress();
            let piece = self.reader.piece()?;
            if piece.is_some() || self.reader.left() == Some(0) {
                return Poll::Ready(Ok(piece));
            }
            ready!(self.poll_fill(cx))?;
        }
    }

    pub fn is_uploading(&self) -> bool {
        self.upload.is_some() && self.sending == Sending::UnderWay
    }

    /// Success does not end until all of the request has left.
    pub fn must_flush(&self) -> bool {
        self.is_success && self.sending == Sending::UnderWay
    }

    /// Sends the rest. The other end has answered, so it is free to close.
    pub async fn flush(mut self) -> Result<(), Fault> {
        let mut unasked = 0;
        let flushed = poll_fn(|cx| {
            if self.poll_send(cx)?.is_pending() {
                while let Ok(more @ 1..) = ready!(poll_read(&mut self.socket, cx, <[u8]>::len)) {
                    unasked += more;
                    if unasked > MAX_OVERHEAD_BYTES {
                        return Poll::Ready(Err(Unreadable::Overhead.into()));
                    }
                }
            }
            Poll::Ready(Ok(()))
        });
        timeout(FLUSH_LIMIT, flushed).await.map_err(io::Error::from)?
    }

    /// Takes no more from the caller, and waits until the other end answers or closes. Returns whether
    /// it closed only because the request was cut short.
    pub async fn see_out(mut self) -> bool {
        let has_more = self.upload.take().is_some_and(|it| !it.is_spent());
        let is_cut = has_more && self.sending == Sending::UnderWay;
        if is_cut {
            // Or it would wait for the rest.
            let _ = self.socket.shutdown().await;
            self.sending = Sending::Done;
        }
        poll_fn(|cx| self.poll_head(cx)).await.is_err() && is_cut
    }

    /// Keeps the connection if it can carry another request. The other end may have left an upload unread.
    pub fn rest(self, pool: &Pool, destination: Destination) {
        let was_read = self.sending == Sending::Done && self.upload.is_none();
        if was_read && self.reader.allows_another() {
            pool.put(destination, self.socket);
        }
    }

    /// After a 101: the connection, and what has been read of the new protocol.
    pub fn into_switched(self) -> (Socket, Bytes) {
        (self.socket, self.reader.into_rest())
    }

    fn poll_fill(&mut self, cx: &mut Context) -> Poll<Result<(), Fault>> {
        let feed = |bytes: &[u8]| match (bytes, self.sending) {
            ([], Sending::Reset) => Err(Unreadable::CutOff),
            _ => self.reader.feed(bytes),
        };
        Poll::Ready(Ok(ready!(poll_read(&mut self.socket, cx, feed))??))
    }

    pub fn poll_send(&mut self, cx: &mut Context) -> Poll<Result<(), BodyError>> {
        while self.sending == Sending::UnderWay {
            if let Err(error) = ready!(self.poll_write(cx)) {
                let is_orderly = error.kind() == io::ErrorKind::BrokenPipe;
                self.sending = if is_orderly { Sending::Refused } else { Sending::Reset };
            } else if let Some(upload) = &mut self.upload
                && let Some(next) = ready!(upload.poll_next(cx))?
            {
                self.unsent = next;
            } else {
                self.sending = Sending::Done;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.unsent.advance(written),
            }
        }
        self.unsent = Bytes::new();
        Pin::new(&mut self.socket).poll_flush(cx)
    }
}
