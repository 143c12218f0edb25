//! A frame is a little-endian 32-bit length, then that many bytes of postcard.

use bytes::Bytes;
use postcard::de_flavors::{Flavor, Slice};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{CallId, Request, VERSION};
use crate::model::{Error, ErrorKind, Result, sharing};

/// The call id of frames that are about the connection itself.
///
/// From a client, `Cancel` is a ping. From the daemon, `Done` answers a ping, `Retry` says that it
/// is closing with no request unanswered, `Recall` wants a lent server back, and an error says why
/// it turns the client away.
pub const CONNECTION: CallId = 0;

/// The call id of a request whose client does not wait for it. It is answered only if it fails, and
/// is still run if its client has left by the time that it is read.
pub const POSTED: CallId = CallId::MAX;

/// The longest frame that is posted. Any ring or socket takes it at once.
pub const MAX_POSTED_LEN: usize = 12 << 10;

pub(super) const PREFIX_LEN: usize = 4;

/// A buffer that grew past this for one large frame is given back afterwards.
pub const KEPT_CAPACITY: usize = 32 << 10;

/// The largest frame whose memory is kept for the next, and for how many small frames.
const MAX_SPARE_LEN: usize = 17 << 20;
const MAX_SPARE_AGE: u8 = 3;

/// The most that a request may have besides its bodies and texts. An item of a list takes a byte
/// in a frame, and a hundred times that once it is decoded.
const MAX_STRUCTURE_LEN: usize = 1 << 20;

/// `side` is "client" or "daemon".
pub fn unsupported(side: &str, version: u32) -> Error {
    ErrorKind::Protocol.because(format!(
        "the {side} speaks protocol version {version}, and the other side protocol version \
         {VERSION}; upgrade the older of the two"
    ))
}

/// Makes room for `additional` bytes, or fails where a `Vec` would abort the process.
pub fn reserve(buffer: &mut Vec<u8>, additional: usize) -> Result<()> {
    buffer.try_reserve_exact(additional).map_err(|_| {
        let len = buffer.len().saturating_add(additional);
        Error::os(&format!("allocate {len} bytes"), nix::Error::ENOMEM)
    })
}

/// `to_vec` for a body, which may be larger than the memory that is left.
pub fn try_copy(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    reserve(&mut copy, bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

/// The length of `value` in a frame.
pub fn encoded_len(value: &impl Serialize) -> usize {
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default())
        .expect("wire types serialize")
}

/// Appends `value` to `out` as one frame.
pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; PREFIX_LEN]);
    postcard::to_io(value, &mut *out).expect("wire types serialize, and a Vec takes any write");
    let length = u32::try_from(out.len() - start - PREFIX_LEN).expect("sizes were checked");
    out[start..start + PREFIX_LEN].copy_from_slice(&length.to_le_bytes());
}

/// Cuts a stream of bytes into frames.
#[derive(Default)]
pub struct Decoder {
    buffer: Vec<u8>,
    consumed: usize,
    recycles: bool,
    /// The last large frame, and how many small ones have followed it.
    spare: Option<(Bytes, u8)>,
}

impl Decoder {
    /// One that reads a large frame into the memory of the last, if that is no longer in use.
    /// The allocator might give that back to the kernel, and take a fault for each page anew.
    pub fn recycling() -> Self {
        Self {
            recycles: true,
            ..Self::default()
        }
    }

    /// The buffer to append received bytes to.
    pub fn input(&mut self) -> &mut Vec<u8> {
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        &mut self.buffer
    }

    /// The length of the next frame, once its prefix has arrived.
    pub fn announced_len(&self) -> Option<usize> {
        let prefix = self.buffer[self.consumed..].first_chunk()?;
        Some(u32::from_le_bytes(*prefix) as usize)
    }

    /// How much of the announced frame has yet to arrive.
    pub fn missing_len(&self) -> usize {
        let end = self
            .announced_len()
            .map(|len| self.consumed + PREFIX_LEN + len);
        end.unwrap_or(0).saturating_sub(self.buffer.len())
    }

