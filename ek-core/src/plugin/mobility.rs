//! Whether a plugin can change thread. The macros ask the compiler, without requiring the answer.

use std::any::Any;
use std::marker::PhantomData;

/// What of the plugin `P` is known to be `Send`.
pub struct Mobility<P> {
    pub(crate) state: bool,
    pub(crate) futures: bool,
    plugin: PhantomData<fn() -> P>,
}

impl<P> Mobility<P> {
    /// Nothing is known.
    pub const UNKNOWN: Self = Self { state: false, futures: false, plugin: PhantomData };

    /// For generated code, with what [`is_send`] has found. The scheduler trusts these.
    pub fn probed(state: bool, futures: bool) -> Self {
        Self { state, futures, plugin: PhantomData }
    }
}

/// A type to ask about. An inherent method wins over a trait's when its bounds hold, and when they
/// do not, [`NotKnownToBeSend`] answers.
pub struct SendProbe<T>(PhantomData<T>);

/// The answer of a [`SendProbe`].
pub struct IsSend<const ANSWER: bool>;

impl<T> SendProbe<T> {
    /// A probe for `T`.
    pub const NEW: Self = Self(PhantomData);

    /// A probe for the type of this value.
    pub fn of(_: T) -> Self {
        Self(PhantomData)
    }
}

impl<T: Send> SendProbe<T> {
    /// It is `Send`.
    pub fn answer(&self) -> IsSend<true> {
        IsSend
    }

    /// Says so of a value.
    pub fn vouch(&self, value: Box<T>) -> Option<Box<dyn Any + Send>>
    where
        T: 'static,
    {
        Some(value)
    }
}

/// See [`SendProbe`].
pub trait NotKnownToBeSend {
    /// It may not be `Send`.
    fn answer(&self) -> IsSend<false> {
        IsSend
    }

    /// Nor may this value be.
    fn vouch(&self, _: Box<dyn Any>) -> Option<Box<dyn Any + Send>> {
        None
    }
}

impl<T> NotKnownToBeSend for SendProbe<T> {}

/// The answer that `probe` would return. It is never called.
pub fn is_send<const ANSWER: bool>(_probe: impl FnOnce() -> IsSend<ANSWER>) -> bool {
    ANSWER
}

/// An argument for a call that is only there for its type.
pub fn any<T>() -> T {
    unreachable!("a probe is never called")
}

/// Whether every answer is "yes".
pub fn all(answers: &[bool]) -> bool {
    !answers.contains(&false)
}
