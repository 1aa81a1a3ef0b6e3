//! Decodes the messages of one Arrow IPC stream, and knows how much memory each takes.
//!
//! Every length is checked before arrow-ipc sees it, since that allocates what a message claims.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::{Endianness, Message};
use arrow_schema::ArrowError;
use bytes::Bytes;

use crate::Reason;

/// The marker and the length that open every message.
pub(super) const PREFIX: usize = 8;
pub(super) const MARKER: [u8; 4] = [0xff; 4];

/// Why a connection must end.
pub(super) type Fault = (Reason, String);

#[derive(Default)]
pub(super) struct Stream {
    pub(super) tag: Option<Arc<str>>,
    decoder: StreamDecoder,
    /// The sizes of the dictionaries that the decoder keeps, and with `None` of the schema.
    kept: HashMap<Option<i64>, usize>,
    /// The sum of those, with the tag.
    pub(super) held: usize,
}

pub(super) fn corrupt(why: impl ToString) -> Fault {
    (Reason::BadStream, why.to_string())
}

/// arrow-rs panics on some corrupt input, which must not end the source.
pub(super) fn contained<T>(decode: impl FnOnce() -> Result<T, ArrowError>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err("Arrow could not decode it".into()),
    }
}

pub(super) fn within(longest: usize, size: u64, what: &str) -> Result<usize, Fault> {
    let too_long = || {
        (Reason::TooLong, format!("{what} has {size} bytes, and `max_frame_bytes` is {longest}"))
    };
    usize::try_from(size).ok().filter(|&it| it <= longest).ok_or_else(too_long)
}

impl Stream {
    pub(super) fn tagged(tag: Arc<str>) -> Self {
        Self { held: tag.len(), tag: Some(tag), ..Self::default() }
    }

    /// Decodes the message at `range`. If that is a batch, returns it with the memory that it keeps
    /// alive. That includes the dictionaries, since each change to one makes a new copy.
    pub(super) fn decode(
        &mut self,
        read: &Bytes,
        range: Range<usize>,
        longest: usize,
    ) -> Result<Option<(RecordBatch, usize)>, Fault> {
        let whole = read.slice(range);
        let metadata = u32::from_le_bytes([whole[4], whole[5], whole[6], whole[7]]) as usize;
        let (metadata, body) = whole[PREFIX..].split_at(metadata);
        let message = arrow_ipc::root_as_message(metadata).map_err(corrupt)?;
        check_byte_order(&message)?;
        let expanded = expanded_size(&message, body, longest)?;
        let size = whole.len() + expanded;
        self.keep(&message, size, longest)?;

        // A message is copied unless it is nearly all that was read, so that it holds no other's memory.
        let is_alone = whole.len() >= read.len() - read.len() / 16;
        let mut buffer = match is_alone && whole.as_ptr().cast::<u64>().is_aligned() {
            true => Buffer::from(whole),
            false => Buffer::from_slice_ref(&*whole),
        };
        let batch = contained(|| self.decoder.decode(&mut buffer)).map_err(corrupt)?;
        Ok(batch.map(|batch| (batch, size + self.held)))
    }

    /// Notes the size of a message that the decoder will keep.
    fn keep(&mut self, message: &Message<'_>, size: usize, longest: usize) -> Result<(), Fault> {
        let dictionary = message.header_as_dictionary_batch();
        if dictionary.is_none() && message.header_as_schema().is_none() {
            return Ok(());
        }
        let kept = self.kept.entry(dictionary.map(|it| it.id())).or_default();
        if !dictionary.is_some_and(|it| it.isDelta()) {
            self.held -= std::mem::take(kept);
        }
        *kept += size;
        self.held += size;
        within(longest, (self.held - PREFIX) as u64, "the schema with its dictionaries").map(drop)
    }
}

/// arrow-ipc's stream decoder would take the bytes as they are.
fn check_byte_order(message: &Message<'_>) -> Result<(), Fault> {
    let order = match message.header_as_schema().map(|schema| schema.endianness()) {
        Some(Endianness::Big) if cfg!(target_endian = "little") => "big-endian",
        Some(Endianness::Little) if cfg!(target_endian = "big") => "little-endian",
        None | Some(Endianness::Big | Endianness::Little) => return Ok(()),
        Some(_) => "unknown",
    };
    Err(corrupt(format!("its byte order is {order}, which is not this machine's")))
}

/// How much decompressing a message will allocate.
pub(super) fn expanded_size(
    message: &Message<'_>,
    body: &[u8],
    longest: usize,
) -> Result<usize, Fault> {
    let of_dictionary = || message.header_as_dictionary_batch()?.data();
    let Some(batch) = message.header_as_record_batch().or_else(of_dictionary) else { return Ok(0) };
    let mut unclaimed = body.len();
    let mut expanded = 0u64;
    for buffer in batch.buffers().into_iter().flatten() {
        let bytes = || {
            let after_offset = body.get(usize::try_from(buffer.offset()).ok()?..)?;
            after_offset.get(..usize::try_from(buffer.length()).ok()?)
        };
        let bytes = bytes()
            .filter(|bytes| bytes.len() <= unclaimed)
            .ok_or_else(|| corrupt("its buffers are longer than the message that holds them"))?;
        unclaimed -= bytes.len();
        // A compressed buffer opens with its full length, or with -1 if it was left as it is.
        if let Some(&length) = bytes.first_chunk().filter(|_| batch.compression().is_some()) {
            expanded = expanded.saturating_add(i64::from_le_bytes(length).max(0) as u64);
        }
    }
    within(longest, expanded, "a decompressed message")
}
