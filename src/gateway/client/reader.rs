//! Finds an answer's head and body in the bytes that a server or a sandbox sends (RFC 9112, section 6).
//!
//! httparse, which hyper uses too, reads the fields. Only the framing is ours, and none of it reaches
//! the caller: the listener frames every answer anew.

#[cfg(test)]
mod tests;

use std::mem::MaybeUninit;

use bytes::{Buf, Bytes, BytesMut};
use http::{
    HeaderMap, HeaderName, HeaderValue, Response, StatusCode,
    header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING},
};
use httparse::{ParserConfig, Status};

use crate::net::body::SMALL_BYTES;

/// For all that comes before, between or after the pieces of a body: heads, chunk lines and trailers.
pub const MAX_OVERHEAD_BYTES: usize = 128 << 10;
const MAX_FIELDS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the answer is not valid HTTP/1")]
    Head,
    #[error("the answer's length or transfer coding is not understood")]
    Framing,
    #[error("the answer has over 128 KiB in a row that is not body")]
    Overhead,
    #[error("the connection closed before the answer's end")]
    CutOff,
}

/// What comes next.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Expect {
    #[default]
    Head,
    Bytes(u64),
    AllUntilClosed,
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailer,
    Nothing,
}

/// Reads one answer. Its methods return `None` where they need more input.
#[derive(Default)]
pub struct Reader {
    input: BytesMut,
    /// How much of `input` is known not to hold the end that we look for.
    searched: usize,
    overhead: usize,
    expect: Expect,
    keep_alive: bool,
}

impl Reader {
    /// No bytes means that the connection has closed.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), Unreadable> {
        match self.expect {
            Expect::AllUntilClosed if bytes.is_empty() => self.expect = Expect::Nothing,
            _ if bytes.is_empty() => return Err(Unreadable::CutOff),
            // Of just this size, so that small pieces which wait for a caller hold no large buffers.
            _ if self.input.is_empty() => self.input = bytes.into(),
            _ => self.input.extend_from_slice(bytes),
        }
        Ok(())
    }

    /// Skips interim answers, such as 100 Continue.
    pub fn head(&mut self) -> Result<Option<Response<()>>, Unreadable> {
        loop {
            self.take(self.input.iter().take_while(|byte| b"\r\n".contains(byte)).count())?;
            // Another protocol's greeting may never be followed by an empty line.
            if !self.input.iter().zip(b"HTTP/").all(|(found, wanted)| found == wanted) {
                return Err(Unreadable::Head);
            }
            let is_empty_line = |before: &[u8]| matches!(before, [.., b'\n'] | [.., b'\n', b'\r']);
            let Some(text) = self.through_newline(is_empty_line)? else { return Ok(None) };
            let head = AnswerHead::parse(&text)?;
            let status = head.response.status();
            if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
                (self.expect, self.keep_alive) = (head.body(), head.keep_alive());
                return Ok(Some(head.response));
            }
        }
    }

    /// The body's next bytes. Trailers are dropped, as the server's proxy drops them.
    pub fn piece(&mut self) -> Result<Option<Bytes>, Unreadable> {
        while !self.input.is_empty() {
            let here = self.input.len() as u64;
            let (size, next) = match self.expect {
                Expect::Head | Expect::Nothing => break,
                Expect::Bytes(left) if left > here => (here, Expect::Bytes(left - here)),
                Expect::Bytes(left) => (left, Expect::Nothing),
                Expect::Chunk(left) if left > here => (here, Expect::Chunk(left - here)),
                Expect::Chunk(left) => (left, Expect::ChunkEnd),
                Expect::AllUntilClosed => (here, Expect::AllUntilClosed),
                Expect::ChunkSize | Expect::ChunkEnd | Expect::Trailer => {
                    let Some(line) = self.through_newline(|_| true)? else { break };
                    self.expect = after_line(self.expect, &line).ok_or(Unreadable::Framing)?;
                    continue;
                }
            };
            (self.expect, self.overhead) = (next, 0);
            return Ok(Some(self.input.copy_to_bytes(size as usize)));
        }
        // An idle stream holds no buffer.
        if self.input.is_empty() {
            self.input = BytesMut::new();
        }
        Ok(None)
    }

    /// The bytes of the body that have not been taken yet, if the head gave their number.
    pub fn left(&self) -> Option<u64> {
        match self.expect {
            Expect::Bytes(left) => Some(left),
            Expect::Nothing => Some(0),
            _ => None,
        }
    }

    /// Whether all of the body is here, and the buffer that it shares with the head is small.
    pub fn has_small_body(&self) -> bool {
        self.left().is_some_and(|left| left <= self.input.len() as u64)
            && self.overhead + self.input.len() <= SMALL_BYTES
    }

    /// Whether the answer has ended, beyond doubt and with nothing after it.
    pub fn allows_another(&self) -> bool {
        self.keep_alive && self.expect == Expect::Nothing && self.input.is_empty()
    }

    /// What came after a 101.
    pub fn into_rest(self) -> Bytes {
        self.input.freeze()
    }

    /// Takes all up to the first newline that `is_last`, by what is before it.
    fn through_newline(
        &mut self,
        is_last: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Bytes>, Unreadable> {
        let from = std::mem::take(&mut self.searched);
        let mut newlines = memchr::memchr_iter(b'\n', &self.input[from..]).map(|at| from + at);
        if let Some(end) = newlines.find(|at| is_last(&self.input[..*at])) {
            return self.take(end + 1).map(Some);
        }
        self.searched = self.input.len();
        let fits = self.overhead + self.searched <= MAX_OVERHEAD_BYTES;
        fits.then_some(None).ok_or(Unreadable::Overhead)
    }

    fn take(&mut self, overhead: usize) -> Result<Bytes, Unreadable> {
        self.overhead += overhead;
        match overhead {
            _ if self.overhead > MAX_OVERHEAD_BYTES => Err(Unreadable::Overhead),
            0 => Ok(Bytes::new()),
            _ => Ok(self.input.copy_to_bytes(overhead)),
        }
    }
}

