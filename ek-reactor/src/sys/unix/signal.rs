//! The process's signal handler, which counts signals and wakes the loops that want them.
//!
//! It blocks no signal, so it works whatever threads exist and leaves children's masks alone, which
//! a signalfd cannot. It also calls the handler that it replaced, so it lives beside tokio's and
//! signal-hook's. Invariants:
//!
//! 1. The handler reads only the `Snapshot` behind `CURRENT`, with `READERS` raised meanwhile.
//! 2. A snapshot is freed, and a socket in it closed, only after it has been replaced and `READERS`
//!    has been seen at zero.
//! 3. A signal is counted before any bell is rung. So a loop that silences its bell and then
//!    reads the count misses none.

#![expect(unsafe_code, reason = "`sigaction` has no safe form")]

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

use super::Ringer;

/// A signal that can be waited for. Windows has only `SIGINT` and `SIGTERM`.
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
    listeners: Vec<(c_int, Ringer)>,
    /// What our handler has replaced, oldest first. A signal has several layers if another's handler
    /// replaced ours, and ours then replaced that.
    replaced: Vec<(c_int, libc::sigaction)>,
}

static REGISTRY: Mutex<Snapshot> =
    Mutex::new(Snapshot { listeners: Vec::new(), replaced: Vec::new() });
static CURRENT: AtomicPtr<Snapshot> = AtomicPtr::new(null_mut());
static READERS: AtomicUsize = AtomicUsize::new(0);
/// By number. Every [`Signal`] is below 32.
static ARRIVED: [AtomicU64; 32] = [const { AtomicU64::new(0) }; 32];

impl Signal {
    /// How many times our handler has had it.
    pub(crate) fn arrivals(self) -> u64 {
        ARRIVED[self as usize].load(SeqCst)
    }
}

impl Snapshot {
    /// What each layer has replaced.
    fn layers(&self, signal: c_int) -> impl Iterator<Item = libc::sigaction> {
        self.replaced.iter().filter(move |(whose, _)| *whose == signal).map(|(_, action)| *action)
    }

    fn keep_layers(&mut self, signal: c_int, count: usize) {
        let mut layers = 0..count;
        self.replaced.retain(|(whose, _)| *whose != signal || layers.next().is_some());
    }

    fn announce(&self, signal: c_int) {
        if let Some(arrived) = ARRIVED.get(signal as usize) {
            arrived.fetch_add(1, SeqCst);
        }
        for (_, ringer) in self.listeners.iter().filter(|(wanted, _)| *wanted == signal) {
            ringer.ring();
        }
    }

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

/// Our handler, once for each layer. A handler that replaced one of them may go on calling it, so
/// each must know which older handler is the next to call.
static LAYERS: [Handler; 4] = [handle::<0>, handle::<1>, handle::<2>, handle::<3>];

/// Only the newest layer counts the signal.
extern "C" fn handle<const LAYER: usize>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    let errno = errno::errno();
    READERS.fetch_add(1, SeqCst);
    // SAFETY: by invariant 2 it is null or alive until `READERS` is lowered.
    let replaced = unsafe { CURRENT.load(SeqCst).as_ref() }.and_then(|snapshot| {
        if snapshot.layers(signal).count() == LAYER + 1 {
            snapshot.announce(signal);
        }
        snapshot.layers(signal).nth(LAYER)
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

/// Which of our layers the action is, if any.
fn layer_of(action: &libc::sigaction) -> Option<usize> {
    LAYERS.iter().position(|&handler| action.sa_sigaction == handler as libc::sighandler_t)
}

/// Our action in place of this one. It keeps what that one asked of the system.
fn in_place_of(before: libc::sigaction, handler: Handler) -> libc::sigaction {
    let kept = libc::SA_ONSTACK | libc::SA_NOCLDSTOP | libc::SA_NOCLDWAIT | libc::SA_RESTART;
    let implied = match before.sa_sigaction {
        libc::SIG_DFL => libc::SA_RESTART,
        // To ignore SIGCHLD is to have children reaped.
        libc::SIG_IGN => libc::SA_RESTART | libc::SA_NOCLDWAIT,
        _ => 0,
    };
    let mut ours = before;
    ours.sa_sigaction = handler as libc::sighandler_t;
    ours.sa_flags = before.sa_flags & kept | implied | libc::SA_SIGINFO;
    ours
}

/// While this exists, a signal is caught, and a bell is rung for it.
pub(crate) struct Listener {
    signal: c_int,
    ringer: Ringer,
}

impl Listener {
    /// The bell must have no other listener for this signal. Call
    /// [`install`](Self::install) next.
    pub(crate) fn new(signal: Signal, ringer: Ringer) -> Self {
        let signal = signal as c_int;
        let mut registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
        registry.listeners.push((signal, ringer.clone()));
        registry.publish();
        Self { signal, ringer }
    }

    /// Makes our handler the signal's, unless it is.
    pub(crate) fn install(&self) -> io::Result<()> {
        let signal = self.signal;
        let mut registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
        let before = exchange(signal, None)?;
        if let Some(layer) = layer_of(&before) {
            // Another's handler may have put back the layer that it had replaced.
            registry.keep_layers(signal, layer + 1);
            registry.publish();
            return Ok(());
        }
        // No handler is called twice, and none that the default or "ignore" has cut off.
        let is_other = |older: &libc::sigaction| {
            has_handler(&before) && older.sa_sigaction != before.sa_sigaction
        };
        let layer = registry.layers(signal).take_while(is_other).count();
        let too_many = || io::Error::other("too many other handlers have replaced this signal's");
        let handler = *LAYERS.get(layer).ok_or_else(too_many)?;
        registry.keep_layers(signal, layer);
        registry.replaced.push((signal, before));
        registry.publish();
        exchange(signal, Some(&in_place_of(before, handler))).map(drop)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let signal = self.signal;
        let mut registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
        registry.listeners.retain(|it| it.0 != signal || !it.1.is(&self.ringer));
        if registry.listeners.iter().all(|(wanted, _)| *wanted != signal)
            && let Some(layer) = exchange(signal, None).ok().as_ref().and_then(layer_of)
            && let Some(before) = { registry.layers(signal).nth(layer) }
        {
            let _ = exchange(signal, Some(&before));
            registry.keep_layers(signal, layer);
        }
        registry.publish();
    }
}
