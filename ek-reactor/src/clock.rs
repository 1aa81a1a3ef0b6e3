//! The clocks.

/// What a timer goes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// Never jumps, and stands still while the machine is suspended, except on Windows.
    Monotonic,
    /// The time of day, which can be set.
    Realtime,
    /// Never jumps, and runs on while the machine is suspended.
    Boottime,
}
