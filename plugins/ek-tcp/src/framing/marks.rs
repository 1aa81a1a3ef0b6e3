//! What marks off one frame from the next: a terminator, a count, or the edge of what has come.

/// The most digits in a count. Any such number fits a `u64`.
const DIGITS: usize = 18;

/// What follows the bytes given to [`Framer::scan`](crate::Framer::scan).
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Terminator {
    Newline,
    Nul,
    /// A NUL, with any line ends that follow it.
    NulAndGap,
    /// A newline or a NUL, for what looked like lines and may be records with newlines in them.
    Both,
    /// It is as the first newline or NUL says. The stream may have opened as a record does.
    First {
        is_record: bool,
    },
}

impl Terminator {
    /// What `auto` takes a stream to have, given the byte that ends its first frame.
    pub(super) fn like(byte: u8, is_record: bool) -> Self {
        match (byte, is_record) {
            (0, _) => Self::NulAndGap,
            (_, true) => Self::Both,
            (_, false) => Self::Newline,
        }
    }
}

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
