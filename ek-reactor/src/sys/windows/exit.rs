//! A child's exit, as a handle that is signalled.

use std::io;
use std::os::windows::io::{AsHandle, OwnedHandle};
use std::process::Child;

use polling::os::iocp::PollerIocpExt;
use polling::{Event, PollMode};

use crate::Poll;

/// A token that no source has.
const NO_SOURCE: usize = usize::MAX / 2;

/// The exit of a child, which a loop can wait for.
#[derive(Debug)]
pub struct Exit(OwnedHandle);

impl Exit {
    /// `None` if the child has exited already.
    ///
    /// # Errors
    /// If the system cannot watch the child.
    pub fn of(child: &mut Child) -> io::Result<Option<Self>> {
        match child.try_wait()? {
            Some(_) => Ok(None),
            None => Ok(Some(Self(child.as_handle().try_clone_to_owned()?))),
        }
    }

    /// The caller must [`disarm`](Self::disarm) it before it is dropped.
    #[expect(unsafe_code, reason = "`polling` cannot see how long a handle lives")]
    pub(crate) fn arm(&self, poll: &Poll, token: usize) -> io::Result<()> {
        // SAFETY: `polling` asks that it be removed before it is closed, and the loop does that.
        unsafe { poll.poller.add_waitable(&self.0, Event::readable(token), PollMode::Oneshot) }
    }

    pub(crate) fn disarm(&self, poll: &Poll) -> io::Result<()> {
        // A packet that is on its way is still delivered, and by then the token may be another source's.
        poll.poller.modify_waitable(&self.0, Event::none(NO_SOURCE), PollMode::Oneshot)?;
        poll.poller.remove_waitable(&self.0)
    }
}
