//! Cuts a connection into Arrow IPC streams and messages, so that a stream may go on for ever.
//!
//! `scan` only finds the messages. `emit` decodes one at a time and gives it out before the next,
//! since a small message may decode to a large batch. A small dictionary message may also expand to much
//! that stays, or have a large dictionary copied. So `scan` stops before such a one, until its turn.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Rows;
use super::stream::{Fault, MARKER, PREFIX, Stream, corrupt, expanded_size, within};
use crate::decoder::Decoder;
use crate::framing::{Count, count, gap};
use crate::{DataFormat, Edge, Origin, Reason, Rejected, Settings};

/// How many bytes the dictionaries of one scan may add to or copy, without a turn of their own.
const FREE_WORK: usize = 64 << 10;

pub(super) struct Ipc {
    tagged: bool,
    longest: usize,
    /// What is left of the counted frame, inside one.
    left: Option<usize>,
    place: Place,
    /// The length of the next message, once that is known.
    next: usize,
    /// Each with where it is in the scanned bytes.
    found: Vec<(Part, Range<usize>)>,
    stream: Stream,
    /// What is left of [`FREE_WORK`] in this scan.
    free_work: usize,
    /// The next message is a dictionary that awaits its turn.
    is_deferred: bool,
    broken: bool,
}

/// How far `scan` has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    BetweenStreams,
    AfterTag,
    InStream,
}

enum Part {
    Tag(Arc<str>),
    Message,
    EndOfStream,
    /// It ends the connection.
    Fault(Fault),
}

/// Refuses what people send by mistake, given the first four bytes of a stream.
fn refuse_other_formats(start: &[u8; 4]) -> Result<(), Fault> {
    Err(corrupt(match start {
        b"ARRO" => "it is an Arrow file, and not a stream; write it with a stream writer",
        b"PAR1" => "it is a Parquet file, and not an Arrow stream",
        [b'{', ..] => "it looks like JSON; for that, set `data_format` to \"ndjson\"",
        _ => return Ok(()),
    }))
}

