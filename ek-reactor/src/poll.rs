//! Readiness of descriptors, level-triggered: epoll, kqueue or IOCP, through the `polling` crate.

use std::io;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use polling::{Event, Events, PollMode, Poller};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;

use crate::sys::{AsFd, BorrowedFd, each_once, explain};

/// What to wait for on a descriptor. An error or a hang-up counts as both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// That a read would not block.
    Read,
    /// That a write would not block.
    Write,
    /// Either.
    ReadWrite,
}

/// What a descriptor is ready for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ready {
    /// A read would not block.
    pub readable: bool,
    /// A write would not block.
    pub writable: bool,
}

/// Waits for any of many descriptors. [`EventLoop`](crate::EventLoop) is built on it.
pub struct Poll {
    pub(crate) poller: Arc<Poller>,
    events: Events,
}

/// A descriptor in a [`Poll`]. Dropping this takes it out before it is closed.
#[derive(Debug)]
pub struct Registered<F: AsFd> {
    fd: Option<F>,
    poller: Arc<Poller>,
}

fn event(token: usize, interest: Interest) -> Event {
    Event::new(token, interest != Interest::Write, interest != Interest::Read)
}

impl Poll {
    /// One with no descriptors.
    ///
    /// # Errors
    /// If the system has no descriptors to give.
    pub fn new() -> io::Result<Self> {
        Ok(Self { poller: Arc::new(Poller::new()?), events: Events::new() })
    }

    /// Starts to watch a descriptor. `wait` gives back the token, which is anything but
    /// `usize::MAX`.
    ///
    /// # Errors
    /// If the descriptor cannot be waited for or is watched already, or the token is `usize::MAX`.
    pub fn register<F: AsFd + 'static>(
        &self,
        fd: F,
        token: usize,
        interest: Interest,
    ) -> io::Result<Registered<F>> {
        self.add(fd.as_fd(), token, interest)?;
        Ok(Registered { fd: Some(fd), poller: self.poller.clone() })
    }

    /// Changes a descriptor's token and interest.
    ///
    /// # Errors
    /// If the token is `usize::MAX`, or the system refuses.
    pub fn reregister<F: AsFd>(
        &self,
        fd: &Registered<F>,
        token: usize,
        interest: Interest,
    ) -> io::Result<()> {
        self.modify(fd.as_fd(), token, interest)
    }

    /// Stops watching a descriptor, and gives it back.
    ///
    /// # Errors
    /// If the system refuses.
    pub fn deregister<F: AsFd>(&self, mut fd: Registered<F>) -> io::Result<F> {
        self.poller.delete(fd.as_fd())?;
        Ok(fd.fd.take().expect("held until now"))
    }

    /// Waits until some descriptors are ready, or the timeout passes, and returns the token of
    /// each. A signal does not end the wait. It may now and then return none early.
    ///
    /// # Errors
    /// If the system cannot wait.
    pub fn wait(
        &mut self,
        timeout: Option<Duration>,
    ) -> io::Result<impl Iterator<Item = (usize, Ready)>> {
        self.events.clear();
        self.poller.wait(&mut self.events, timeout)?;
        let events = each_once(&self.events);
        Ok(events.map(|it| (it.key, Ready { readable: it.readable, writable: it.writable })))
    }

    /// Makes one `wait` able to return this many descriptors.
    pub(crate) fn reserve(&mut self, count: usize) {
        // kqueue has two events for each.
        if 2 * count > self.events.capacity().get()
            && let Some(capacity) = NonZero::new(4 * count)
        {
            self.events = Events::with_capacity(capacity);
        }
    }

    /// The caller must [`delete`](Self::delete) it before it is closed.
    pub(crate) fn add(
        &self,
        fd: BorrowedFd<'_>,
        token: usize,
        interest: Interest,
    ) -> io::Result<()> {
        #[expect(unsafe_code, reason = "`polling` cannot see how long a descriptor lives")]
        // SAFETY: `polling` asks that it be deleted before it is closed. `Registered` and the
        // loop's table each own what they add, and delete it before they drop it.
        let added =
            unsafe { self.poller.add_with_mode(&fd, event(token, interest), PollMode::Level) };
        // With kqueue, `polling` would otherwise refuse the next descriptor of this number.
        if added.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AlreadyExists) {
            let _ = self.poller.delete(fd);
        }
        added.map_err(explain)
    }

    pub(crate) fn modify(
        &self,
        fd: BorrowedFd<'_>,
        token: usize,
        interest: Interest,
    ) -> io::Result<()> {
        self.poller.modify_with_mode(fd, event(token, interest), PollMode::Level)
    }

    pub(crate) fn delete(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        self.poller.delete(fd)
    }
}

impl std::fmt::Debug for Poll {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Poll").finish_non_exhaustive()
    }
}

impl<F: AsFd> std::ops::Deref for Registered<F> {
    type Target = F;

    fn deref(&self) -> &F {
        self.fd.as_ref().expect("held until dropped")
    }
}

impl<F: AsFd> Drop for Registered<F> {
    fn drop(&mut self) {
        if let Some(fd) = &self.fd {
            let _ = self.poller.delete(fd.as_fd());
        }
    }
}

/// Whether reading would return at once.
pub fn is_readable(fd: BorrowedFd<'_>) -> bool {
    let mut asked = [PollFd::from_borrowed_fd(fd, PollFlags::IN)];
    let polled = retry_on_intr(|| rustix::event::poll(&mut asked, Some(&Timespec::default())));
    polled.is_ok() && asked[0].revents().intersects(PollFlags::IN)
}
