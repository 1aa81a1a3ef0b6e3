//! Reads Arrow IPC streams, a message at a time, so that a stream may go on for ever.
//!
//! Every length is checked before arrow-ipc sees it, since that allocates what a message claims.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_schema::ArrowError;
use bytes::Bytes;

use super::Rows;
use crate::decoder::Decoder;
use crate::framing::{Count, count, gap};
use crate::{DataFormat, Edge, Origin, Reason, Rejected, Settings};

/// The marker and the length that open every message.
const PREFIX: usize = 8;
const MARKER: [u8; 4] = [0xff; 4];

type Fault = (Reason, String);

pub(super) struct Ipc {
    tagged: bool,
    longest: usize,
    /// What is left of the counted frame, inside one.
    left: Option<usize>,
    stream: Option<Stream>,
    /// Batches to emit, each with its tag and the size of its message.
    found: Vec<(Option<Arc<str>>, RecordBatch, usize)>,
    /// What ended the connection, and where in the scanned bytes.
    fault: Option<(Fault, usize)>,
    broken: bool,
}

#[derive(Default)]
struct Stream {
    tag: Option<Arc<str>>,
    decoder: StreamDecoder,
    /// The length of the next message, once that is known.
    next: usize,
    /// The sizes of the dictionaries that the decoder keeps, and with `None` of the schema.
    kept: HashMap<Option<i64>, usize>,
    held: usize,
}

fn corrupt(why: impl ToString) -> Fault {
    (Reason::BadStream, why.to_string())
}

/// arrow-rs panics on some corrupt input, which must not end the source.
pub(super) fn contained<T>(decode: impl FnOnce() -> Result<T, ArrowError>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err("Arrow could not decode it".into()),
    }
}

fn within(longest: usize, claimed: u64, what: &str) -> Result<usize, Fault> {
    let too_long =
        || (Reason::TooLong, format!("{what} claims {claimed} bytes, and the limit is {longest}"));
    usize::try_from(claimed).ok().filter(|&it| it <= longest).ok_or_else(too_long)
}

impl Ipc {
    pub(super) fn new(settings: &Settings) -> Self {
        let (tagged, longest) =
            (settings.data_format == DataFormat::ArrowFramed, settings.max_frame_bytes);
        Self {
            tagged,
            longest,
            left: None,
            stream: None,
            found: Vec::new(),
            fault: None,
            broken: false,
        }
    }

    /// Takes the next count, tag or message. Returns its length, or `None` if it is not all here.
    fn step(&mut self, data: &[u8]) -> Result<Option<usize>, Fault> {
        let Some(left) = self.left else {
            // A bare stream opens with the marker or a small number, so never with these.
            return match (&self.stream, data.first()) {
                (None, Some(b'\r' | b'\n')) => Ok(Some(gap(data))),
                (None, Some(b'0'..=b'9')) => self.enter_frame(data),
                _ => self.part(data),
            };
        };
        let Some(length) = self.part(&data[..left.min(data.len())])? else {
            return if data.len() < left {
                Ok(None)
            } else {
                Err(corrupt("it runs past the end of its counted frame"))
            };
        };
        self.left = Some(left - length).filter(|&left| left > 0);
        // A stream need not mark its end.
        self.stream.take_if(|_| self.left.is_none());
        Ok(Some(length))
    }

    fn enter_frame(&mut self, data: &[u8]) -> Result<Option<usize>, Fault> {
        match count(data) {
            Count::Unfinished => Ok(None),
            Count::Garbage => {
                Err((Reason::BadCount, "expected a decimal count and a space".into()))
            }
            Count::Is(length, header) => {
                self.left = Some(within(self.longest, length, "a frame")?).filter(|&left| left > 0);
                Ok(Some(header))
            }
        }
    }

