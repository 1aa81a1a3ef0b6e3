//! A child's exit, as a descriptor that becomes readable.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Child;

use crate::sys::exit_descriptor;
use crate::{Interest, Poll};

/// The exit of a child, which a loop can wait for.
#[derive(Debug)]
pub struct Exit(OwnedFd);

impl Exit {
    /// `None` if the child has exited already. Asking first matters: the id of a child that has been
    /// reaped may be another process's by now.
    ///
    /// # Errors
    /// If the system cannot watch the child.
    pub fn of(child: &mut Child) -> io::Result<Option<Self>> {
        match child.try_wait()? {
            Some(_) => Ok(None),
            None => Ok(exit_descriptor(child)?.map(Self)),
        }
    }

    /// The caller must [`disarm`](Self::disarm) it before it is dropped.
    pub(crate) fn arm(&self, poll: &Poll, token: usize) -> io::Result<()> {
        poll.add(self.0.as_fd(), token, Interest::Read)
    }

    pub(crate) fn disarm(&self, poll: &Poll) -> io::Result<()> {
        poll.delete(self.0.as_fd())
    }
}
