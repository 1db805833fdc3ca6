//! Control messages on the wire. They are checksummed, since the path may be the broken one.

use miniz_oxide::deflate::compress_to_vec;
use miniz_oxide::inflate::decompress_to_vec_with_limit;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

pub(super) const HEADER_BYTES: usize = 16;
const MAX_BODY_BYTES: usize = 64 << 20;
/// A longer value is compressed, since the ranks' results repeat most of their words.
const MAX_PLAIN_BYTES: usize = 256;
const DEFLATE_LEVEL: u8 = 6;
const VALUE: u32 = u32::from_le_bytes(*b"bmkV");
const DEFLATED_VALUE: u32 = u32::from_le_bytes(*b"bmkZ");
const FAILURE: u32 = u32::from_le_bytes(*b"bmkF");

/// An [`Error`] on its way to another rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct WireError(#[serde(with = "ErrorVariants")] pub Error);

/// Keeps serde's traits off the public type.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Error")]
enum ErrorVariants {
    Input(String),
    Unavailable(String),
    Failed(String),
    Interrupted,
}

/// A value, or the news that its sender has given up, in JSON.
#[derive(Debug, PartialEq)]
pub(super) struct Frame {
    kind: u32,
    pub body: Vec<u8>,
}

impl Frame {
    pub(super) fn value(value: &impl Serialize) -> Result<Self> {
        let body = serde_json::to_vec(value).map_err(|e| Error::failed(e.to_string()))?;
        if body.len() > MAX_BODY_BYTES {
            let text =
                format!("a message between ranks is over the limit of {MAX_BODY_BYTES} bytes");
            return Err(Error::failed(text));
        }
        Ok(match body.len() {
            ..=MAX_PLAIN_BYTES => Self { kind: VALUE, body },
            _ => Self { kind: DEFLATED_VALUE, body: compress_to_vec(&body, DEFLATE_LEVEL) },
        })
    }

    pub(super) fn failure(error: &Error) -> Self {
        Self {
            kind: FAILURE,
            body: serde_json::to_vec(&WireError(error.clone())).unwrap_or_default(),
        }
    }

    /// The kind, the body's length and checksum, and a checksum of those three.
    pub(super) fn header(&self) -> [u8; HEADER_BYTES] {
        seal([self.kind, self.body.len() as u32, crc32fast::hash(&self.body)])
    }

    /// Reads the header, then the body in pieces, so that memory is spent only on bytes that
    /// came. `fill` gives `false` when its deadline has passed.
    pub(super) fn read(
        from: u32,
        piece_bytes: usize,
        mut fill: impl FnMut(&mut [u8]) -> Result<bool>,
    ) -> Result<Option<Self>> {
        let mut header = [0; HEADER_BYTES];
        if !fill(&mut header)? {
            return Ok(None);
        }
        let words @ [kind, length, checksum] =
            std::array::from_fn(|i| u32::from_le_bytes(header.as_chunks().0[i]));
        if header != seal(words) || ![VALUE, DEFLATED_VALUE, FAILURE].contains(&kind) {
            return Err(protocol_error(from, "its header is damaged"));
        }
        if length as usize > MAX_BODY_BYTES {
            return Err(protocol_error(from, &format!("it claims a length of {length} bytes")));
        }
        let mut body = Vec::new();
        for start in (0..length as usize).step_by(piece_bytes) {
            body.resize((start + piece_bytes).min(length as usize), 0);
            if !fill(&mut body[start..])? {
                return Ok(None);
            }
        }
        if crc32fast::hash(&body) != checksum {
            return Err(protocol_error(from, "its checksum is wrong"));
        }
        Ok(Some(Self { kind, body }))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        [&self.header()[..], &self.body].concat()
    }

    pub(super) fn is_failure(&self) -> bool {
        self.kind == FAILURE
    }

    /// Why the sender gave up, if that is what this frame tells.
    pub(super) fn peer_error(&self, from: u32) -> Option<Error> {
        let error = self.is_failure().then(|| self.parse::<WireError>(from))?;
        Some(error.map_or_else(
            |error| error,
            |WireError(error)| error.within(format_args!("rank {from} gave up")),
        ))
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, from: u32) -> Result<T> {
        let inflate =
            || decompress_to_vec_with_limit(&self.body, MAX_BODY_BYTES).unwrap_or_default();
        let inflated = (self.kind == DEFLATED_VALUE).then(inflate);
        serde_json::from_slice(inflated.as_ref().unwrap_or(&self.body))
            .map_err(|_| protocol_error(from, "it is not the one expected"))
    }
}

fn seal(words: [u32; 3]) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    let (fields, checksum) = header.split_at_mut(12);
    fields.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    checksum.copy_from_slice(&crc32fast::hash(fields).to_le_bytes());
    header
}

pub(super) fn protocol_error(from: u32, why: &str) -> Error {
    Error::failed(format!("a control message from rank {from} is nonsense: {why}"))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn read(mut wire: &[u8]) -> Result<Option<Frame>> {
        Frame::read(1, 4, |piece| Ok(wire.read_exact(piece).is_ok()))
    }

    #[test]
    fn every_flipped_bit_is_noticed() {
        let frame = Frame::value(&"a few words").unwrap();
        let wire = [&frame.header()[..], &frame.body].concat();
        assert_eq!(read(&wire), Ok(Some(frame)));
        for bit in 0..wire.len() * 8 {
            let mut damaged = wire.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(read(&damaged).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_well_sealed_length_is_still_not_trusted() {
        let error = read(&seal([VALUE, u32::MAX, 0])).unwrap_err();
        assert!(error.to_string().contains("claims a length of 4294967295"));
    }
}