    fn part(&mut self, data: &[u8]) -> Result<Option<usize>, Fault> {
        if self.tagged && self.stream.is_none() {
            let Some((length, rest)) = data.split_first_chunk() else { return Ok(None) };
            if *length == MARKER {
                return Err(corrupt("the stream has no tag; such streams are `arrow_ipc`"));
            }
            let length = within(self.longest, u32::from_be_bytes(*length).into(), "a tag")?;
            let Some(tag) = rest.get(..length) else { return Ok(None) };
            let tag = str::from_utf8(tag).map_err(|_| corrupt("its tag is not UTF-8"))?;
            self.stream = Some(Stream { tag: Some(tag.into()), held: length, ..Stream::default() });
            return Ok(Some(4 + length));
        }
        if !MARKER.starts_with(&data[..data.len().min(4)]) {
            return Err(corrupt("expected an Arrow IPC message, which opens with four bytes 0xff"));
        }
        let Some(&[.., a, b, c, d]) = data.first_chunk::<PREFIX>() else { return Ok(None) };
        let metadata = within(self.longest, u32::from_le_bytes([a, b, c, d]).into(), "a message")?;
        if metadata == 0 {
            self.stream = None;
            return Ok(Some(PREFIX));
        }
        let stream = self.stream.get_or_insert_default();
        if data.len() < stream.next.max(PREFIX + metadata) {
            return Ok(None);
        }
        let message = arrow_ipc::root_as_message(&data[PREFIX..][..metadata]).map_err(corrupt)?;
        let body = u64::try_from(message.bodyLength())
            .map_err(|_| corrupt("a message has a negative length"))?;
        stream.next = PREFIX + within(self.longest, body + metadata as u64, "a message")?;
        let Some(whole) = data.get(..stream.next) else { return Ok(None) };
        stream.next = 0;
        stream.account(&message, whole.len(), self.longest)?;
        // Copied, so that its buffers are aligned and it holds no other message's memory.
        let batch = contained(|| stream.decoder.decode(&mut Buffer::from_slice_ref(whole)))
            .map_err(corrupt)?;
        self.found.extend(batch.map(|batch| (stream.tag.clone(), batch, whole.len())));
        Ok(Some(whole.len()))
    }
}

impl Stream {
    /// Checks that decoding a message takes memory in proportion to its size, and notes what stays.
    fn account(
        &mut self,
        message: &arrow_ipc::Message<'_>,
        size: usize,
        longest: usize,
    ) -> Result<(), Fault> {
        let dictionary = message.header_as_dictionary_batch();
        if let Some(batch) =
            message.header_as_record_batch().or(dictionary.and_then(|it| it.data()))
        {
            if batch.compression().is_some() {
                return Err(corrupt("it is compressed, which is not supported"));
            }
            let lengths = batch
                .buffers()
                .into_iter()
                .flatten()
                .map(|it| u128::from(it.length().unsigned_abs()));
            if lengths.sum::<u128>() > size as u128 {
                return Err(corrupt("its buffers are longer than the message that holds them"));
            }
        }
        if dictionary.is_some() || message.header_as_schema().is_some() {
            let kept = self.kept.entry(dictionary.map(|it| it.id())).or_default();
            if !dictionary.is_some_and(|it| it.isDelta()) {
                self.held -= std::mem::take(kept);
            }
            (*kept, self.held) = (*kept + size, self.held + size);
            within(longest, (self.held - PREFIX) as u64, "the schema with its dictionaries")?;
        }
        Ok(())
    }
}

impl Decoder for Ipc {
    type Item = Rows;

    fn scan(&mut self, data: &[u8], edge: Edge) -> usize {
        let mut at = 0;
        while !self.broken {
            let unfinished = || {
                at < data.len()
                    || self.left.is_some()
                    || self.stream.as_ref().is_some_and(|it| it.kept.is_empty())
            };
            let cut_off = edge.is_last() && unfinished();
            let fault = match self.step(&data[at..]) {
                Ok(Some(length)) => {
                    at += length;
                    continue;
                }
                Ok(None) if cut_off => {
                    (Reason::CutOff, "the connection ended inside a stream".into())
                }
                Ok(None) => return at,
                Err(fault) => fault,
            };
            (self.fault, self.broken) = (Some((fault, at)), true);
        }
        data.len()
    }

    fn emit(&mut self, done: Bytes, origin: &Origin, out: &mut dyn FnMut(Result<Rows, Rejected>)) {
        for (tag, batch, size) in std::mem::take(&mut self.found) {
            out(Ok(Rows { origin: origin.clone(), tag, batch, size, permit: None }));
        }
        if let Some(((reason, detail), at)) = self.fault.take() {
            out(Err(Rejected::new(origin, reason, detail, &done[at..])));
        }
    }

    fn is_broken(&self) -> bool {
        self.broken
    }

    fn held(&self) -> usize {
        self.stream.as_ref().map_or(0, |it| it.held)
    }
}
