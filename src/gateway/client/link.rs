//! One HTTP/1.1 connection, driven by the task whose request it carries.
//!
//! hyper expects a task for each connection. Handing every request and answer over to one costs more
//! than all of the gateway's decisions together.

use std::{
    future::poll_fn,
    io,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use http::{Request, Response};
use hyper::{
    body::{Body as _, Incoming},
    client::conn::{TrySendError, http1},
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    task::unconstrained,
    time::timeout,
};

use super::{
    Destination, Pool,
    streamed::{Streamed, Then},
};
use crate::net::body::{self, Body, BodyError};

/// Bounds an answer's head, and what is held of a body at one time.
const BUFFER_BYTES: usize = 128 << 10;

/// For the rest of an upload, once its answer is complete.
const FLUSH_LIMIT: Duration = Duration::from_secs(600);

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
    pub fn drive(&mut self, cx: &mut Context) {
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
                if let Some(pool) = pool {
                    self.rest(pool, destination);
                }
                return body::whole(
                    first.and_then(|it| it.ok()?.into_data().ok()).unwrap_or_default(),
                );
            }
            let then = pool.map_or(Then::Close, |pool| Then::Rest(pool.clone(), destination));
            body::stream(Streamed::new(first, body, self, then))
        })
    }

    /// For the answer to an upload, which may come before all of that has left. Success does not end
    /// until it has. Only closing the connection tells when that is, so it is not used again.
    pub async fn finish(self, response: Response<Incoming>) -> Result<Response<Body>, BodyError> {
        let then = if response.status().is_success() { Then::Flush } else { Then::Close };
        if !response.body().is_end_stream() {
            return Ok(response.map(|body| body::stream(Streamed::new(None, body, self, then))));
        }
        if matches!(then, Then::Flush) {
            self.flush().await?;
        }
        Ok(response.map(|_| body::whole("")))
    }

    /// The other end has answered, so it is free to close. Only the caller's side can fail.
    pub async fn flush(self) -> Result<(), BodyError> {
        drop(self.sender);
        let Ok(Some(driver)) = self.driver.into_inner() else { return Ok(()) };
        match timeout(FLUSH_LIMIT, driver).await {
            Err(_) => Err(BodyError::TooSlow),
            Ok(Err(error)) if error.is_user() => Err(BodyError::Broken),
            Ok(_) => Ok(()),
        }
    }

    pub fn rest(mut self, pool: &Pool, destination: Destination) {
        self.drive(&mut nobody());
        if self.sender.is_ready() {
            pool.put(destination, self);
        }
    }
}

fn nobody() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

#[cfg(test)]
mod tests {
    use http::header::TRANSFER_ENCODING;
    use http_body_util::StreamBody;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt, duplex},
        time::Instant,
    };

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_upload_that_outlasts_its_answer_is_given_up() {
        let (ours, mut theirs) = duplex(1024);
        let mut link = Link::over(ours).await.unwrap();
        let endless = body::stream(StreamBody::new(futures_util::stream::pending()));
        let request = Request::post("/").header(TRANSFER_ENCODING, "chunked").body(endless);
        let (answer, ()) = tokio::join!(link.send(request.unwrap()), async {
            theirs.read_u8().await.unwrap();
            theirs.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        });
        let began = Instant::now();
        assert_eq!(link.finish(answer.unwrap()).await.err(), Some(BodyError::TooSlow));
        assert_eq!(began.elapsed(), FLUSH_LIMIT);
    }
}
