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

#[tokio::test(start_paused = true)]
async fn only_a_clear_end_keeps_the_connection() {
    let two = "Content-Length: 2\r\n\r\n";
    let chunks = "Transfer-Encoding: Chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n";
    let interim = format!("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\n{two}");
    let extended = "1;a=b\r\no\r\n0A \r\nk23456789\n\r\n0\r\nX: 1\r\n\r\n";
    for (response, body, kept) in [
        (format!("{OK}{two}ok"), "ok", true),
        (format!("{OK}Content-Length: 0\r\n\r\n"), "", true),
        (format!("{OK}Content-Length: 2, 02\r\n{two}ok"), "ok", true),
        ("\r\nHTTP/1.1 200\nContent-Length: 2\n\nok".into(), "ok", true),
        (format!("{interim}{OK}{two}ok"), "ok", true),
        (format!("{OK}{chunks}"), "ok", true),
        (format!("{CHUNKED}{extended}"), "ok23456789\n", true),
        (NO_CONTENT.into(), "", true),
        (format!("{OK}{two}ok{OK}{two}no"), "ok", false),
        (format!("{OK}{chunks}x"), "ok", false),
        (format!("{OK}Connection: x, Close\r\n{two}ok"), "ok", false),
        (format!("HTTP/1.0 200 OK\r\nConnection: keep-alive\r\n{two}ok"), "ok", false),
        (format!("{OK}Content-Length: 1\r\n{chunks}"), "ok", true),
        (format!("HTTP/1.1 204 No Content\r\n{two}"), "", false),
        ("HTTP/1.1 304 Same\r\nTransfer-Encoding: chunked\r\n\r\n".into(), "", false),
        ("HTTP/1.1 101 Switching Protocols\r\n\r\n".into(), "", false),
        (format!("HTTP/1.1 404 Not Found\r\n{two}no"), "no", true),
        (format!("HTTP/1.1 500 Internal Server Error\r\n{two}no"), "no", false),
    ] {
        let outcome = get(&response, false).await;
        assert_eq!((outcome.body(), outcome.is_kept), (Ok(body.as_bytes()), kept), "{response:?}");
    }
    let unframed = get(&format!("{OK}\r\nall\r\n\r\nof it"), true).await;
    assert_eq!((unframed.body(), unframed.is_kept), (Ok(&b"all\r\n\r\nof it"[..]), false));
}