    /// Makes room for `len` more bytes. It doubles the buffer, but not past the end of the frame.
    pub fn make_room(&mut self, len: usize) -> Result<()> {
        let frame_end = PREFIX_LEN + self.announced_len().unwrap_or(0);
        let needed = self.input().len() + len;
        let buffer = &mut self.buffer;
        let is_too_small = |buffer: &Vec<u8>| needed > buffer.capacity();
        if needed > KEPT_CAPACITY
            && is_too_small(buffer)
            && let Some((spare, _)) = self.spare.take()
            && let Ok(mut spare) = spare.try_into_mut()
        {
            spare.clear();
            let start = std::mem::replace(buffer, spare.into());
            buffer.extend(start);
        }
        if !is_too_small(buffer) {
            return Ok(());
        }
        let capacity = (2 * buffer.capacity()).min(frame_end).max(needed);
        reserve(buffer, capacity - buffer.len())
    }

    /// The memory that is taken by bytes that have yet to be decoded.
    pub fn held(&self) -> usize {
        match self.buffer.is_empty() {
            true => 0,
            false => self.buffer.capacity(),
        }
    }

    /// The next frame, once all of it has arrived.
    pub fn next<T: DeserializeOwned>(&mut self, max_length: u64) -> Result<Option<T>> {
        self.next_with(max_length, |frame| postcard::from_bytes(frame))
    }

    /// The next frame from a client. A request that cannot be used comes as its refusal.
    pub fn next_request(&mut self, max_length: u64) -> Result<Option<(CallId, Result<Request>)>> {
        self.next_with(max_length, |frame| {
            let (call, rest) = postcard::take_from_bytes(frame)?;
            Ok((call, decode_request(rest)))
        })
    }

    fn next_with<T>(
        &mut self,
        max_length: u64,
        decode: impl FnOnce(&[u8]) -> postcard::Result<T>,
    ) -> Result<Option<T>> {
        let Some(length) = self.announced_len() else {
            return Ok(None);
        };
        if length as u64 > max_length {
            return Err(ErrorKind::Protocol.because(format!(
                "a frame of {length} bytes is over the limit of {max_length}"
            )));
        }
        let start = self.consumed + PREFIX_LEN;
        let end = start + length;
        if end > self.buffer.len() {
            return Ok(None);
        }
        let value = if length > KEPT_CAPACITY {
            let source = self.take_until(end)?;
            self.spare = (self.recycles && length <= MAX_SPARE_LEN).then(|| (source.clone(), 0));
            sharing(&source, || decode(&source[start..]))
        } else {
            self.spare.take_if(|(_, age)| {
                *age += 1;
                *age > MAX_SPARE_AGE
            });
            self.consumed = end;
            decode(&self.buffer[start..end])
        };
        if self.consumed == self.buffer.len() {
            self.input().shrink_to(KEPT_CAPACITY);
        }
        let malformed = |cause| ErrorKind::Protocol.because(format!("malformed frame: {cause}"));
        value.map(Some).map_err(malformed)
    }

    /// Gives away the buffer, and keeps what follows `end`.
    fn take_until(&mut self, end: usize) -> Result<Bytes> {
        let rest = try_copy(&self.buffer[end..])?;
        let mut taken = std::mem::replace(&mut self.buffer, rest);
        self.consumed = 0;
        taken.truncate(end);
        Ok(taken.into_boxed_slice().into())
    }
}

