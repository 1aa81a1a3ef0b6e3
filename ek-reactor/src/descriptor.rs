//! A source's descriptor, and its place in the poll.
//!
//! The poll knows a descriptor by its number, and a source can close that number whenever it is
//! borrowed mutably. Comparing numbers afterwards is no help: a new stream may have the old number,
//! and epoll cannot be told to forget a number that is closed, though it goes on reporting the
//! stream while a duplicate is open. So the loop keeps three rules:
//!
//! 1. A number is remembered only while it is in the poll. Each insertion asks the source anew.
//! 2. It is taken out before a source that may replace it is dispatched, and before any is dropped.
//! 3. It is not inserted while its source is being dispatched.

use std::io;

use crate::panic::catch_panic;
use crate::sys::{BorrowedFd, RawFd, raw};
use crate::{Interest, Poll};

/// What a source's callback can do to its descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// It can close or replace it.
    Exclusive,
    /// It has only a shared reference, so the descriptor can stay in the poll while it runs.
    Shared,
}

pub(crate) struct Descriptor {
    pub(crate) access: Access,
    interest: Interest,
    /// The number that is in the poll.
    polled: Option<RawFd>,
}

impl Descriptor {
    pub(crate) fn new(access: Access, interest: Interest) -> Self {
        Self { access, interest, polled: None }
    }

    /// Puts the descriptor that its source has now, which `fd` asks for, into the poll.
    pub(crate) fn insert<'a>(
        &mut self,
        poll: &Poll,
        token: usize,
        fd: impl FnOnce() -> BorrowedFd<'a>,
    ) -> io::Result<()> {
        let fd = catch_panic(fd)
            .map_err(|message| io::Error::other(format!("its `fd` panicked: {message}")))?;
        poll.add(fd, token, self.interest)?;
        self.polled = Some(raw(fd));
        Ok(())
    }

    /// Takes it out of the poll, if it is there.
    pub(crate) fn withdraw(&mut self, poll: &Poll) -> io::Result<()> {
        let outcome = self.polled().map_or(Ok(()), |fd| poll.delete(fd));
        self.polled = None;
        outcome
    }

    pub(crate) fn set_interest(
        &mut self,
        poll: &Poll,
        token: usize,
        interest: Interest,
    ) -> io::Result<()> {
        self.interest = interest;
        self.polled().map_or(Ok(()), |fd| poll.modify(fd, token, interest))
    }

    fn polled(&self) -> Option<BorrowedFd<'_>> {
        #[expect(unsafe_code, reason = "the source cannot be asked while it is borrowed")]
        // SAFETY: the source lent this number through a shared reference, so it stays open until
        // its owner is borrowed mutably or dropped. By the rules above, it is forgotten before that.
        self.polled.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) })
    }
}
