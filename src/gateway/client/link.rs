//! One HTTP/1.1 connection, driven by the task whose request it carries.
//!
//! hyper expects a task for each connection. Handing every request and answer over to one costs more
//! than all of the gateway's decisions together.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::{Request, Response};
use hyper::{
    body::{Body as HttpBody, Frame, Incoming, SizeHint},
    client::conn::{TrySendError, http1},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::unconstrained,
};

use super::{Destination, Pool};
use crate::net::body::{self, Body, BodyError};

/// Bounds an answer's head, and what is held of a body at one time.
const BUFFER_BYTES: usize = 128 << 10;

type Driver = Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>;

pub struct Link {
    sender: http1::SendRequest<Body>,
    /// Does all reading and writing. Absent once the connection has ended. Only ever borrowed
    /// mutably; the mutex lets a pool hold it.
    driver: std::sync::Mutex<Option<Driver>>,
}

impl Link {
    pub async fn over(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> io::Result<Self> {
        let handshake = http1::Builder::new()
            .writev(false)
            .max_buf_size(BUFFER_BYTES)
            .handshake(TokioIo::new(io));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        let driver: Driver = Box::pin(connection.with_upgrades());
        Ok(Self { sender, driver: Some(driver).into() })
    }

    /// An error reaches the answer or its body too, so it needs no handling here.
    fn drive(&mut self, cx: &mut Context) {
        if let Ok(driver) = self.driver.get_mut() {
            driver.take_if(|driver| driver.as_mut().poll(cx).is_ready());
        }
    }

    pub async fn send(
        &mut self,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Body>>> {
        // The answer can only arrive while we drive, so it need not wake us. Nor may it be put off.
        let mut answer = pin!(unconstrained(self.sender.try_send_request(request)));
        poll_fn(|cx| {
            self.drive(cx);
            answer.as_mut().poll(&mut nobody())
        })
        .await
    }

    /// A body that came with its head is handed over whole. Any other takes the connection along.
    pub fn deliver(
        self,
        response: Response<Incoming>,
        pool: Option<&Arc<Pool>>,
        destination: Destination,
    ) -> Response<Body> {
        response.map(|mut body| {
            let first = match Pin::new(&mut body).poll_frame(&mut nobody()) {
                Poll::Ready(Some(frame)) => Some(frame),
                _ => None,
            };
            if body.is_end_stream() && !matches!(first, Some(Err(_))) {
                pool.into_iter().zip([self]).for_each(|(pool, link)| link.rest(pool, destination));
                return body::whole(
                    first.and_then(|it| it.ok()?.into_data().ok()).unwrap_or_default(),
                );
            }
            body::stream(Streamed {
                first,
                body,
                link: Some(self),
                pool: pool.cloned(),
                destination,
            })
        })
    }

    /// A connection that is still sending an upload is not ready, and closes.
    fn rest(mut self, pool: &Pool, destination: Destination) {
        self.drive(&mut nobody());
        if self.sender.is_ready() {
            pool.put(destination, self);
        }
    }
}

fn nobody() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

/// Dropped before its end, it closes the connection.
struct Streamed {
    first: Option<hyper::Result<Frame<Bytes>>>,
    body: Incoming,
    link: Option<Link>,
    pool: Option<Arc<Pool>>,
    destination: Destination,
}

impl HttpBody for Streamed {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        let Self { first, body, link, pool, destination } = self.get_mut();
        link.iter_mut().for_each(|link| link.drive(cx));
        let frame = match first.take() {
            None => ready!(Pin::new(&mut *body).poll_frame(cx)),
            first => first,
        };
        if (frame.is_none() || body.is_end_stream())
            && let Some((link, pool)) = link.take().zip(pool.as_ref())
        {
            link.rest(pool, *destination);
        }
        Poll::Ready(frame.map(|frame| frame.map_err(|_| BodyError::Broken)))
    }

    fn size_hint(&self) -> SizeHint {
        let held = self.first.iter().flatten().filter_map(Frame::data_ref).map(Bytes::len);
        let held = held.sum::<usize>() as u64;
        self.body
            .size_hint()
            .exact()
            .map_or_else(SizeHint::new, |it| SizeHint::with_exact(it + held))
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.body.is_end_stream()
    }
}
