//! Fixtures for the client's tests.

mod pool;
mod responses;
mod uploads;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, SizeHint};
use hyper_util::rt::TokioIo;
use socket2::SockRef;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    join,
    net::TcpListener,
    time::{Instant, timeout},
};
use uuid::Uuid;

use super::{connection::MAX_BUFFER_BYTES, *};
use crate::{net::body::SMALL_BYTES, util::counter::Counter};

const OK: &str = "HTTP/1.1 200 OK\r\n";
const SIZED: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const NO_CONTENT: &str = "HTTP/1.1 204 No Content\r\n\r\n";

/// With the clock paused, this lets every other task run until it has to wait.
async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

fn client() -> Client {
    let destination = Destination { address: ([127, 0, 0, 1], 0).into(), owner: Uuid::nil() };
    Client { pool: Pool::new(8), destination, tls: None, resets: false }
}

/// A connection over a pipe that holds this many bytes, and the server's end.
async fn connected(capacity: usize) -> (Connection, DuplexStream) {
    let (ours, theirs) = duplex(capacity);
    (Connection::over(ours, ConnectionUse::Pooled).await.unwrap(), theirs)
}

/// Puts a connection into the client's pool, and returns the server's end.
async fn pooled(client: &Client) -> DuplexStream {
    let (connection, theirs) = connected(1024).await;
    client.pool.put(client.destination, connection);
    settle().await;
    theirs
}

async fn is_kept(client: &Client) -> bool {
    settle().await;
    client.pool.take(&client.destination).is_some()
}

fn head(method: Method) -> Request<()> {
    Request::builder().method(method).uri("/a?b").body(()).unwrap()
}

fn whole(bytes: &[u8]) -> Payload {
    Payload::Whole(Bytes::copy_from_slice(bytes))
}

/// A body that declares its length, if it has one.
struct Declared(Body, Option<u64>);

impl hyper::body::Body for Declared {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: std::pin::Pin<&mut Self>,
        cx: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        std::pin::Pin::new(&mut self.0).poll_frame(cx).map_err(|_| BodyError::Broken)
    }

    fn size_hint(&self) -> SizeHint {
        self.1.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

enum End {
    Clean,
    Broken,
    Never,
}

fn upload(pieces: &'static [&str], length: Option<u64>, end: End) -> Payload {
    let frames = stream::iter(pieces).map(|piece| Ok(Frame::data(piece.as_bytes().into())));
    let end = match end {
        End::Clean => stream::empty().boxed(),
        End::Broken => {
            sleep(Duration::from_secs(1)).map(|()| Err(BodyError::Broken)).into_stream().boxed()
        }
        End::Never => stream::pending().boxed(),
    };
    Payload::upload(Declared(body::stream(StreamBody::new(frames.chain(end))), length))
}

async fn text(response: Result<Response<Body>, Failure>) -> Result<Response<Bytes>, ApiError> {
    let (head, body) = response.map_err(|failure| failure.error)?.into_parts();
    let body = body.collect().await.map_err(|_| ApiError::ServerFailed)?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

struct Outcome {
    /// What the server had got when it responded.
    sent: String,
    response: Result<Response<Bytes>, ApiError>,
    /// Whether all of the response left the server.
    is_read: bool,
    is_kept: bool,
}

impl Outcome {
    fn body(&self) -> Result<&[u8], &ApiError> {
        self.response.as_ref().map(|response| &response.body()[..])
    }
}

/// One request on a new connection. The server responds once it has begun, and then `closes` or waits.
async fn call(method: Method, mut payload: Payload, response: &str, closes: bool) -> Outcome {
    let (client, head, (connection, mut theirs)) = (client(), head(method), connected(1024).await);
    let pool = client.pool_for(head.method(), ConnectionUse::Pooled, &payload);
    let asking = async {
        let (request, is_upload) = (payload.attach_to(&head)?, payload.is_upload());
        let received = exchange(connection, request, payload.progress(), &[]).await;
        let (received, connection) =
            received.map_err(|error| Failure::of(error.into_error(), false))?;
        client.receive(head.method(), received, connection, is_upload, pool).await
    };
    let (response, (sent, is_read)) = join!(asking.then(text), async {
        let mut sent = Vec::with_capacity(1024);
        settle().await;
        theirs.read_buf(&mut sent).await.unwrap();
        let written = timeout(Duration::from_secs(1), theirs.write_all(response.as_bytes())).await;
        if closes {
            theirs.shutdown().await.unwrap();
        }
        (String::from_utf8(sent).unwrap(), matches!(written, Ok(Ok(()))))
    });
    Outcome { sent, response, is_read, is_kept: is_kept(&client).await }
}

async fn get(response: &str, closes: bool) -> Outcome {
    call(Method::GET, whole(b""), response, closes).await
}

/// A GET on the newest usable connection of the pool, of which `theirs` must be the other end.
async fn get_pooled(client: &Client, theirs: &mut DuplexStream, response: &str) -> Response<Body> {
    let (head, mut payload) = (head(Method::GET), whole(b""));
    let (response, ()) =
        join!(client.send(&head, &mut payload, ConnectionUse::Pooled, &[]), async {
            theirs.read_u8().await.unwrap();
            theirs.write_all(response.as_bytes()).await.unwrap();
        });
    response.ok().unwrap()
}
