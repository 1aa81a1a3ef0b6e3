//! Cuts a stream into frames. It does no I/O, looks at each byte a bounded number of times, and
//! gives the same frames however the stream is split.

mod auto;
mod marks;

use std::ops::Range;

use crate::Reason;
use auto::{Detector, Verdict};
pub use marks::Edge;
use marks::Terminator;
pub(crate) use marks::{Count, count, gap};

/// The longest frame, unless a setting says otherwise.
pub(crate) const LONGEST_FRAME: usize = 10 << 20;

/// How a stream is cut into frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
#[non_exhaustive]
pub enum Framing {
    /// At each `\n` or `\r\n`.
    Line,
    /// Octet counting as in RFC 6587: a decimal length, a space, and that many bytes.
    Len,
    /// One of the others, decided once for each connection.
    Auto,
    /// At each NUL byte, as Python's `SysLogHandler` and GELF end their records.
    Nul,
}

impl TryFrom<String> for Framing {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        match &*word.to_ascii_lowercase() {
            "line" => Ok(Self::Line),
            "len" | "length" => Ok(Self::Len),
            "auto" => Ok(Self::Auto),
            "nul" => Ok(Self::Nul),
            _ => Err(format!(
                "unknown `framing` {word:?}; expected `line`, `len`, `length`, `auto`, `nul`"
            )),
        }
    }
}

/// A frame, or bytes that could not be one, as a place in what was scanned.
pub type Piece = Result<Range<usize>, (Reason, Range<usize>)>;

/// The framing of one stream, for bytes that come from anywhere.
#[derive(Debug)]
pub struct Framer {
    longest: usize,
    state: State,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Undecided(Detector),
    /// There is no terminator before `searched`. It is `skipping` a frame that was too long.
    Terminated {
        by: Terminator,
        searched: usize,
        skipping: bool,
    },
    /// With `skip` bytes still to come of a frame that was too long.
    Counted {
        skip: u64,
    },
    Broken,
}

impl From<Verdict> for State {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Undecided(detector) => Self::Undecided(detector),
            Verdict::Terminated(by) => Self::Terminated { by, searched: 0, skipping: false },
            Verdict::Counted => Self::Counted { skip: 0 },
        }
    }
}

impl Framer {
    /// For a new stream. The arguments are the [`Settings`](crate::Settings) of the same names.
    pub fn new(framing: Framing, prefer_newline: bool, max_frame_bytes: usize) -> Self {
        let verdict = match framing {
            Framing::Line => Verdict::Terminated(Terminator::Newline),
            Framing::Nul => Verdict::Terminated(Terminator::Nul),
            Framing::Len => Verdict::Counted,
            Framing::Auto => Verdict::Undecided(Detector::new(prefer_newline)),
        };
        let longest = if max_frame_bytes == 0 { LONGEST_FRAME } else { max_frame_bytes };
        Self { longest, state: verdict.into() }
    }

    /// Reports each piece of `data` in order, and returns how many bytes it is done with. The next
    /// call's `data` must begin with the rest.
    pub fn scan(&mut self, data: &[u8], edge: Edge, mut found: impl FnMut(Piece)) -> usize {
        if let State::Undecided(detector) = self.state {
            self.state = detector.decide(data, edge, self.longest).into();
        }
        match self.state {
            State::Undecided(_) => 0,
            State::Terminated { by, searched, skipping } => {
                self.terminated(data, edge, by, searched, skipping, &mut found)
            }
            State::Counted { skip } => self.counted(data, edge, skip, &mut found),
            State::Broken => data.len(),
        }
    }

    /// Whether it has met garbage where a count should be. No later frame can be found.
    pub fn is_broken(&self) -> bool {
        matches!(self.state, State::Broken)
    }

    /// Whether a pause now would settle the framing.
    pub(crate) fn awaits_pause(&self) -> bool {
        matches!(self.state, State::Undecided(detector) if detector.awaits_pause())
    }

    fn terminated(
        &mut self,
        data: &[u8],
        edge: Edge,
        mut by: Terminator,
        searched: usize,
        mut skipping: bool,
        found: &mut impl FnMut(Piece),
    ) -> usize {
        if let Terminator::First { is_record } = by
            && let Some(at) = memchr::memchr2(b'\n', 0, &data[searched..])
        {
            by = Terminator::like(data[searched + at], is_record);
        }
        let judge = |frame: Range<usize>| {
            if frame.len() <= self.longest { Ok(frame) } else { Err((Reason::TooLong, frame)) }
        };
        let after_gap = |at| if by == Terminator::NulAndGap { at + gap(&data[at..]) } else { at };
        let [one, other] = match by {
            Terminator::Newline => [b'\n'; 2],
            Terminator::Both => [b'\n', 0],
            Terminator::Nul | Terminator::NulAndGap | Terminator::First { .. } => [0; 2],
        };
        let mut start = after_gap(0);
        for end in memchr::memchr2_iter(one, other, &data[searched..]).map(|at| searched + at) {
            let has_return = data[end] == b'\n' && end > start && data[end - 1] == b'\r';
            let is_second_end = by == Terminator::Both && data[end] == 0 && end == start;
            if !std::mem::take(&mut skipping) && !is_second_end {
                found(judge(start..end - usize::from(has_return)));
            }
            start = after_gap(end + 1);
        }
        let rest = start..data.len();
        // The byte after the longest line may be the `\r` of its line end.
        let overlong = rest.len() > self.longest.saturating_add(1);
        if !skipping && !rest.is_empty() && (overlong || edge.is_last()) {
            found(judge(rest).and_then(|rest| {
                if edge == Edge::End { Ok(rest) } else { Err((Reason::CutOff, rest)) }
            }));
            skipping = true;
        }
        let done = if skipping { data.len() } else { start };
        self.state = State::Terminated { by, searched: data.len() - done, skipping };
        done
    }

    fn counted(
        &mut self,
        data: &[u8],
        edge: Edge,
        mut skip: u64,
        found: &mut impl FnMut(Piece),
    ) -> usize {
        let mut at = 0;
        loop {
            let skipped = skip.min((data.len() - at) as u64);
            (at, skip) = (at + skipped as usize, skip - skipped);
            at += gap(&data[at..]);
            match count(&data[at..]) {
                Count::Is(length, header) if length > self.longest as u64 => {
                    (at, skip) = (at + header, length);
                    found(Err((
                        Reason::TooLong,
                        at..at + length.min((data.len() - at) as u64) as usize,
                    )));
                }
                Count::Is(length, header) if header as u64 + length <= (data.len() - at) as u64 => {
                    let start = at + header;
                    at = start + length as usize;
                    found(Ok(start..at));
                }
                Count::Garbage => {
                    found(Err((Reason::BadCount, at..data.len())));
                    self.state = State::Broken;
                    return data.len();
                }
                Count::Is(..) | Count::Unfinished => break,
            }
        }
        self.state = State::Counted { skip };
        if edge.is_last() && at < data.len() {
            found(Err((Reason::CutOff, at..data.len())));
            return data.len();
        }
        at
    }
}