impl Ipc {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            tagged: settings.data_format == DataFormat::ArrowFramed,
            longest: settings.longest_frame(),
            left: None,
            place: Place::BetweenStreams,
            next: 0,
            found: Vec::new(),
            stream: Stream::default(),
            free_work: 0,
            is_deferred: false,
            broken: false,
        }
    }

    /// Takes the count, tag or message at `at`. Returns its length, or `None` if it is not all here.
    fn step(&mut self, all: &[u8], at: usize) -> Result<Option<usize>, Fault> {
        let data = &all[at..];
        if self.left.is_none() && self.place == Place::BetweenStreams {
            // A bare stream opens with the marker or a small number, so never with these.
            match data.first() {
                Some(b'\r' | b'\n') => return Ok(Some(gap(data))),
                Some(b'0'..=b'9') => return self.enter_frame(data),
                _ => {}
            }
        }
        let in_frame = &data[..self.left.unwrap_or(usize::MAX).min(data.len())];
        let Some((part, length)) = self.part(in_frame)? else {
            return match self.left {
                Some(left) if left <= data.len() && !self.is_deferred => {
                    Err(corrupt("it runs past the end of its counted frame"))
                }
                _ => Ok(None),
            };
        };
        self.note(part, at..at + length);
        self.left = self.left.map(|left| left - length);
        if self.left.take_if(|left| *left == 0).is_some() {
            // A stream need not mark its end.
            self.note(Part::EndOfStream, at..at);
        }
        Ok(Some(length))
    }

    fn note(&mut self, part: Part, range: Range<usize>) {
        match part {
            Part::Tag(_) => self.place = Place::AfterTag,
            Part::Message => self.place = Place::InStream,
            Part::EndOfStream => self.place = Place::BetweenStreams,
            Part::Fault(_) => self.broken = true,
        }
        self.found.push((part, range));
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

    /// The part that `data` opens with, and its length.
    fn part(&mut self, data: &[u8]) -> Result<Option<(Part, usize)>, Fault> {
        let Some((start, rest)) = data.split_first_chunk() else { return Ok(None) };
        if self.place != Place::InStream {
            refuse_other_formats(start)?;
        }
        if self.tagged && self.place == Place::BetweenStreams {
            if *start == MARKER {
                return Err(corrupt("the stream has no tag; set `data_format` to \"arrow_ipc\""));
            }
            let length = within(self.longest, u32::from_be_bytes(*start).into(), "a tag")?;
            let Some(tag) = rest.get(..length) else { return Ok(None) };
            let tag = str::from_utf8(tag).map_err(|_| corrupt("its tag is not UTF-8"))?;
            return Ok(Some((Part::Tag(tag.into()), start.len() + length)));
        }
        if *start != MARKER {
            return Err(corrupt("expected an Arrow IPC message, which opens with four bytes 0xff"));
        }
        let Some(&metadata) = rest.first_chunk() else { return Ok(None) };
        let metadata = within(self.longest, u32::from_le_bytes(metadata).into(), "a message")?;
        if metadata == 0 {
            return Ok(Some((Part::EndOfStream, PREFIX)));
        }
        if data.len() < self.next.max(PREFIX + metadata) {
            return Ok(None);
        }
        let message = arrow_ipc::root_as_message(&data[PREFIX..][..metadata]).map_err(corrupt)?;
        let body = u64::try_from(message.bodyLength())
            .map_err(|_| corrupt("a message has a negative length"))?;
        self.next = PREFIX + within(self.longest, body + metadata as u64, "a message")?;
        let Some(body) = data.get(PREFIX + metadata..self.next) else { return Ok(None) };
        if message.header_as_dictionary_batch().is_some() {
            let expanded = expanded_size(&message, body, self.longest)?;
            let work = expanded + self.stream.held;
            let has_turn = std::mem::take(&mut self.is_deferred);
            if !has_turn && work > self.free_work {
                self.is_deferred = true;
                return Ok(None);
            }
            self.free_work = self.free_work.saturating_sub(work);
        }
        Ok(Some((Part::Message, std::mem::take(&mut self.next))))
    }
}

impl Decoder for Ipc {
    type Item = Rows;

    fn scan(&mut self, data: &[u8], edge: Edge) -> usize {
        // A connection that has ended keeps nothing.
        self.free_work = if edge.is_last() { usize::MAX } else { FREE_WORK };
        let mut at = 0;
        while !self.broken {
            let unfinished =
                at < data.len() || self.left.is_some() || self.place == Place::AfterTag;
            let fault = match self.step(data, at) {
                Ok(Some(length)) => {
                    at += length;
                    continue;
                }
                Ok(None) if edge.is_last() && unfinished => {
                    (Reason::CutOff, "the connection ended inside a stream".into())
                }
                Ok(None) => return at,
                Err(fault) => fault,
            };
            self.note(Part::Fault(fault), at..data.len());
        }
        data.len()
    }

    fn emit(&mut self, done: Bytes, origin: &Origin, out: &mut dyn FnMut(Result<Rows, Rejected>)) {
        for (part, range) in std::mem::take(&mut self.found) {
            let decoded = match part {
                Part::Message => self.stream.decode(&done, range.clone(), self.longest),
                Part::Fault(fault) => Err(fault),
                Part::Tag(tag) => {
                    self.stream = Stream::tagged(tag);
                    continue;
                }
                Part::EndOfStream => {
                    self.stream = Stream::default();
                    continue;
                }
            };
            match decoded {
                Ok(None) => {}
                Ok(Some((batch, size))) => {
                    let tag = self.stream.tag.clone();
                    out(Ok(Rows { origin: origin.clone(), tag, batch, size, permit: None }));
                }
                Err((reason, detail)) => {
                    self.broken = true;
                    return out(Err(Rejected::new(origin, reason, detail, &done[range])));
                }
            }
        }
    }

    fn is_broken(&self) -> bool {
        self.broken
    }

    fn held(&self) -> usize {
        self.stream.held
    }

    fn awaits_turn(&self) -> bool {
        self.is_deferred
    }
}
