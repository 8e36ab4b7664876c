use super::{
    super::fuzz::{self, read, read_by_hyper},
    Unreadable::{CutOff, Framing, Head, Overhead},
    *,
};

const OK: &str = "HTTP/1.1 200 OK\r\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

#[test]
fn the_body_is_hypers_and_only_a_clear_end_keeps_the_connection() {
    let two = "Content-Length: 2\r\n\r\n";
    let chunks = "Transfer-Encoding: Chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n";
    for (sent, body, kept) in [
        (format!("{OK}{two}ok"), "ok", true),
        (format!("{OK}Content-Length: 0\r\n\r\n"), "", true),
        (format!("{OK}Content-Length: 2, 02\r\n{two}ok"), "ok", true),
        ("\r\nHTTP/1.1 200\nContent-Length: 2\n\nok".into(), "ok", true),
        (
            format!("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\n{two}{OK}{two}ok"),
            "ok",
            true,
        ),
        (format!("{OK}{chunks}"), "ok", true),
        (
            format!("{CHUNKED}1;a=b\r\no\r\n0A \r\nk23456789\n\r\n0\r\nX: 1\r\n\r\n"),
            "ok23456789\n",
            true,
        ),
        ("HTTP/1.1 204 No Content\r\n\r\n".into(), "", true),
        (format!("{OK}{two}ok{OK}{two}no"), "ok", false),
        (format!("{OK}{chunks}x"), "ok", false),
        (format!("{OK}Connection: x, Close\r\n{two}ok"), "ok", false),
        (format!("HTTP/1.0 200 OK\r\nConnection: keep-alive\r\n{two}ok"), "ok", false),
        (format!("{OK}\r\nall\r\n\r\nof it"), "all\r\n\r\nof it", false),
        (format!("{OK}Content-Length: 1\r\n{chunks}"), "ok", false),
        (format!("HTTP/1.1 204 No Content\r\n{two}"), "", false),
        ("HTTP/1.1 304 Same\r\nTransfer-Encoding: chunked\r\n\r\n".into(), "", false),
        ("HTTP/1.1 101 Switching Protocols\r\n\r\n".into(), "", false),
        (format!("HTTP/1.1 404 Not Found\r\n{two}no"), "no", true),
        (format!("HTTP/1.1 500 Internal Server Error\r\n{two}no"), "no", false),
    ] {
        let (answer, keeps) = read(sent.as_bytes(), usize::MAX).unwrap();
        assert_eq!((&answer.body()[..], keeps), (body.as_bytes(), kept), "{sent:?}");
        assert_eq!(read_by_hyper(sent.as_bytes()).unwrap().body(), answer.body(), "{sent:?}");
        fuzz::answer(sent.as_bytes());
    }
}

#[test]
fn the_head_is_left_with_one_length_at_most() {
    let fields =
        |sent: &str| read(format!("{OK}{sent}").as_bytes(), 5).unwrap().0.headers().clone();
    let repeated = fields("Content-Length: 0, 0\r\nX: 1\r\nContent-Length: 0\r\nx: é\r\n\r\n");
    let pairs = repeated.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    assert!(pairs.eq([("content-length", &b"0"[..]), ("x", b"1"), ("x", "é".as_bytes())]));
    assert!(fields("Transfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n0\r\n\r\n").is_empty());
    let (nothing, _) = read(b"HTTP/1.1 204 No Content\r\nContent-Length: 2\r\n\r\n", 5).unwrap();
    assert!(nothing.headers().is_empty());
}

#[test]
fn what_could_be_read_in_two_ways_is_refused() {
    let lengths =
        ["", "+2", "-0", "0x2", "2 2", "2, 3", "2\r\nContent-Length: 3", "9223372036854775808"];
    let codings = ["", "gzip", "gzip, chunked", "chunked, chunked", "identity"];
    let sizes = ["", " 2", "+2", ";a", "2;a\nb", "2;a\rb", "2 2", "10000000000000002"];
    let framings = (lengths.map(|it| format!("{OK}Content-Length: {it}\r\n\r\nok")).into_iter())
        .chain(codings.map(|it| format!("{OK}Transfer-Encoding: {it}\r\n\r\n0\r\n\r\n")))
        .chain(sizes.map(|it| format!("{CHUNKED}{it}\r\nok\r\n0\r\n\r\n")))
        .chain(
            ["2\nok\r\n", "2\r\nok\n", "2\r\nokay\r\n", "0\r\n\n"]
                .map(|it| format!("{CHUNKED}{it}")),
        )
        .chain([CHUNKED.replace("1.1", "1.0")]);
    let many = "X: 1\r\n".repeat(MAX_FIELDS + 1);
    let fields = ["X : 1\r\n", "X: 1\r\n folded\r\n", "X: a\rb\r\n", "X: \0\r\n", &many];
    let heads = (fields.map(|it| format!("{OK}{it}\r\n")).into_iter())
        .chain(["SSH-2.0", "HTTP/2 200\r\n\r\n", "HTTP/1.1 099 Low\r\n\r\n"].map(String::from));
    for (sent, error) in framings.map(|it| (it, Framing)).chain(heads.map(|it| (it, Head))) {
        for size in [1, usize::MAX] {
            assert_eq!(read(sent.as_bytes(), size).err(), Some(error), "{sent:?}");
        }
    }
}

#[test]
fn no_part_of_an_answer_passes_for_the_whole() {
    for sent in [
        format!("{OK}Content-Length: 2\r\n\r\nok"),
        format!("{CHUNKED}2\r\nok\r\n0\r\nX: 1\r\n\r\n"),
    ] {
        for end in 0..sent.len() {
            assert_eq!(read(&sent.as_bytes()[..end], 3).err(), Some(CutOff), "{end}");
        }
    }
}

#[test]
fn all_but_the_body_is_bounded() {
    let last = format!("{CHUNKED}0\r\n");
    for (start, again) in [
        ("", "\r\n"),
        ("", "HTTP/1.1 100 Continue\r\n\r\n"),
        ("HTTP/1.1 200 OK\r\nX: ", "x"),
        (&format!("{CHUNKED}1;"), "x"),
        (&last, "X: 1\r\n"),
    ] {
        let sent = start.to_owned() + &again.repeat(MAX_OVERHEAD_BYTES / again.len() + 1);
        for size in [1, usize::MAX] {
            assert_eq!(read(sent.as_bytes(), size).err(), Some(Overhead), "{again:?}");
        }
    }
    let long = format!("{CHUNKED}{}0\r\n\r\n", "1\r\nx\r\n".repeat(MAX_OVERHEAD_BYTES));
    assert_eq!(read(long.as_bytes(), 1000).unwrap().0.body().len(), MAX_OVERHEAD_BYTES);
}
