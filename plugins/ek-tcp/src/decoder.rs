//! What turns one connection's bytes into outputs, and the plainest such thing: frames.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use crate::flow::Output;
use crate::{Batch, Edge, Framer, Origin, Piece, Reason, Rejected, Settings};

/// Reads one connection. Each `scan` is followed by one `emit`.
pub(crate) trait Decoder: 'static {
    type Item: Output;

    /// Returns how many bytes it is done with. The next call's `data` begins with the rest.
    fn scan(&mut self, data: &[u8], edge: Edge) -> usize;

    /// Gives out what `scan` found, in order. `done` begins with the bytes that it was done with.
    fn emit(
        &mut self,
        done: Bytes,
        origin: &Origin,
        out: &mut dyn FnMut(Result<Self::Item, Rejected>),
    );

    /// Whether the connection must end.
    fn is_broken(&self) -> bool;

    /// Whether it wants to hear of an [`Edge::Pause`].
    fn awaits_pause(&self) -> bool {
        false
    }

    /// Whether it has stopped before costly work, which the next scan will do.
    fn awaits_turn(&self) -> bool {
        false
    }

    /// How much of the stream it keeps.
    fn held(&self) -> usize {
        0
    }
}

pub(crate) struct Frames {
    framer: Framer,
    longest: usize,
    frames: Vec<Range<usize>>,
    /// Each with the number of frames before it.
    rejected: VecDeque<(usize, Reason, Range<usize>)>,
}

impl Frames {
    pub(crate) fn new(settings: &Settings) -> Self {
        let longest = settings.longest_frame();
        let framer = Framer::new(settings.framing, settings.prefer_newline, longest);
        Self { framer, longest, frames: Vec::new(), rejected: VecDeque::new() }
    }
}

impl Decoder for Frames {
    type Item = Batch;

    fn scan(&mut self, data: &[u8], edge: Edge) -> usize {
        self.framer.scan(data, edge, |piece: Piece| match piece {
            Ok(frame) => self.frames.push(frame),
            Err((reason, bytes)) => self.rejected.push_back((self.frames.len(), reason, bytes)),
        })
    }

    fn emit(&mut self, done: Bytes, origin: &Origin, out: &mut dyn FnMut(Result<Batch, Rejected>)) {
        let batch =
            |frames| Ok(Batch { origin: origin.clone(), data: done.clone(), frames, permit: None });
        let (mut frames, mut sent) = (std::mem::take(&mut self.frames), 0);
        for (before, reason, bytes) in std::mem::take(&mut self.rejected) {
            if before > sent {
                out(batch(frames[std::mem::replace(&mut sent, before)..before].to_vec()));
            }
            let detail = match reason {
                Reason::TooLong => {
                    format!("a frame is longer than `max_frame_bytes`, which is {}", self.longest)
                }
                Reason::BadCount => "expected a decimal count and a space".to_owned(),
                _ => "the connection ended inside a frame".to_owned(),
            };
            out(Err(Rejected::new(origin, reason, detail, &done[bytes])));
        }
        frames.drain(..sent);
        if !frames.is_empty() {
            out(batch(frames));
        }
    }

    fn is_broken(&self) -> bool {
        self.framer.is_broken()
    }

    fn awaits_pause(&self) -> bool {
        self.framer.awaits_pause()
    }
}
