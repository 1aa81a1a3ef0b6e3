//! Tells a stream's framing from its start: first whether it is counted, and if not, what ends a frame.

use super::marks::{Count, Edge, Terminator, count, gap};

/// How much of a stream it looks at before it must decide.
const HORIZON: usize = 64 << 10;
/// The length of `<191>`.
const LONGEST_PRIORITY: usize = 5;

#[derive(Clone, Copy, Debug)]
pub(super) enum Detector {
    /// The chain of counts holds as far as `next`, and there is no newline before `searched`.
    Counts { prefer_newline: bool, next: usize, searched: usize },
    /// Nothing before `searched` decides. The `first` newline or NUL is there, if there has been one.
    Terminators { first: Option<usize>, searched: usize },
}

/// The length of the syslog `<PRI>` that `data` opens with.
fn priority(data: &[u8]) -> Option<usize> {
    let rest = data.strip_prefix(b"<")?;
    let digits = rest.iter().take(3).take_while(|byte| byte.is_ascii_digit()).count();
    (digits > 0 && rest.get(digits) == Some(&b'>')).then_some(digits + 2)
}

/// What a stream's framing is, as far as is known.
pub(super) enum Verdict {
    Undecided(Detector),
    Terminated(Terminator),
    Counted,
}

impl Detector {
    pub(super) fn new(prefer_newline: bool) -> Self {
        Self::Counts { prefer_newline, next: 0, searched: 0 }
    }

    /// Whether a pause now would settle the framing.
    pub(super) fn awaits_pause(self) -> bool {
        match self {
            Self::Counts { next, searched, .. } => next > 0 && next == searched,
            Self::Terminators { first, .. } => first.is_some(),
        }
    }

    /// `all` is the stream so far.
    pub(super) fn decide(self, all: &[u8], edge: Edge, longest: usize) -> Verdict {
        let data = &all[..all.len().min(HORIZON)];
        match self {
            Self::Counts { prefer_newline, next, searched } => {
                by_counts(data, edge, prefer_newline, next, searched)
                    .unwrap_or_else(|| by_terminators(data, edge, longest, None, 0))
            }
            Self::Terminators { first, searched } => {
                by_terminators(data, edge, longest, first, searched)
            }
        }
    }
}

/// `None` if the stream is not counted.
fn by_counts(
    data: &[u8],
    edge: Edge,
    prefer_newline: bool,
    mut next: usize,
    searched: usize,
) -> Option<Verdict> {
    if let Count::Is(length, header) = count(data)
        && priority(&data[header..]).is_some_and(|it| length >= it as u64)
    {
        return Some(Verdict::Counted);
    }
    if prefer_newline && memchr::memchr(b'\n', &data[searched..]).is_some() {
        return None;
    }
    while next < data.len() {
        next += if next > 0 { gap(&data[next..]) } else { 0 };
        match count(&data[next..]) {
            Count::Unfinished => break,
            Count::Garbage => return None,
            Count::Is(length, header) => next += header + length.min(HORIZON as u64) as usize,
        }
    }
    let at_boundary = next > 0 && next == data.len();
    match edge {
        _ if data.len() == HORIZON => Some(Verdict::Counted),
        Edge::Pause | Edge::End | Edge::Cut if at_boundary => Some(Verdict::Counted),
        Edge::End | Edge::Cut => None,
        Edge::More | Edge::Pause => Some(Verdict::Undecided(Detector::Counts {
            prefer_newline,
            next,
            searched: data.len(),
        })),
    }
}

/// The first terminator decides, but for two cases. A newline in a syslog record may be part of a
/// traceback, and a lone NUL in plain text may be part of a line.
fn by_terminators(
    data: &[u8],
    edge: Edge,
    longest: usize,
    mut first: Option<usize>,
    searched: usize,
) -> Verdict {
    let is_syslog = priority(data).is_some();
    let is_record = is_syslog || data.starts_with(b"{");
    let is_overlong = |length: usize| length > longest.saturating_add(1);
    // What follows the last newline may have been unfinished.
    let from = searched.saturating_sub(LONGEST_PRIORITY);
    for at in memchr::memchr2_iter(b'\n', 0, &data[from..]).map(|at| from + at) {
        let is_first = *first.get_or_insert(at) == at;
        let decides = match data[at] {
            _ if is_first && is_overlong(at) => true,
            0 => is_record || !is_first,
            _ => !is_syslog || priority(&data[at + 1..]).is_some(),
        };
        if decides {
            return Verdict::Terminated(Terminator::like(data[at], is_record));
        }
    }
    let must_decide = data.len() == HORIZON || edge.is_last();
    match first {
        Some(at) if must_decide || edge == Edge::Pause => {
            Verdict::Terminated(Terminator::like(data[at], is_record))
        }
        None if must_decide || is_overlong(data.len()) => {
            Verdict::Terminated(Terminator::First { is_record })
        }
        _ => Verdict::Undecided(Detector::Terminators { first, searched: data.len() }),
    }
}
