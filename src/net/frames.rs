//! Estimates what h2 holds for the frames that a client has sent, beyond their bytes and the requests
//! that come of them. It reads only the frames' headers.
//!
//! h2 bounds each of these for one connection, but says nothing of them, and there are many connections.

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

/// One byte of a compressed block can stand for a whole field.
const FIELD_BYTES: usize = 128;

/// What a frame takes in h2's queue, which never shrinks, and the most that h2 lets small ones take.
const QUEUED_BYTES: usize = 256;
const MAX_QUEUE_BYTES: usize = 512 << 10;

/// About what h2 has decoded when it gives up on a block.
const MAX_BLOCK_BYTES: usize = 256 << 10;

/// Nothing here reads a request's trailers.
const MAX_TRAILER_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Frames {
    /// How much of the preface has come. Past its length once something else has.
    preface: usize,
    header: Vec<u8>,
    /// What is still to come of the current frame.
    payload: usize,
    last_stream: u32,
    in_trailers: bool,
    unfinished_head: usize,
    trailers: usize,
    queue: usize,
}

impl Frames {
    /// Takes the next bytes of a connection, which may be of any protocol.
    pub fn read(&mut self, mut bytes: &[u8]) {
        let Some(expected) = PREFACE.get(self.preface..) else { return };
        let length = expected.len().min(bytes.len());
        if bytes[..length] != expected[..length] {
            return self.preface = usize::MAX;
        }
        (self.preface, bytes) = (self.preface + length, &bytes[length..]);
        while !bytes.is_empty() {
            let skipped = self.payload.min(bytes.len());
            let taken = (9 - self.header.len()).min(bytes.len() - skipped);
            self.header.extend(&bytes[skipped..skipped + taken]);
            (self.payload, bytes) = (self.payload - skipped, &bytes[skipped + taken..]);
            if let [high, middle, low, kind, flags, a, b, c, d] = self.header[..] {
                self.payload = u32::from_be_bytes([0, high, middle, low]) as usize;
                self.note(kind, flags, u32::from_be_bytes([a & 0x7f, b, c, d]));
                self.header.clear();
            }
        }
    }

    fn note(&mut self, kind: u8, flags: u8, stream: u32) {
        if kind == HEADERS {
            self.in_trailers = stream <= self.last_stream;
            self.last_stream = self.last_stream.max(stream);
        }
        let decoded = self.payload * FIELD_BYTES;
        match kind {
            HEADERS | CONTINUATION if self.in_trailers => self.trailers += decoded,
            // The last frame of a head may never arrive whole, so only a later frame ends the charge.
            CONTINUATION => self.unfinished_head += decoded,
            HEADERS if flags & END_HEADERS == 0 => self.unfinished_head = decoded,
            _ => self.unfinished_head = 0,
        }
        if kind == DATA && flags & END_STREAM == 0 && self.payload < QUEUED_BYTES {
            self.queue += QUEUED_BYTES;
        }
    }

    /// `None` if the connection is to be closed.
    pub fn bytes(&self) -> Option<usize> {
        let bounded = self.unfinished_head.min(MAX_BLOCK_BYTES) + self.queue.min(MAX_QUEUE_BYTES);
        (self.trailers <= MAX_TRAILER_BYTES).then_some(bounded + self.trailers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kind, flags, stream and length of each frame. However the bytes are split, they cost the same.
    fn cost(frames: &[(u8, u8, u8, u16)]) -> Option<usize> {
        let mut sent = PREFACE.to_vec();
        for &(kind, flags, stream, length) in frames {
            let [high, low] = length.to_be_bytes();
            sent.extend([0, high, low, kind, flags, 0, 0, 0, stream]);
            sent.resize(sent.len() + usize::from(length), 1);
        }
        let [whole, split @ ..] = [usize::MAX, 1, 7].map(|size| {
            let mut frames = Frames::default();
            sent.chunks(size).for_each(|piece| frames.read(piece));
            frames.bytes()
        });
        assert_eq!(split, [whole; 2]);
        whole
    }

    #[test]
    fn ordinary_requests_and_other_protocols_cost_nothing() {
        let post = |stream| {
            [
                (HEADERS, END_HEADERS, stream, 2000),
                (DATA, 0, stream, 16384),
                (DATA, END_STREAM, stream, 1),
            ]
        };
        assert_eq!(cost(&[post(1), post(3)].concat()), Some(0));
        let mut http1 = Frames::default();
        [b"P", PREFACE, &[0, 0, 1, DATA, 0, 0, 0, 0, 1][..]]
            .into_iter()
            .for_each(|piece| http1.read(piece));
        assert_eq!(http1.bytes(), Some(0));
    }

    #[test]
    fn unfinished_heads_small_frames_and_trailers_count() {
        let (head, rest) = ((HEADERS, 0, 1, 100), (CONTINUATION, END_HEADERS, 1, 16384));
        assert_eq!(cost(&[head]), Some(100 * FIELD_BYTES));
        assert_eq!(cost(&[head, rest]), Some(MAX_BLOCK_BYTES));
        assert_eq!(cost(&[head, rest, (DATA, 0, 1, 1)]), Some(QUEUED_BYTES));
        assert_eq!(cost(&[(DATA, 0, 1, 1); 5000]), Some(MAX_QUEUE_BYTES));
        let with_trailers =
            |length| cost(&[(HEADERS, END_HEADERS, 1, 9), (HEADERS, END_HEADERS, 1, length)]);
        assert_eq!([with_trailers(10), with_trailers(9000)], [Some(10 * FIELD_BYTES), None]);
    }
}
