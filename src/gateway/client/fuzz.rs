//! What must hold for any bytes that come in place of an answer. See [`crate::fuzz`].

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::join3};
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::reader::{Reader, Unreadable};

/// It does not matter how the network splits an answer, and hyper finds no other answer in it.
pub fn answer(sent: &[u8]) {
    let same = |one: &Response<Vec<u8>>, other: &Response<Vec<u8>>| {
        assert_eq!((one.status(), one.body()), (other.status(), other.body()));
    };
    let whole = read(sent, usize::MAX).ok();
    for size in [1, 7] {
        match (&whole, read(sent, size).ok()) {
            (Some((whole, _)), Some((split, _))) => {
                same(whole, &split);
                assert_eq!(whole.headers(), split.headers());
            }
            (whole, split) => assert!(whole.is_none() && split.is_none()),
        }
    }
    if let Some(((ours, _), hypers)) = whole.zip(read_by_hyper(sent)) {
        same(&ours, &hypers);
    }
}

/// Reads what arrives `size` bytes at a time and then closes. Also tells if the connection is kept.
pub fn read(sent: &[u8], size: usize) -> Result<(Response<Vec<u8>>, bool), Unreadable> {
    let (mut reader, mut packets) = (Reader::default(), sent.chunks(size));
    let mut answer = loop {
        reader.feed(packets.next().unwrap_or_default())?;
        if let Some(head) = reader.head()? {
            break head.map(|()| Vec::new());
        }
    };
    loop {
        match reader.piece()? {
            Some(piece) => answer.body_mut().extend(piece),
            None if reader.left() == Some(0) => return Ok((answer, reader.allows_another())),
            None => reader.feed(packets.next().unwrap_or_default())?,
        }
    }
}

pub fn read_by_hyper(sent: &[u8]) -> Option<Response<Vec<u8>>> {
    let (ours, mut theirs) = duplex(sent.len() + 1024);
    let (mut sender, connection) = http1::handshake(TokioIo::new(ours)).now_or_never()?.ok()?;
    let asking = async move {
        let answer = sender.send_request(Request::new(Empty::<Bytes>::new())).await;
        let (head, body) = answer.ok()?.into_parts();
        Some(Response::from_parts(head, body.collect().await.ok()?.to_bytes().into()))
    };
    let answering = async {
        theirs.read_u8().await?;
        theirs.write_all(sent).await?;
        theirs.shutdown().await
    };
    let mut all = pin!(join3(asking, connection, answering));
    loop {
        if let Poll::Ready((answer, ..)) =
            all.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            return answer;
        }
    }
}
