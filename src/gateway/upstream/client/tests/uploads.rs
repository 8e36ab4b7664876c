//! How a body is sent, and what happens when that is cut short.

use super::*;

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
