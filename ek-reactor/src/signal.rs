//! Turns signals into readable descriptors, and puts back what each did before.
//!
//! A handler writes a byte to every listener's socket. It blocks no signal, so it works whatever
//! threads exist and leaves children's masks alone, which a signalfd cannot. It also calls the
//! handler that it replaced, so it lives beside tokio's and signal-hook's. Invariants:
//!
//! 1. The handler reads only the `Snapshot` behind `CURRENT`, with `READERS` raised meanwhile.
//! 2. A snapshot is freed, and a socket in it closed, only after it has been replaced and `READERS`
//!    has been seen at zero.

#![expect(unsafe_code, reason = "`sigaction` has no safe form")]

use std::ffi::{c_int, c_void};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

/// A signal that can be waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(i32)]
pub enum Signal {
    /// The terminal has gone; by custom, reload.
    SIGHUP = libc::SIGHUP,
    /// Ctrl-C.
    SIGINT = libc::SIGINT,
    /// Ctrl-\.
    SIGQUIT = libc::SIGQUIT,
    /// A request to end.
    SIGTERM = libc::SIGTERM,
    /// For the application's own use.
    SIGUSR1 = libc::SIGUSR1,
    /// For the application's own use.
    SIGUSR2 = libc::SIGUSR2,
    /// An `alarm` has run out.
    SIGALRM = libc::SIGALRM,
    /// A child has stopped or exited.
    SIGCHLD = libc::SIGCHLD,
    /// The process goes on after a stop.
    SIGCONT = libc::SIGCONT,
    /// Ctrl-Z.
    SIGTSTP = libc::SIGTSTP,
    /// The terminal has changed size.
    SIGWINCH = libc::SIGWINCH,
}

/// Ends the process as this signal does by default.
pub fn end_process(signal: Signal) -> ! {
    let signal = signal as c_int;
    // SAFETY: none of these touches memory. `_exit` is for a first process, which no default ends.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::_exit(128 + signal)
    }
}

#[derive(Clone, Default)]
struct Snapshot {
    listeners: Vec<(c_int, RawFd)>,
    /// What our handler replaced, for each signal where it is installed or is called by another's.
    replaced: Vec<(c_int, libc::sigaction)>,
}

static REGISTRY: Mutex<Snapshot> =
    Mutex::new(Snapshot { listeners: Vec::new(), replaced: Vec::new() });
static CURRENT: AtomicPtr<Snapshot> = AtomicPtr::new(null_mut());
static READERS: AtomicUsize = AtomicUsize::new(0);

impl Snapshot {
    fn publish(&self) {
        let old = CURRENT.swap(Box::into_raw(Box::new(self.clone())), SeqCst);
        while READERS.load(SeqCst) > 0 {
            std::thread::yield_now();
        }
        if !old.is_null() {
            // SAFETY: it came from `Box::into_raw` above, and by invariant 2 nothing reads it now.
            drop(unsafe { Box::from_raw(old) });
        }
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let errno = errno::errno();
    READERS.fetch_add(1, SeqCst);
    // SAFETY: by invariant 2 it is null or alive until `READERS` is lowered.
    let replaced = unsafe { CURRENT.load(SeqCst).as_ref() }.and_then(|snapshot| {
        for (_, socket) in snapshot.listeners.iter().filter(|(wanted, _)| *wanted == signal) {
            // SAFETY: `write` is async-signal-safe, and the socket is open and does not block. If it
            // is full, its listener has signals enough to read.
            unsafe { libc::write(*socket, [0u8].as_ptr().cast(), 1) };
        }
        snapshot.replaced.iter().find(|(whose, _)| *whose == signal).map(|(_, action)| *action)
    });
    READERS.fetch_sub(1, SeqCst);
    errno::set_errno(errno);
    let Some(replaced) = replaced.filter(has_handler) else { return };
    // SAFETY: it is a handler that was installed for this signal, and its flags give its type.
    unsafe {
        if replaced.sa_flags & libc::SA_SIGINFO == 0 {
            std::mem::transmute::<libc::sighandler_t, extern "C" fn(c_int)>(replaced.sa_sigaction)(
                signal,
            );
        } else {
            std::mem::transmute::<libc::sighandler_t, Handler>(replaced.sa_sigaction)(
                signal, info, context,
            );
        }
    }
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Whether the action is a function, and not the default or "ignore".
fn has_handler(action: &libc::sigaction) -> bool {
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
}

/// Sets a signal's action if one is given, and returns the one it had.
fn exchange(signal: c_int, action: Option<&libc::sigaction>) -> io::Result<libc::sigaction> {
    // SAFETY: all zeroes is a valid `sigaction`, and both pointers are null or to one.
    unsafe {
        let mut old = std::mem::zeroed();
        match libc::sigaction(signal, action.map_or(null(), std::ptr::from_ref), &raw mut old) {
            0 => Ok(old),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Readable while signals that have arrived have not been taken.
pub(crate) struct Listener {
    signal: c_int,
    reader: UnixStream,
    writer: UnixStream,
}

impl Listener {
    pub(crate) fn new(signal: Signal) -> io::Result<Self> {
        let signal = signal as c_int;
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        let listener = Self { signal, reader, writer };
        let mut registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
        let before = exchange(signal, None)?;
        // A handler that replaced ours calls ours, so ours must not call it in turn.
        let install =
            !has_handler(&before) || registry.replaced.iter().all(|(whose, _)| *whose != signal);
        if install {
            registry.replaced.retain(|(whose, _)| *whose != signal);
            registry.replaced.push((signal, before));
        }
        registry.listeners.push((signal, listener.writer.as_raw_fd()));
        registry.publish();
        let mut ours = before;
        ours.sa_sigaction = handle as Handler as libc::sighandler_t;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        exchange(signal, install.then_some(&ours))?;
        drop(registry);
        Ok(listener)
    }

    pub(crate) fn take_one(&self) -> bool {
        (&self.reader).read(&mut [0]).is_ok()
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let signal = self.signal;
        let mut registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
        registry.listeners.retain(|(_, socket)| *socket != self.writer.as_raw_fd());
        let is_ours = exchange(signal, None)
            .is_ok_and(|it| it.sa_sigaction == handle as Handler as libc::sighandler_t);
        if is_ours && registry.listeners.iter().all(|(wanted, _)| *wanted != signal) {
            for (_, before) in registry.replaced.extract_if(.., |(whose, _)| *whose == signal) {
                let _ = exchange(signal, Some(&before));
            }
        }
        registry.publish();
    }
}
