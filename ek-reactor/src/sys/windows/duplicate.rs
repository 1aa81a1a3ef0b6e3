//! Watches a socket that another thread owns, and may replace, through a duplicate.
//!
//! The duplicate goes round this cycle, and is in the poll only between the last step and the first:
//!
//! 1. It is ready. The loop switches its source off, closes the duplicate, and tells the owner.
//! 2. The owner uses the socket. If it drops it, the socket closes at once.
//! 3. The owner calls `follow` with the socket that it has now, and has the source set to one-shot.

use std::cell::OnceCell;
use std::io;
use std::os::windows::io::{AsRawSocket, AsSocket, BorrowedSocket, OwnedSocket};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use windows_sys::Win32::Foundation::{HANDLE, HANDLE_FLAG_INHERIT, SetHandleInformation};

use crate::{EventLoop, Interest, Mode, Ready, SourceId};

/// The socket that the loop watches in the place of one on another thread.
#[derive(Debug)]
pub struct Duplicate {
    /// From `follow` until the loop takes it.
    next: Mutex<Option<OwnedSocket>>,
}

/// The loop's side, which takes the next duplicate when it is put in the poll.
struct Watched {
    shared: Arc<Duplicate>,
    socket: OnceCell<OwnedSocket>,
}

impl Duplicate {
    /// A duplicate of `stream` that is in no loop yet.
    ///
    /// # Errors
    /// If the system cannot duplicate it.
    pub fn new(stream: BorrowedSocket<'_>) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { next: Mutex::new(Some(duplicate(stream)?)) }))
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
        let watched = Watched { shared: self, socket: OnceCell::new() };
        let id = event_loop.add_io(watched, interest, move |_, watched, ready| {
            watched.socket.take();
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
    /// It fails if `stream` cannot be duplicated.
    pub fn follow(&self, stream: BorrowedSocket<'_>) -> io::Result<()> {
        *self.next() = Some(duplicate(stream)?);
        Ok(())
    }

    fn next(&self) -> MutexGuard<'_, Option<OwnedSocket>> {
        self.next.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsSocket for Watched {
    fn as_socket(&self) -> BorrowedSocket<'_> {
        let next = || self.shared.next().take().expect("it has followed a socket");
        self.socket.get_or_init(next).as_socket()
    }
}

/// A duplicate that children do not inherit. They would keep the connection open.
#[expect(unsafe_code, reason = "`SetHandleInformation` has no safe form")]
fn duplicate(stream: BorrowedSocket<'_>) -> io::Result<OwnedSocket> {
    let socket = stream.try_clone_to_owned()?;
    // SAFETY: the socket is open, and the call changes only one of its flags.
    match unsafe { SetHandleInformation(socket.as_raw_socket() as HANDLE, HANDLE_FLAG_INHERIT, 0) }
    {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(socket),
    }
}
