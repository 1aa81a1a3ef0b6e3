//! Watches a stream that another thread owns, and may replace, through a duplicate.
//!
//! The duplicate goes round this cycle, and is in the poll only between the last step and the first:
//!
//! 1. It is ready. The loop switches its source off, lets go of the stream, and tells the owner.
//! 2. The owner uses the stream. If it drops it, the stream closes at once.
//! 3. The owner calls `follow` with the stream that it has now, and has the source set to one-shot.
//!
//! The duplicate keeps one number all along, so a watch goes on even when the process has no number
//! to spare. While it has no stream, the number refers to the poll itself, which is open anyway.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock, Weak};

use polling::Poller;

use crate::sys::{duplicate_onto, explain};
use crate::{EventLoop, Interest, Mode, Ready, SourceId};

/// The descriptor that the loop watches in the place of a stream on another thread.
#[derive(Debug)]
pub struct Duplicate {
    fd: OwnedFd,
    /// The poll of the loop that it has been added to.
    poller: OnceLock<Weak<Poller>>,
}

impl Duplicate {
    /// A duplicate of `stream` that is in no loop yet.
    ///
    /// # Errors
    /// If the system cannot duplicate it.
    pub fn new(stream: BorrowedFd<'_>) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { fd: stream.try_clone_to_owned()?, poller: OnceLock::new() }))
    }

    /// Adds it as a one-shot source, which lets go of the stream and then calls `tell`.
    ///
    /// # Errors
    /// If it cannot be waited for.
    pub fn add_to(
        self: Arc<Self>,
        event_loop: &mut EventLoop,
        interest: Interest,
        tell: impl Fn(Ready) + 'static,
    ) -> io::Result<SourceId> {
        self.poller.get_or_init(|| Arc::downgrade(&event_loop.poll.poller));
        let id = event_loop.add_io(self, interest, move |event_loop, duplicate, ready| {
            // If this fails, the stream only stays open until `follow`.
            let _ = duplicate.refer_to(event_loop.poll.poller.as_fd());
            tell(ready);
            Ok(())
        })?;
        event_loop.set_mode(id, Mode::OneShot)?;
        Ok(id)
    }

    /// Makes it a duplicate of `stream`. Call this only while its source is off.
    ///
    /// # Errors
    ///
    /// It fails if `stream` cannot be waited for.
    pub fn follow(&self, stream: BorrowedFd<'_>) -> io::Result<()> {
        self.refer_to(stream)?;
        let Some(poller) = self.poller.get().and_then(Weak::upgrade) else { return Ok(()) };
        // It is not in the poll, so this changes nothing. But the error tells a descriptor that is
        // merely absent from one that the poll would refuse, without a trip to the loop's thread.
        match poller.delete(&self.fd) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(explain(error)),
            _ => Ok(()),
        }
    }

    fn refer_to(&self, target: BorrowedFd<'_>) -> io::Result<()> {
        duplicate_onto(target, &self.fd)
    }
}

impl AsFd for Duplicate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