fn decode_request(bytes: &[u8]) -> Result<Request> {
    let mut decoding = postcard::Deserializer::from_flavor(Metered {
        frame: Slice::new(bytes),
        structure_left: MAX_STRUCTURE_LEN,
    });
    match (Request::deserialize(&mut decoding), decoding.finalize()) {
        (Ok(request), Ok((_, []))) => Ok(request),
        (_, Ok((0, _))) => Err(ErrorKind::InvalidArgument.because(format!(
            "the request has too many items: besides bodies and texts, it may have \
             {MAX_STRUCTURE_LEN} bytes"
        ))),
        // One with more to it than we know may be a newer client's.
        _ => Err(ErrorKind::Protocol.because(format!(
            "this daemon (atmiq {}, protocol {VERSION}) does not understand the request, so \
             nothing was done; if the client is newer, upgrade the daemon",
            env!("CARGO_PKG_VERSION")
        ))),
    }
}

/// Counts the bytes that are read one at a time, as all are but those of bodies and texts.
struct Metered<'a> {
    frame: Slice<'a>,
    structure_left: usize,
}

impl<'a> Flavor<'a> for Metered<'a> {
    type Remainder = (usize, &'a [u8]);
    type Source = &'a [u8];

    fn pop(&mut self) -> postcard::Result<u8> {
        let left = self.structure_left.checked_sub(1);
        self.structure_left = left.ok_or(postcard::Error::DeserializeUnexpectedEnd)?;
        self.frame.pop()
    }

    fn size_hint(&self) -> Option<usize> {
        self.frame.size_hint()
    }

    fn try_take_n(&mut self, len: usize) -> postcard::Result<&'a [u8]> {
        self.frame.try_take_n(len)
    }

    fn finalize(self) -> postcard::Result<Self::Remainder> {
        Ok((self.structure_left, self.frame.finalize()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{BufferType, Content};

    #[test]
    fn frames_come_out_whole_however_the_stream_is_cut() {
        let sent = ["", "one", &"x".repeat(300)].map(String::from);
        let mut stream = Vec::new();
        sent.iter().for_each(|text| encode(text, &mut stream));
        for chunk_len in 1..=stream.len() {
            let mut decoder = Decoder::default();
            let mut received = Vec::new();
            for chunk in stream.chunks(chunk_len) {
                decoder.input().extend(chunk);
                while let Some(text) = decoder.next::<String>(1024).unwrap() {
                    received.push(text);
                }
            }
            assert_eq!(received, sent);
        }
    }

    #[test]
    fn a_body_that_fills_its_frame_is_not_copied_and_no_other_keeps_the_frame() {
        let content = |len| Content::new(BufferType::Carray, vec![7; len]);
        let sent = vec![content(1 << 20), content(100)];
        let mut decoder = Decoder::default();
        encode(&sent, decoder.input());
        let frame = decoder.input().as_ptr_range();
        let received: Vec<Content> = decoder.next(u64::MAX).unwrap().unwrap();
        assert!(received == sent);
        let is_shared = |content: &Content| frame.contains(&content.data.as_ptr());
        assert!(is_shared(&received[0]) && !is_shared(&received[1]));
        assert_eq!(decoder.held(), 0);
    }

    #[test]
    fn a_large_frame_takes_the_memory_of_the_last_only_once_that_is_free() {
        let mut decoder = Decoder::recycling();
        let mut receive = |byte, len| {
            let mut frame = Vec::new();
            encode(
                &Content::new(BufferType::Carray, vec![byte; len]),
                &mut frame,
            );
            decoder.make_room(frame.len()).unwrap();
            decoder.input().extend(frame);
            let content: Content = decoder.next(u64::MAX).unwrap().unwrap();
            (content.data, decoder.spare.is_some())
        };
        let (kept, second) = (receive(1, 100_000).0, receive(2, 100_000).0.as_ptr());
        // In case the allocator would have given the same.
        let _decoy = vec![0_u8; 100_000];
        assert_eq!(receive(3, 100_000).0.as_ptr(), second);
        assert!(kept.iter().all(|&byte| byte == 1));
        assert_eq!(
            [1; 4].map(|len| receive(4, len).1),
            [true, true, true, false]
        );
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_prefix() {
        let mut decoder = Decoder::default();
        decoder.input().extend(1025u32.to_le_bytes());
        let error = decoder.next::<String>(1024).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Protocol);
    }
}