#[tokio::test(start_paused = true)]
async fn the_head_is_left_with_one_length_at_most() {
    let fields = async |response: String| {
        get(&response, false).await.response.unwrap().into_parts().0.headers
    };
    let repeated = fields(format!("{OK}Content-Length: 0, 0\r\nContent-Length: 0\r\n\r\n")).await;
    assert!(repeated.get_all(CONTENT_LENGTH).iter().eq(["0"]));
    let both = format!("{OK}Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n0\r\n\r\n");
    assert!(fields(both).await.is_empty());
    assert!(fields("HTTP/1.1 204 No Content\r\nContent-Length: 2\r\n\r\n".into()).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn what_could_be_read_in_two_ways_is_refused() {
    let lengths =
        ["", "+2", "-0", "0x2", "2 2", "2, 3", "2\r\nContent-Length: 3", "9223372036854775808"];
    let codings = ["", "gzip", "gzip, chunked", "chunked, chunked", "identity"];
    let sizes = ["", " 2", "+2", ";a", "2;a\nb", "2;a\rb", "2 2", "10000000000000002"];
    let chunks = ["2\nok\r\n", "2\r\nok\n", "2\r\nokay\r\n", "0\r\n\n"];
    let many = "X: 1\r\n".repeat(101);
    let fields = ["X : 1\r\n", "X: 1\r\n folded\r\n", "X: a\rb\r\n", "X: \0\r\n", &many];
    let heads = ["SSH-2.0", "HTTP/2 200\r\n\r\n", "HTTP/1.1 099 Low\r\n\r\n"];
    for response in [
        &lengths.map(|length| format!("{OK}Content-Length: {length}\r\n\r\nok"))[..],
        &codings.map(|coding| format!("{OK}Transfer-Encoding: {coding}\r\n\r\n0\r\n\r\n")),
        &sizes.map(|size| format!("{CHUNKED}{size}\r\nok\r\n0\r\n\r\n")),
        &chunks.map(|chunk| format!("{CHUNKED}{chunk}")),
        &[CHUNKED.replace("1.1", "1.0")],
        &fields.map(|field| format!("{OK}{field}\r\n")),
        &heads.map(String::from),
    ]
    .concat()
    {
        let outcome = get(&response, true).await;
        assert_eq!(outcome.body(), Err(&ApiError::ServerFailed), "{response:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_part_of_a_response_passes_for_the_whole() {
    for response in [SIZED.into(), format!("{CHUNKED}2\r\nok\r\n0\r\nX: 1\r\n\r\n")] {
        for end in 0..response.len() {
            assert!(get(&response[..end], true).await.response.is_err(), "{end}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn all_but_the_body_is_bounded() {
    for (start, again) in [
        ("", "\r\n"),
        ("", "HTTP/1.1 100 Continue\r\n\r\n"),
        ("HTTP/1.1 200 OK\r\nX: ", "x"),
        (&format!("{CHUNKED}1;"), "x"),
        (&format!("{CHUNKED}0\r\n"), "X: 1\r\n"),
    ] {
        let response = start.to_owned() + &again.repeat(2 * MAX_BUFFER_BYTES / again.len());
        let outcome = timeout(Duration::from_secs(9), get(&response, false)).await;
        assert!(outcome.is_ok_and(|outcome| outcome.response.is_err()), "{again:?}");
    }
    let long = format!("{CHUNKED}{}0\r\n\r\n", "1\r\nx\r\n".repeat(MAX_BUFFER_BYTES / 2));
    assert_eq!(get(&long, false).await.body().unwrap().len(), MAX_BUFFER_BYTES / 2);
}

#[tokio::test(start_paused = true)]
async fn the_body_decides_the_framing() {
    let chunks = "transfer-encoding: chunked\r\n\r\n1\r\na\r\n9\r\n123456789\r\n0\r\n\r\n";
    for (method, payload, rest, kept) in [
        (Method::GET, whole(b""), "\r\n", true),
        (Method::GET, whole(b"x"), "content-length: 1\r\n\r\nx", true),
        (Method::POST, whole(b""), "content-length: 0\r\n\r\n", true),
        (
            Method::PUT,
            upload(&["a", "", "bc"], Some(3), End::Clean),
            "content-length: 3\r\n\r\nabc",
            false,
        ),
        (Method::PUT, upload(&["a", "", "123456789"], None, End::Clean), chunks, false),
    ] {
        let expected = format!("{method} /a?b HTTP/1.1\r\n{rest}");
        let outcome = call(method, payload, SIZED, false).await;
        assert_eq!(outcome.sent, expected);
        assert_eq!((outcome.body(), outcome.is_kept), (Ok(&b"ok"[..]), kept), "{rest}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_belies_its_length_fails_and_sends_no_more() {
    for pieces in [&["a"][..], &["a", "bc"]] {
        let outcome = call(Method::PUT, upload(pieces, Some(2), End::Clean), SIZED, false).await;
        assert!(!outcome.sent.contains("\r\n\r\nab"), "{pieces:?}");
        assert!(matches!(outcome.response, Err(ApiError::Malformed(_))), "{pieces:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_success_does_not_hide_an_upload_that_breaks_after_it() {
    for response in [NO_CONTENT, SIZED] {
        let outcome = call(Method::PUT, upload(&["a"], None, End::Broken), response, false).await;
        assert!(outcome.response.is_err(), "{response:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_outlasts_its_success_is_given_up() {
    let began = Instant::now();
    let outcome = call(Method::PUT, upload(&[], None, End::Never), NO_CONTENT, false).await;
    assert_eq!((outcome.body(), began.elapsed().as_secs()), (Err(&ApiError::ServerFailed), 600));
}

#[tokio::test(start_paused = true)]
async fn what_follows_an_early_success_is_not_read_without_end() {
    let response = NO_CONTENT.to_owned() + &"x".repeat(256 << 10);
    let outcome = call(Method::PUT, upload(&[], None, End::Never), &response, false).await;
    assert!(outcome.response.is_err() && !outcome.is_read);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_does_not_wait_for_the_rest_of_the_request() {
    let refusal = "HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno";
    for payload in
        [upload(&["a"], None, End::Never), whole(&[b'x'; 9999]), whole(&[b'x'; SMALL_BYTES + 1])]
    {
        let outcome = call(Method::PUT, payload, refusal, false).await;
        assert_eq!((outcome.body(), outcome.is_kept), (Ok(&b"no"[..]), false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_is_read_though_its_sender_has_gone() {
    let (client, head, mut payload) = (client(), head(Method::POST), whole(&[b'x'; 9999]));
    let mut theirs = pooled(&client).await;
    let (response, ()) =
        join!(client.send(&head, &mut payload, ConnectionUse::Pooled, &[]), async move {
            settle().await;
            theirs.write_all(SIZED.as_bytes()).await.unwrap();
        });
    assert_eq!(text(response).await.unwrap().body(), "ok");
    assert!(!is_kept(&client).await);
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

#[tokio::test(start_paused = true)]
async fn a_streamed_response_frees_its_connection_only_at_its_end() {
    let chunked = format!("{CHUNKED}2\r\nok\r\n");
    for (start, end) in [(&SIZED[..SIZED.len() - 1], "k"), (&chunked, "0\r\n\r\n")] {
        for is_read in [true, false] {
            let client = client();
            let mut theirs = pooled(&client).await;
            let response = get_pooled(&client, &mut theirs, start).await;
            theirs.write_all(end.as_bytes()).await.unwrap();
            if let Some(response) = Some(response).filter(|_| is_read) {
                assert_eq!(text(Ok(response)).await.unwrap().body(), "ok");
            }
            assert_eq!(is_kept(&client).await, is_read);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_spoke_unasked_or_closed_is_passed_over() {
    let client = client();
    let (mut quiet, mut talkative) = (pooled(&client).await, pooled(&client).await);
    drop(pooled(&client).await);
    talkative.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstale").await.unwrap();
    let response = get_pooled(&client, &mut quiet, SIZED).await;
    assert_eq!(text(Ok(response)).await.unwrap().body(), "ok");
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_kept_for_its_owner_alone_and_not_for_long() {
    let client = client();
    let _theirs = pooled(&client).await;
    let next_pod = Destination { owner: Uuid::max(), ..client.destination };
    assert!(client.pool.take(&next_pod).is_none());
    sleep(Duration::from_millis(4600)).await;
    assert!(!is_kept(&client).await);
}

#[tokio::test(start_paused = true)]
async fn what_follows_a_101_is_not_lost() {
    let usage = ConnectionUse::WebSocket;
    let (client, (ours, mut theirs)) = (client(), duplex(1024));
    client.pool.put(client.destination, Connection::over(ours, usage).await.unwrap());
    settle().await;
    let switch = "HTTP/1.1 101 Switching Protocols\r\n\r\n\r\nfirst";
    let response = get_pooled(&client, &mut theirs, switch).await;
    let mut tunnel = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    let mut first = [0; 7];
    tunnel.read_exact(&mut first).await.unwrap();
    assert_eq!(&first, b"\r\nfirst");
}

#[tokio::test]
async fn tiny_chunks_leave_other_tasks_their_turns() {
    let (client, (connection, mut theirs)) = (client(), connected(64 << 10).await);
    client.pool.put(client.destination, connection);
    tokio::task::yield_now().await;
    let response = CHUNKED.to_owned() + &"1\r\nx\r\n".repeat(10_000);
    let mut body = get_pooled(&client, &mut theirs, &response).await.into_body();
    let at_once = std::iter::from_fn(|| body.frame().now_or_never()?).count();
    assert!(at_once < 1000, "{at_once}");
}

#[tokio::test]
async fn a_reset_that_the_upload_meets_first_is_not_taken_for_the_responses_end() {
    for is_reset in [true, false] {
        let (listener, mut client) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), client());
        client.destination.address = listener.local_addr().unwrap();
        let slowly = stream::repeat(()).then(|()| settle().map(|()| Ok(Frame::data("x".into()))));
        let (head, mut payload) =
            (head(Method::PUT), Payload::upload(StreamBody::new(slowly.boxed())));
        let (response, theirs) =
            join!(client.send(&head, &mut payload, ConnectionUse::Fresh, &[]), async {
                let (mut theirs, _) = listener.accept().await.unwrap();
                theirs.read_u8().await.unwrap();
                theirs.write_all(b"HTTP/1.0 200 OK\r\n\r\nsome").await.unwrap();
                if !is_reset {
                    theirs.shutdown().await.unwrap();
                }
                theirs
            });
        SockRef::from(&theirs).set_linger(Some(Duration::ZERO)).unwrap();
        drop(theirs);
        let outcome = timeout(Duration::from_secs(10), text(response)).await.unwrap();
        assert_eq!(outcome.is_err(), is_reset);
    }
}

/// Gives a request up after a second. Returns what arrives at a server that reads for one more and
/// then closes, and for how many seconds after that the slot stays taken.
async fn given_up(mut payload: Payload) -> (String, u64) {
    let ((connection, mut theirs), in_use) = (connected(16).await, Counter::default());
    let (slots, second) = ([in_use.acquire().0], Duration::from_secs(1));
    let request = payload.attach_to(&head(Method::PUT)).unwrap();
    assert!(
        timeout(second, exchange(connection, request, payload.progress(), &slots)).await.is_err()
    );
    drop(slots);
    let mut arrived = Vec::new();
    let _ = timeout(second, theirs.read_to_end(&mut arrived)).await;
    assert_eq!(in_use.get(), 1);
    drop(theirs);
    let closed = Instant::now();
    while in_use.get() > 0 {
        sleep(second / 10).await;
    }
    (String::from_utf8(arrived).unwrap(), closed.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_given_up_keeps_its_slot_while_the_server_may_wait() {
    let whole = given_up(whole(b"abc")).await;
    assert_eq!(whole, ("PUT /a?b HTTP/1.1\r\ncontent-length: 3\r\n\r\nabc".into(), 0));
    let (arrived, seconds) = given_up(upload(&["abc"], None, End::Never)).await;
    assert!(!arrived.ends_with("0\r\n\r\n"));
    assert!((179..=180).contains(&seconds), "{seconds}");
    // All of its length has left, though its stream has not ended.
    let complete = given_up(upload(&["abc"], Some(3), End::Never)).await;
    assert_eq!(complete, whole);
}

/// An upload that fills the pipe, to a server that reads none of it and sends `response`.
async fn unread_upload(response: &str) -> (Response<Body>, DuplexStream) {
    let (connection, mut theirs) = connected(1024).await;
    let endless = stream::repeat_with(|| Ok(Frame::data(Bytes::from_static(&[0; 999]))));
    let mut payload = Payload::upload(StreamBody::new(endless));
    let request = payload.attach_to(&head(Method::PUT)).unwrap();
    let (received, ()) = join!(exchange(connection, request, payload.progress(), &[]), async {
        settle().await;
        theirs.write_all(response.as_bytes()).await.unwrap();
    });
    let (received, connection) = received.unwrap();
    (client().receive(&Method::PUT, received, connection, true, None).await.ok().unwrap(), theirs)
}

#[tokio::test(start_paused = true)]
async fn a_101_that_nobody_asked_for_closes_the_connection() {
    let (_response, mut theirs) = unread_upload("HTTP/1.1 101 Switching Protocols\r\n\r\nx").await;
    settle().await;
    assert!(theirs.write_all(b"x").await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_early_success_ends_when_its_sender_closes() {
    for response in [&format!("{SIZED}x"), &SIZED.replace("OK", "OK\r\nConnection: close"), SIZED] {
        let (began, (response, theirs)) = (Instant::now(), unread_upload(response).await);
        drop(theirs);
        assert_eq!(text(Ok(response)).await.unwrap().body(), "ok");
        assert_eq!(began.elapsed().as_secs(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_does_not_grow_the_buffer_that_an_idle_stream_keeps() {
    let (client, (connection, mut theirs)) = (client(), connected(2 << 20).await);
    client.pool.put(client.destination, connection);
    settle().await;
    let burst = format!("{OK}\r\n{}", "x".repeat(1 << 20));
    let mut body = get_pooled(&client, &mut theirs, &burst).await.into_body();
    drop(theirs);
    while let Some(frame) = body.frame().await {
        assert!(frame.unwrap().into_data().unwrap().len() < 16 << 10);
    }
}

#[tokio::test(start_paused = true)]
async fn a_head_keeps_the_length_and_never_the_connection() {
    for (response, length) in [(SIZED, Some("2")), (CHUNKED, None)] {
        let outcome = call(Method::HEAD, whole(b""), response.trim_end_matches("ok"), false).await;
        assert_eq!((&*outcome.sent, outcome.is_kept), ("HEAD /a?b HTTP/1.1\r\n\r\n", false));
        let response = outcome.response.unwrap();
        let found = response.headers().get(CONTENT_LENGTH).map(|length| length.to_str().unwrap());
        assert_eq!((found, response.body().len()), (length, 0));
    }
}
