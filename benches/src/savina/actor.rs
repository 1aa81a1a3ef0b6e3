//! The little that a program needs from a rival.

use super::reports::Expected;

/// An actor of one program. Where a program has several kinds, this is an enum of them.
///
/// It must not rely on the order of its mail, which xtra does not keep.
pub trait Actor: Send + Unpin + 'static {
    type Message: Send + 'static;

    fn handle(&mut self, message: Self::Message, post: &impl Post<Self::Message>);
}

pub trait Post<M> {
    /// Sends to the actor at this place in the script, and never waits.
    fn send(&self, to: usize, message: M);

    /// Gives the harness a part of the program's result.
    fn report(&self, result: u64);
}

/// One run of a program.
pub struct Script<A: Actor> {
    pub actors: Vec<A>,
    /// What is sent to which place once the clock has started.
    pub opening: Vec<(usize, A::Message)>,
    pub expected: Expected,
}
