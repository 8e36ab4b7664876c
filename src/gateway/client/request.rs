//! A request, as the bytes that a server or a sandbox gets.
//!
//! The types of its parts admit no line break, and its framing comes from the body alone.

use std::{
    io::Write,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Method, Uri};
use hyper::body::Body as _;

use crate::net::body::{BodyError, Streaming};

/// A request line, and the fields so far.
pub struct Head(Vec<u8>);

pub struct Request {
    /// The head, and with it a body that is held whole.
    pub(super) start: Bytes,
    pub upload: Option<Upload>,
}

impl Head {
    pub fn new(method: &Method, uri: &Uri) -> Self {
        let target = uri.path_and_query().map_or("/", |it| it.as_str());
        let mut head = Self(Vec::with_capacity(640));
        head.push([method.as_str(), " ", target, " HTTP/1.1\r\n"].map(str::as_bytes));
        head
    }

    pub fn add(&mut self, name: &HeaderName, value: &HeaderValue) {
        self.push([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
    }

    pub fn with_body(mut self, body: &[u8]) -> Request {
        if !body.is_empty() || !self.0.starts_with(b"GET ") {
            self.add_length(body.len() as u64);
        }
        self.push([b"\r\n", body]);
        Request { start: self.0.into(), upload: None }
    }

    pub fn with_upload(mut self, upload: Upload) -> Request {
        match upload.left {
            Some(length) => self.add_length(length),
            None => self.push([b"transfer-encoding: chunked\r\n"]),
        }
        self.push([b"\r\n"]);
        Request { start: self.0.into(), upload: Some(upload) }
    }

    fn add_length(&mut self, length: u64) {
        // Cannot fail: the writer is memory.
        let _ = write!(self.0, "content-length: {length}\r\n");
    }

    fn push<const N: usize>(&mut self, parts: [&[u8]; N]) {
        parts.into_iter().for_each(|part| self.0.extend_from_slice(part));
    }
}

/// A body that is sent as it arrives.
pub struct Upload {
    body: Option<Streaming>,
    /// Of the length that the head gives. Without one, the body is sent in chunks.
    left: Option<u64>,
}

impl Upload {
    pub fn new(body: Streaming, length: Option<u64>) -> Self {
        Self { body: Some(body), left: length }
    }

    /// Whether it has given its last byte. With a length, that may be before its sender says so.
    pub(super) fn is_spent(&self) -> bool {
        self.left.map_or(self.body.is_none(), |left| left == 0)
    }

    /// The next bytes to send, or `None` after the last. A body that belies its length fails.
    pub(super) fn poll_next(&mut self, cx: &mut Context) -> Poll<Result<Option<Bytes>, BodyError>> {
        while let Some(body) = &mut self.body {
            let Some(frame) = ready!(Pin::new(body).poll_frame(cx)?) else {
                self.body = None;
                return Poll::Ready(match self.left {
                    None => Ok(Some(Bytes::from_static(b"0\r\n\r\n"))),
                    Some(0) => Ok(None),
                    Some(_) => Err(BodyError::Broken),
                });
            };
            let data = frame.into_data().unwrap_or_default();
            match &mut self.left {
                // As a chunk it would end the body.
                _ if data.is_empty() => {}
                Some(left) => {
                    *left = left.checked_sub(data.len() as u64).ok_or(BodyError::Broken)?;
                    return Poll::Ready(Ok(Some(data)));
                }
                None => {
                    let size = format!("{:x}\r\n", data.len());
                    return Poll::Ready(Ok(Some(
                        [size.as_bytes(), &data, b"\r\n"].concat().into(),
                    )));
                }
            }
        }
        Poll::Ready(Ok(None))
    }
}
