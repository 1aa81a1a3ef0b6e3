//! A source's id, its mode, and how it fails.

/// What a callback returns. An error switches its source off, and is reported.
pub(crate) type CallbackResult = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// Names one source in one loop. Once the source is removed it names nothing, ever again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceId {
    /// Tells this source from others that have had the same key.
    pub(crate) serial: u64,
    pub(crate) key: u32,
}

impl SourceId {
    /// Its key in the table, which is also its token in the poll.
    #[inline]
    pub(crate) fn key(self) -> usize {
        self.key as usize
    }
}

/// Whether a source is dispatched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Whenever it is ready.
    On,
    /// Not until it is switched on again.
    Off,
    /// Once, and then it is off.
    OneShot,
}

/// A callback that returned an error or panicked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event source was switched off: {reason:?}")]
#[non_exhaustive]
pub struct Failure {
    /// Its source, which is now off.
    pub source_id: SourceId,
    /// The error, or the panic's message.
    pub reason: String,
}
