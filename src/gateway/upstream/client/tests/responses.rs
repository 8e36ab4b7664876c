//! How a response is read, and whether its connection is kept.

use super::*;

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