/// A line of a chunked body must end in CR LF and have no other CR, since parsers disagree on those.
fn after_line(expected: Expect, line: &[u8]) -> Option<Expect> {
    match (expected, line.strip_suffix(b"\r\n").filter(|text| !text.contains(&b'\r'))?) {
        (Expect::ChunkSize, [first, ..]) if first.is_ascii_hexdigit() => {
            let Ok(Status::Complete((_, size))) = httparse::parse_chunk_size(line) else {
                return None;
            };
            Some(if size == 0 { Expect::Trailer } else { Expect::Chunk(size) })
        }
        (Expect::ChunkEnd, []) => Some(Expect::ChunkSize),
        (Expect::Trailer, []) => Some(Expect::Nothing),
        (Expect::Trailer, _) => Some(Expect::Trailer),
        _ => None,
    }
}

#[derive(Default)]
struct AnswerHead {
    /// With one `Content-Length` at most, and no `Transfer-Encoding`.
    response: Response<()>,
    length: Option<u64>,
    chunked: bool,
    closes: bool,
}

impl AnswerHead {
    fn parse(text: &Bytes) -> Result<Self, Unreadable> {
        let mut fields = [MaybeUninit::uninit(); MAX_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        let whole = ParserConfig::default().parse_response_with_uninit_headers(
            &mut parsed,
            text,
            &mut fields,
        );
        let code = parsed.code.filter(|_| whole == Ok(Status::Complete(text.len())));
        let status = code.and_then(|it| StatusCode::from_u16(it).ok()).ok_or(Unreadable::Head)?;

        let is_old = parsed.version != Some(1);
        // After an exception uvicorn answers 500, and then hangs up unannounced.
        let mut head = Self { closes: is_old || status.is_server_error(), ..Self::default() };
        *head.response.status_mut() = status;
        // The gateway adds a field of its own.
        *head.response.headers_mut() = HeaderMap::with_capacity(parsed.headers.len() + 1);
        for field in parsed.headers {
            let name =
                HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| Unreadable::Head)?;
            head.add(name, text.slice_ref(field.value))?;
        }
        if head.chunked || status == StatusCode::NO_CONTENT {
            head.response.headers_mut().remove(CONTENT_LENGTH);
        }
        if head.chunked && is_old { Err(Unreadable::Framing) } else { Ok(head) }
    }

    fn add(&mut self, name: HeaderName, text: Bytes) -> Result<(), Unreadable> {
        let value = |text| HeaderValue::from_maybe_shared(text).map_err(|_| Unreadable::Head);
        let mut items = text.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
        match name {
            TRANSFER_ENCODING if text.eq_ignore_ascii_case(b"chunked") => self.chunked = true,
            TRANSFER_ENCODING => return Err(Unreadable::Framing),
            // It may be repeated, but not contradicted.
            CONTENT_LENGTH => {
                for item in items {
                    let length =
                        decimal(item).filter(|it| self.length.is_none_or(|old| old == *it));
                    self.length = Some(length.ok_or(Unreadable::Framing)?);
                    self.response.headers_mut().insert(&name, value(text.slice_ref(item))?);
                }
            }
            _ => {
                self.closes |=
                    name == CONNECTION && items.any(|it| it.eq_ignore_ascii_case(b"close"));
                self.response.headers_mut().append(name, value(text.clone())?);
            }
        }
        Ok(())
    }

    /// No route is for `HEAD`, whose answer would have none either.
    fn body(&self) -> Expect {
        match (self.response.status().as_u16(), self.length) {
            (101 | 204 | 304, _) => Expect::Nothing,
            _ if self.chunked => Expect::ChunkSize,
            (_, Some(0)) => Expect::Nothing,
            (_, Some(length)) => Expect::Bytes(length),
            (_, None) => Expect::AllUntilClosed,
        }
    }

    /// If the head can be read in two ways, bytes of this answer might pass for the next.
    fn keep_alive(&self) -> bool {
        let is_clear = match self.response.status().as_u16() {
            101 => false,
            204 | 304 => !self.chunked && self.length.is_none_or(|length| length == 0),
            _ => self.chunked != self.length.is_some(),
        };
        is_clear && !self.closes
    }
}

/// Digits alone, below 2⁶³. Rust's own parser takes a sign too.
fn decimal(text: &[u8]) -> Option<u64> {
    let digits = str::from_utf8(text).ok().filter(|_| text.iter().all(u8::is_ascii_digit))?;
    digits.parse::<i64>().ok()?.try_into().ok()
}
