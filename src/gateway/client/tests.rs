use futures_util::{FutureExt, StreamExt, stream};
use http::{Method, Uri};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufWriter, DuplexStream, duplex},
    join,
    net::TcpListener,
    time::{Instant, sleep},
};
use uuid::Uuid;

use super::*;
use crate::gateway::share::{Thing, Usage};

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// A client whose pool has one connection, and the other end of that.
fn connected() -> (Client, DuplexStream) {
    let destination = Destination { address: ([127, 0, 0, 1], 0).into(), owner: Uuid::nil() };
    let (pool, (ours, theirs)) = (Pool::new(8), duplex(1024));
    pool.put(destination, Box::new(ours));
    (Client { pool, destination, tls: None, resets: false }, theirs)
}

fn head(method: Method) -> Head {
    Head::new(&method, &Uri::from_static("/a?b"))
}

fn upload(pieces: &'static [&str], length: Option<u64>, ends: bool) -> Request {
    let frames = stream::iter(pieces).map(|it| Ok(Frame::data(it.as_bytes().into())));
    let frames = frames.chain(stream::pending().take(usize::from(!ends)));
    head(Method::PUT).with_upload(Upload::new(StreamBody::new(frames).boxed_unsync(), length))
}

/// Answers once the request has begun. Returns what was sent by then, and the outcome.
async fn exchange(
    (client, theirs): &mut (Client, DuplexStream),
    mut request: Request,
    answer: &[u8],
) -> (String, Result<Bytes, Refusal>) {
    let asking = async {
        let answer =
            client.send(&mut request, Connection::Pooled, &[]).await.map_err(|it| it.refusal)?;
        Ok(answer.collect().await.map_err(|_| Refusal::ServerFailed)?.to_bytes())
    };
    let (outcome, sent) = join!(biased; asking, async {
        let mut sent = Vec::with_capacity(1024);
        theirs.read_buf(&mut sent).await.unwrap();
        let _ = theirs.write_all(answer).await;
        sent
    });
    (String::from_utf8(sent).unwrap(), outcome)
}

fn is_kept((client, _): &(Client, DuplexStream)) -> bool {
    client.pool.take(&client.destination).is_some()
}

