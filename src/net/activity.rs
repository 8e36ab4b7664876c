//! Keeps a client from holding a connection that it does not use.
//!
//! hyper has one timer for both a slow request head and an idle connection, none for HTTP/2, and
//! it closes without a word. Here the first is short and ends in a 408, and the second is long.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Sleep, sleep},
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::server::TlsStream;

use super::{connections::Connection, frames::Frames, metered::Metered};

/// Longer than Go's 90 s and the SDKs' 30 s, so that the client is the one to close and no request
/// meets a closing connection.
const IDLE: Duration = Duration::from_secs(120);

/// Closing a socket with unread input resets it, and the client may then never see our refusal.
const LINGER: Duration = Duration::from_secs(2);

const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\n\
    connection: close\r\ncontent-type: application/json\r\n\r\n\
    {\"code\":\"REQUEST_TIMEOUT\",\"message\":\"The request's headers did not arrive in time.\"}";

/// What one connection is doing.
pub struct Activity {
    head_limit: Duration,
    opened: Instant,
    /// Milliseconds after `opened`. It counts only while no request is being served.
    deadline: AtomicU64,
    requests: AtomicUsize,
    reading_head: AtomicBool,
    owes_408: AtomicBool,
    ends_by_closing: AtomicBool,
}

pub enum Expiry {
    Idle,
    /// Poll the connection once more, and it sends the 408.
    SlowHead,
}

impl Activity {
    pub fn new(head_limit: Duration) -> Arc<Self> {
        Arc::new(Self {
            head_limit,
            opened: Instant::now(),
            deadline: AtomicU64::new(head_limit.as_millis() as u64),
            requests: AtomicUsize::new(0),
            reading_head: AtomicBool::new(false),
            owes_408: AtomicBool::new(false),
            ends_by_closing: AtomicBool::new(false),
        })
    }

    pub fn begin_request(self: &Arc<Self>) -> Busy {
        self.requests.fetch_add(1, SeqCst);
        self.reading_head.store(false, SeqCst);
        Busy(self.clone())
    }

    pub async fn expired(&self) -> Expiry {
        // No deadline is ever set nearer than this, so sleeping this long misses none.
        let horizon = self.head_limit.min(IDLE);
        loop {
            let mut left = horizon;
            if self.requests.load(SeqCst) == 0 {
                let deadline = Duration::from_millis(self.deadline.load(SeqCst));
                left = left.min(deadline.saturating_sub(self.opened.elapsed()));
            }
            if left.is_zero() {
                let slow = self.reading_head.load(SeqCst);
                self.owes_408.store(slow, SeqCst);
                return if slow { Expiry::SlowHead } else { Expiry::Idle };
            }
            sleep(left).await;
        }
    }

    fn allow(&self, time: Duration) {
        self.deadline.store((self.opened.elapsed() + time).as_millis() as u64, SeqCst);
    }

    fn http1_bytes_arrived(&self) {
        if self.requests.load(SeqCst) == 0 && !self.reading_head.swap(true, SeqCst) {
            self.allow(self.head_limit);
        }
    }
}

/// Marks the connection as in use until dropped.
pub struct Busy(Arc<Activity>);

impl Busy {
    /// Only the connection's end will tell the caller that the response is whole, as in HTTP/1.0. So any
    /// end but an orderly one is to be a reset.
    pub fn ends_by_closing(&self) {
        self.0.ends_by_closing.store(true, SeqCst);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.allow(IDLE);
        self.0.requests.fetch_sub(1, SeqCst);
    }
}

/// A caller's connection, with or without TLS.
pub trait OverTcp: AsyncRead + AsyncWrite + Unpin {
    fn tcp(&self) -> SockRef<'_>;
}

impl OverTcp for Pin<Box<TimeoutWriter<Metered>>> {
    fn tcp(&self) -> SockRef<'_> {
        (&TimeoutWriter::get_ref(self).stream).into()
    }
}

impl<T: OverTcp> OverTcp for Box<TlsStream<T>> {
    fn tcp(&self) -> SockRef<'_> {
        self.get_ref().0.tcp()
    }
}

/// A connection that reports to its [`Activity`], and tells its [`Connection`] what its frames cost.
pub struct Monitored<T> {
    io: T,
    activity: Arc<Activity>,
    connection: Arc<Connection>,
    frames: Frames,
    /// Known from the first bytes. HTTP/2 clients send frames between requests, too.
    http2: Option<bool>,
    lingering: Option<Pin<Box<Sleep>>>,
}

impl<T> Monitored<T> {
    pub fn new(io: T, activity: Arc<Activity>, connection: Arc<Connection>) -> Self {
        Self { io, activity, connection, frames: Frames::default(), http2: None, lingering: None }
    }
}

impl<T: OverTcp> AsyncRead for Monitored<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.activity.owes_408.load(SeqCst) {
            // One attempt: a client that does not read gets no more of our time.
            let _ = Pin::new(&mut self.io).poll_write(cx, TOO_SLOW);
            let _ = Pin::new(&mut self.io).poll_shutdown(cx);
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        let start = buf.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        let bytes = &buf.filled()[start..];
        if !bytes.is_empty() && !*self.http2.get_or_insert(bytes.starts_with(b"PRI ")) {
            self.activity.http1_bytes_arrived();
        }
        self.frames.read(bytes);
        self.connection.decoded(self.frames.bytes().ok_or(io::ErrorKind::InvalidData)?);
        Poll::Ready(Ok(()))
    }
}

impl<T: OverTcp> AsyncWrite for Monitored<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.activity.ends_by_closing.load(SeqCst) {
            self.io.tcp().set_linger(Some(Duration::ZERO))?;
        }
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { io, lingering, activity, .. } = self.get_mut();
        if activity.ends_by_closing.swap(false, SeqCst) {
            io.tcp().set_linger(None)?;
        }
        if lingering.is_none() {
            ready!(Pin::new(&mut *io).poll_shutdown(cx))?;
        }
        let timer = lingering.get_or_insert_with(|| Box::pin(sleep(LINGER)));
        let mut scratch = [0; 8192];
        while timer.as_mut().poll(cx).is_pending() {
            let mut discarded = ReadBuf::new(&mut scratch);
            let read = ready!(Pin::new(&mut *io).poll_read(cx, &mut discarded));
            if read.is_err() || discarded.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    const HEAD: Duration = Duration::from_secs(10);

    async fn time_to_expiry(activity: &Activity) -> (u64, bool) {
        let start = Instant::now();
        let expiry = activity.expired().await;
        (start.elapsed().as_secs(), matches!(expiry, Expiry::SlowHead))
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_client_is_dropped_after_the_head_limit() {
        assert_eq!(time_to_expiry(&Activity::new(HEAD)).await, (10, false));
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_may_last_for_ever_and_the_idle_limit_follows() {
        let activity = Activity::new(HEAD);
        let busy = activity.begin_request();
        assert!(timeout(IDLE * 100, activity.expired()).await.is_err());
        drop(busy);
        assert_eq!(time_to_expiry(&activity).await, (120, false));
    }

    #[tokio::test(start_paused = true)]
    async fn dripping_a_second_head_does_not_extend_its_limit() {
        let activity = Activity::new(HEAD);
        drop(activity.begin_request());
        for _ in 0..3 {
            activity.http1_bytes_arrived();
            sleep(Duration::from_secs(2)).await;
        }
        assert_eq!(time_to_expiry(&activity).await, (4, true));
    }
}
