//! What a source publishes: frames, and what could not be one.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;

use crate::Origin;
use crate::flow::{Output, Permit};

/// Frames of one connection, in order, sharing the buffer that they were read into.
///
/// In an engine, a batch counts against its source's memory until the last subscriber lets it go.
/// So keep its [`frames`](Self::frames), and not the batch.
pub struct Batch {
    /// Where they came from.
    pub origin: Origin,
    pub(crate) data: Bytes,
    pub(crate) frames: Vec<Range<usize>>,
    pub(crate) permit: Option<Permit>,
}

impl Batch {
    /// The frames, borrowed. There is at least one.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.frames.iter().map(|frame| &self.data[frame.clone()])
    }

    /// The frames, to keep. None is copied, and each keeps the whole buffer alive.
    pub fn frames(&self) -> impl ExactSizeIterator<Item = Bytes> {
        self.frames.iter().map(|frame| self.data.slice(frame.clone()))
    }
}

impl Output for Batch {
    fn origin(&self) -> &Origin {
        &self.origin
    }

    fn count(&self) -> usize {
        self.frames.len()
    }

    fn size(&self) -> usize {
        self.data.len() + self.frames.capacity() * size_of::<Range<usize>>()
    }

    fn permit(&mut self) -> &mut Option<Permit> {
        &mut self.permit
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let frames: Vec<_> = self.frames().collect();
        f.debug_struct("Batch").field("origin", &self.origin).field("frames", &frames).finish()
    }
}

/// Why data, or a connection, was turned away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// A frame was longer than `max_frame_bytes`, and was skipped. In Arrow it ends the connection.
    TooLong,
    /// The connection ended inside a frame.
    CutOff,
    /// There was garbage where a count should be. It ends the connection.
    BadCount,
    /// A line was not a JSON object, or had a value that does not fit its column.
    BadRow,
    /// An Arrow stream was corrupt. It ends the connection.
    BadStream,
    /// The source had `max_connections` already.
    TooManyConnections,
    /// The connection sent nothing for `idle_timeout`.
    Idle,
    /// The connection did not finish a large frame while others were waiting for the memory.
    TooSlow,
    /// The connection was still sending when the source closed.
    Closing,
    /// TLS failed: the handshake, the client's certificate or a record.
    Tls,
    /// Reading failed, as when the sender resets the connection.
    Io,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::TooLong => "too_long",
            Self::CutOff => "cut_off",
            Self::BadCount => "bad_count",
            Self::BadRow => "bad_row",
            Self::BadStream => "bad_stream",
            Self::TooManyConnections => "too_many_connections",
            Self::Idle => "idle",
            Self::TooSlow => "too_slow",
            Self::Closing => "closing",
            Self::Tls => "tls",
            Self::Io => "io",
        })
    }
}

/// Data or a connection that a source turned away. It displays as one line.
#[derive(Debug)]
pub struct Rejected {
    /// Whose it was.
    pub origin: Origin,
    /// Why.
    pub reason: Reason,
    /// Why, in words.
    pub detail: String,
    /// The bytes. A bad row or a cut-off frame is whole; of anything else there is up to 1 KiB.
    pub bytes: Bytes,
    permit: Option<Permit>,
}

impl Rejected {
    pub(crate) fn new(
        origin: &Origin,
        reason: Reason,
        detail: impl fmt::Display,
        bytes: &[u8],
    ) -> Self {
        let whole = matches!(reason, Reason::BadRow | Reason::CutOff);
        let bytes =
            Bytes::copy_from_slice(if whole { bytes } else { &bytes[..bytes.len().min(1024)] });
        let detail = detail.to_string().chars().take(1024).collect();
        Self { origin: origin.clone(), reason, detail, bytes, permit: None }
    }
}

impl Output for Rejected {
    fn origin(&self) -> &Origin {
        &self.origin
    }

    fn count(&self) -> usize {
        1
    }

    fn size(&self) -> usize {
        self.bytes.len() + self.detail.len()
    }

    fn permit(&mut self) -> &mut Option<Permit> {
        &mut self.permit
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {}: ", self.reason, self.origin.peer)?;
        // A parser's complaint may quote the sender.
        self.detail.chars().try_for_each(|c| match c {
            '"' | '\'' | '\\' => write!(f, "{c}"),
            _ => write!(f, "{}", c.escape_debug()),
        })
    }
}

impl std::error::Error for Rejected {}