#[tokio::test(start_paused = true)]
async fn the_body_decides_the_framing() {
    for (request, method, rest, kept) in [
        (head(Method::GET).with_body(b""), "GET", "\r\n", true),
        (head(Method::GET).with_body(b"x"), "GET", "content-length: 1\r\n\r\nx", true),
        (head(Method::POST).with_body(b""), "POST", "content-length: 0\r\n\r\n", true),
        (upload(&["a", "", "bc"], Some(3), true), "PUT", "content-length: 3\r\n\r\nabc", false),
        (
            upload(&["a", "", "0123456789"], None, true),
            "PUT",
            "transfer-encoding: chunked\r\n\r\n1\r\na\r\na\r\n0123456789\r\n0\r\n\r\n",
            false,
        ),
    ] {
        let mut ends = connected();
        let expected = format!("{method} /a?b HTTP/1.1\r\n{rest}");
        assert_eq!(exchange(&mut ends, request, OK).await, (expected, Ok("ok".into())));
        assert_eq!(is_kept(&ends), kept, "{rest}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_belies_its_length_fails_and_sends_no_more() {
    for pieces in [&["a"][..], &["a", "bc"]] {
        let (sent, outcome) = exchange(&mut connected(), upload(pieces, Some(2), true), OK).await;
        assert!(sent.ends_with("\r\n\r\na") && matches!(outcome, Err(Refusal::Malformed(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_outlasts_its_success_is_given_up() {
    let (began, done) = (Instant::now(), b"HTTP/1.1 204 No Content\r\n\r\n");
    let (_, outcome) = exchange(&mut connected(), upload(&[], None, false), done).await;
    assert_eq!((outcome, began.elapsed().as_secs()), (Err(Refusal::ServerFailed), 600));
}

#[tokio::test(start_paused = true)]
async fn what_follows_an_early_success_is_not_read_without_end() {
    let (began, done) = (Instant::now(), b"HTTP/1.1 204 No Content\r\n\r\n");
    let answer = [&done[..], &vec![b'x'; 256 << 10]].concat();
    let (_, outcome) = exchange(&mut connected(), upload(&[], None, false), &answer).await;
    assert_eq!((outcome, began.elapsed().as_secs()), (Err(Refusal::ServerFailed), 0));
}

#[tokio::test]
async fn tiny_chunks_leave_other_tasks_their_turns() {
    let ((client, _), (ours, mut theirs)) = (connected(), duplex(64 << 10));
    client.pool.put(client.destination, Box::new(ours));
    let mut request = head(Method::GET).with_body(b"");
    let sent = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n".to_owned()
        + &"1\r\nx\r\n".repeat(10_000);
    let sending = client.send(&mut request, Connection::Pooled, &[]);
    let (answer, _) = join!(biased; sending, theirs.write_all(sent.as_bytes()));
    let mut body = answer.ok().unwrap().into_body();
    let at_once = std::iter::from_fn(|| body.frame().now_or_never()?).count();
    assert!((1..1000).contains(&at_once), "{at_once}");
}

#[tokio::test]
async fn a_reset_that_the_upload_meets_first_is_not_taken_for_the_answers_end() {
    for is_reset in [true, false] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (mut client, _) = connected();
        client.destination.address = listener.local_addr().unwrap();
        let piece = || Ok(Frame::data(Bytes::from_static(b"x")));
        let slowly = stream::repeat(())
            .then(move |()| sleep(Duration::from_millis(1)).map(move |()| piece()));
        let mut request = head(Method::PUT)
            .with_upload(Upload::new(StreamBody::new(slowly).boxed_unsync(), None));
        let (answer, theirs) = join!(client.send(&mut request, Connection::Fresh, &[]), async {
            let (mut theirs, _) = listener.accept().await.unwrap();
            theirs.write_all(b"HTTP/1.0 200 OK\r\n\r\nsome").await.unwrap();
            if !is_reset {
                theirs.shutdown().await.unwrap();
            }
            theirs
        });
        SockRef::from(&theirs).set_linger(Some(Duration::ZERO)).unwrap();
        drop(theirs);
        sleep(Duration::from_millis(50)).await;
        assert_eq!(answer.ok().unwrap().collect().await.is_err(), is_reset);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_does_not_wait_for_the_rest_of_the_request() {
    let refusal = b"HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno";
    for request in [upload(&["a"], None, false), head(Method::POST).with_body(&[b'x'; 9999])] {
        let mut ends = connected();
        assert_eq!(exchange(&mut ends, request, refusal).await.1, Ok("no".into()));
        assert!(!is_kept(&ends));
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_is_read_though_its_sender_has_gone() {
    let (client, mut theirs) = connected();
    let mut request = head(Method::POST).with_body(&[b'x'; 9999]);
    let (answer, ()) = join!(biased; client.send(&mut request, Connection::Pooled, &[]), async move {
        theirs.write_all(OK).await.unwrap();
    });
    assert_eq!(answer.ok().unwrap().collect().await.unwrap().to_bytes(), "ok");
    assert!(client.pool.take(&client.destination).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_streamed_answer_frees_its_connection_only_at_its_end() {
    let chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n";
    for (start, end) in [(&OK[..OK.len() - 1], &b"k"[..]), (chunked, b"0\r\n\r\n")] {
        for is_read in [true, false] {
            let (client, mut theirs) = connected();
            let mut request = head(Method::GET).with_body(b"");
            let sending = client.send(&mut request, Connection::Pooled, &[]);
            let (answer, _) = join!(biased; sending, theirs.write_all(start));
            theirs.write_all(end).await.unwrap();
            if let Some(answer) = answer.ok().filter(|_| is_read) {
                assert_eq!(answer.collect().await.unwrap().to_bytes(), "ok");
            }
            assert_eq!(is_kept(&(client, theirs)), is_read);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_spoke_unasked_or_closed_is_passed_over() {
    let mut ends = connected();
    let ((talkative, mut its_end), (closed, _)) = (duplex(1024), duplex(1024));
    for socket in [talkative, closed] {
        ends.0.pool.put(ends.0.destination, Box::new(socket));
    }
    its_end.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstale").await.unwrap();
    sleep(Duration::from_secs(1)).await;
    let (_, outcome) = exchange(&mut ends, head(Method::POST).with_body(b""), OK).await;
    assert_eq!(outcome, Ok("ok".into()));
}

/// Gives `request` up after a second. Returns what arrives at a server that reads for one more, and
/// then closes, and for how many seconds after that the place stays taken.
async fn given_up(mut request: Request) -> (Vec<u8>, u64) {
    let ((client, _), (ours, mut theirs)) = (connected(), duplex(16));
    // As TLS does, it keeps what it has accepted until it is flushed.
    client.pool.put(client.destination, Box::new(BufWriter::new(ours)));
    let (usage, second) = (Arc::<Usage>::default(), Duration::from_secs(1));
    let places = [usage.take(Thing::Request).0];
    assert!(timeout(second, client.send(&mut request, Connection::Pooled, &places)).await.is_err());
    drop(places);
    let mut arrived = Vec::new();
    let _ = timeout(second, theirs.read_to_end(&mut arrived)).await;
    assert_eq!(usage.get(Thing::Request), 1);
    drop(theirs);
    let closed = Instant::now();
    while usage.get(Thing::Request) > 0 {
        sleep(second / 10).await;
    }
    (arrived, closed.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_given_up_keeps_its_place_while_the_server_may_wait() {
    let sent = |rest| format!("PUT /a?b HTTP/1.1\r\n{rest}").into_bytes();
    let whole = given_up(head(Method::PUT).with_body(b"abc")).await;
    assert_eq!(whole, (sent("content-length: 3\r\n\r\nabc"), 0));
    let cut = given_up(upload(&["abc"], None, false)).await;
    assert_eq!(cut, (sent("transfer-encoding: chunked\r\n\r\n"), 180));
}

#[tokio::test(start_paused = true)]
async fn what_follows_a_101_is_not_lost() {
    let (client, mut theirs) = connected();
    let mut request = head(Method::GET).with_body(b"");
    let switch = theirs.write_all(b"HTTP/1.1 101 Switching Protocols\r\n\r\n\r\nfirst");
    let (answer, _) = join!(biased; client.send(&mut request, Connection::Pooled, &[]), switch);
    assert_eq!(switched(&mut answer.ok().unwrap()).unwrap().1, "\r\nfirst");
}
