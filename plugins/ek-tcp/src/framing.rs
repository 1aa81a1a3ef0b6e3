//! Cuts a stream into frames. It does no I/O, looks at each byte a bounded number of times, and
//! gives the same frames however the stream is split.

use std::ops::Range;

use crate::Reason;

/// How much of a stream `auto` looks at before it must decide.
const HORIZON: usize = 64 << 10;
/// The most digits in a count. Any such number fits a `u64`.
const DIGITS: usize = 18;

/// How a stream is cut into frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
#[non_exhaustive]
pub enum Framing {
    /// At each `\n` or `\r\n`.
    Line,
    /// Octet counting as in RFC 6587: a decimal length, a space, and that many bytes.
    Len,
    /// One of the two, decided once for each connection.
    Auto,
}

impl TryFrom<String> for Framing {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        match &*word.to_ascii_lowercase() {
            "line" => Ok(Self::Line),
            "len" | "length" => Ok(Self::Len),
            "auto" => Ok(Self::Auto),
            _ => {
                Err(format!("unknown `framing` {word:?}; expected `line`, `len`, `length`, `auto`"))
            }
        }
    }
}

/// What follows the bytes given to [`Framer::scan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    /// More may.
    More,
    /// The sender has been silent for a while.
    Pause,
    /// The stream has ended.
    End,
    /// The stream was cut, perhaps inside a line.
    Cut,
}

impl Edge {
    pub(crate) fn is_last(self) -> bool {
        matches!(self, Self::End | Self::Cut)
    }
}

/// A frame, or bytes that could not be one, as a place in what was scanned.
pub type Piece = Result<Range<usize>, (Reason, Range<usize>)>;

/// The framing of one stream, for bytes that come from anywhere.
#[derive(Debug)]
pub struct Framer {
    longest: usize,
    prefer_newline: bool,
    state: State,
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// The chain of counts holds as far as `next`, and there is no newline before `searched`.
    Undecided {
        next: usize,
        searched: usize,
    },
    /// There is no newline before `searched`. `skipping` a line that was too long.
    Lines {
        searched: usize,
        skipping: bool,
    },
    /// With `skip` bytes still to come of a frame that was too long.
    Counted {
        skip: u64,
    },
    Broken,
}

const LINES: State = State::Lines { searched: 0, skipping: false };
const COUNTED: State = State::Counted { skip: 0 };

/// What is found where a count should be.
pub(crate) enum Count {
    Unfinished,
    Garbage,
    /// The count, and the length of its text with the space.
    Is(u64, usize),
}

pub(crate) fn count(data: &[u8]) -> Count {
    let digits = data.iter().take(DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
    let value = data[..digits].iter().fold(0, |value, digit| value * 10 + u64::from(digit - b'0'));
    match data.get(digits) {
        None => Count::Unfinished,
        Some(b' ') if digits > 0 => Count::Is(value, digits + 1),
        Some(_) => Count::Garbage,
    }
}

/// The length of the line ends that some senders put between counted frames.
pub(crate) fn gap(data: &[u8]) -> usize {
    data.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count()
}

fn opens_with_syslog(data: &[u8]) -> bool {
    let Count::Is(length, header) = count(data) else { return false };
    let [b'<', rest @ ..] = &data[header..] else { return false };
    let digits = rest.iter().take(3).take_while(|byte| byte.is_ascii_digit()).count();
    digits > 0 && rest.get(digits) == Some(&b'>') && length >= digits as u64 + 2
}

impl Framer {
    /// For a new stream. The arguments are the [`Settings`](crate::Settings) of the same names.
    pub fn new(framing: Framing, prefer_newline: bool, max_frame_bytes: usize) -> Self {
        let state = match framing {
            Framing::Line => LINES,
            Framing::Len => COUNTED,
            Framing::Auto => State::Undecided { next: 0, searched: 0 },
        };
        Self { longest: max_frame_bytes, prefer_newline, state }
    }

    /// Reports each piece of `data` in order, and returns how many bytes it is done with. The next
    /// call's `data` must begin with the rest.
    pub fn scan(&mut self, data: &[u8], edge: Edge, mut found: impl FnMut(Piece)) -> usize {
        if let State::Undecided { next, searched } = self.state {
            self.state = self.decide(data, edge, next, searched);
        }
        match self.state {
            State::Undecided { .. } => 0,
            State::Lines { searched, skipping } => {
                self.lines(data, edge, searched, skipping, &mut found)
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
        matches!(self.state, State::Undecided { next, searched } if next > 0 && next == searched)
    }

    fn decide(&self, all: &[u8], edge: Edge, mut next: usize, searched: usize) -> State {
        let data = &all[..all.len().min(HORIZON)];
        if opens_with_syslog(data) {
            return COUNTED;
        }
        if self.prefer_newline && memchr::memchr(b'\n', &data[searched..]).is_some() {
            return LINES;
        }
        while next < data.len() {
            next += if next > 0 { gap(&data[next..]) } else { 0 };
            match count(&data[next..]) {
                Count::Unfinished => break,
                Count::Garbage => return LINES,
                Count::Is(length, header) => next += header + length.min(HORIZON as u64) as usize,
            }
        }
        let at_boundary = next > 0 && next == data.len();
        match edge {
            _ if data.len() == HORIZON => COUNTED,
            Edge::Pause | Edge::End | Edge::Cut if at_boundary => COUNTED,
            Edge::End | Edge::Cut => LINES,
            Edge::More | Edge::Pause => State::Undecided { next, searched: data.len() },
        }
    }

    fn lines(
        &mut self,
        data: &[u8],
        edge: Edge,
        searched: usize,
        mut skipping: bool,
        found: &mut impl FnMut(Piece),
    ) -> usize {
        let judge = |line: Range<usize>| {
            if line.len() <= self.longest { Ok(line) } else { Err((Reason::TooLong, line)) }
        };
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &data[searched..]).map(|at| searched + at) {
            if !std::mem::take(&mut skipping) {
                found(judge(start..end - usize::from(end > start && data[end - 1] == b'\r')));
            }
            start = end + 1;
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
        self.state = State::Lines { searched: data.len() - done, skipping };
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
