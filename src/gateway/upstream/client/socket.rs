//! The socket as hyper gets it: a failed write does not hide the response, and reads are small.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_util::sync::CancellationToken;

/// hyper doubles its buffer after each read that fills it, and keeps that size while a stream is idle.
/// One byte short of 16 KiB, a read never makes it grow past that.
const MAX_READ_BYTES: u64 = (16 << 10) - 1;

/// A peer may refuse an upload and close before it has read it all. hyper gives up at the failed write,
/// and the refusal would be lost. Here that write stays pending, and reading decides the outcome.
pub struct Socket<S> {
    socket: S,
    write_error: Option<io::ErrorKind>,
    /// For whoever waits on a write once hyper has stopped reading.
    write_failed: CancellationToken,
}

impl<S: Unpin> Socket<S> {
    pub fn new(socket: S, write_failed: CancellationToken) -> Self {
        Self { socket, write_error: None, write_failed }
    }

    fn write<T>(
        &mut self,
        cx: &mut Context,
        write: impl FnOnce(Pin<&mut S>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.write_error.is_none() {
            match ready!(write(Pin::new(&mut self.socket), cx)) {
                Err(error) => self.write_error = Some(error.kind()),
                written => return Poll::Ready(written),
            }
            self.write_failed.cancel();
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut (&mut self.socket).take(MAX_READ_BYTES)).poll_read(cx, buf))?;
        // The kernel reports a reset only once. If a write got that report, this end is no orderly one.
        match self.write_error.filter(|kind| *kind != io::ErrorKind::BrokenPipe) {
            Some(kind) if buf.filled().len() == before => Poll::Ready(Err(kind.into())),
            _ => Poll::Ready(Ok(())),
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(cx, |socket, cx| socket.poll_write(cx, buf))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(cx, |socket, cx| socket.poll_write_vectored(cx, bufs))
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(cx, S::poll_flush)
    }

    /// Dropping the socket closes it. A FIN before that could keep the port even if a reset follows.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
