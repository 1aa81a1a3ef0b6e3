//! The error of a batch handler that has failed for only some of its messages.

use thiserror::Error;

/// Return it from a batch handler, as a [`BoxError`](crate::BoxError), to have only some of the batch counted as failed.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
#[error("{count} of its batch: {reason}")]
pub struct PartlyFailed {
    count: u32,
    reason: String,
}

impl PartlyFailed {
    /// This many have failed, and the rest have been handled.
    pub fn new(count: usize, reason: impl ToString) -> Self {
        Self { count: count.try_into().unwrap_or(u32::MAX), reason: reason.to_string() }
    }

    pub(crate) fn count(&self) -> u32 {
        self.count
    }
}
