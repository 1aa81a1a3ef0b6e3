//! Giving a message back to its sender, when it was not accepted.

use std::error::Error;
use std::fmt;

use crate::message::{Message, Payload, Undelivered};

/// A call whose error gives the message back. Finish it as you would the call itself.
///
/// ```
/// use ek_core::prelude::*;
///
/// let engine = MainEngine::builder().start()?;
/// let refused = engine.notify("nobody", String::from("a line")).or_return().send().unwrap_err();
/// assert_eq!(refused.message::<String>().unwrap(), "a line");
/// # Ok::<(), BoxError>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing is sent until you finish the call"]
pub struct OrReturn<C>(pub(super) C);

/// The error of a call, with its message. It displays as that error.
#[derive(Debug)]
pub struct Refused<E> {
    /// Why the call failed.
    pub error: E,
    message: Undelivered,
}

impl<E> Refused<E> {
    pub(super) fn new(error: E, payload: Option<Payload>) -> Self {
        Self { error, message: Undelivered::new(payload) }
    }

    /// Takes the message. Several arguments are a tuple. `None` if it is not a `T`, has been taken
    /// already, or is a request that [was delivered](crate::AskError::was_delivered).
    pub fn message<T: Message>(&self) -> Option<T> {
        self.message.take()
    }
}

impl<E: fmt::Display> fmt::Display for Refused<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<E: Error + 'static> Error for Refused<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.error)
    }
}
