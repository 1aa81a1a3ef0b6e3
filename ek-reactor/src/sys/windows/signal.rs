//! Console events as signals. Windows runs the handler on a thread of its own.
//!
//! The handler leaves an event that nobody listens for to the next handler, and in the end to the
//! default, which ends the process.

#![expect(unsafe_code, reason = "`SetConsoleCtrlHandler` has no safe form")]

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

use windows_sys::Win32::Foundation::{FALSE, STATUS_CONTROL_C_EXIT, TRUE};
use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};
use windows_sys::core::BOOL;

use super::Ringer;

/// A signal that can be waited for. Unix has more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// Ctrl-C or Ctrl-Break.
    SIGINT,
    /// The console is closing. Windows ends the process a few seconds later, whatever it is doing.
    SIGTERM,
}

static LISTENERS: Mutex<Vec<(Signal, Ringer)>> = Mutex::new(Vec::new());
static IS_INSTALLED: Mutex<bool> = Mutex::new(false);
static ARRIVED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

impl Signal {
    /// How many times our handler has had it.
    pub(crate) fn arrivals(self) -> u64 {
        ARRIVED[self as usize].load(SeqCst)
    }
}

/// Ends the process as a console event does by default.
pub fn end_process(_: Signal) -> ! {
    std::process::exit(STATUS_CONTROL_C_EXIT)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "system" fn handle(event: u32) -> BOOL {
    let is_key = matches!(event, CTRL_C_EVENT | CTRL_BREAK_EVENT);
    let signal = if is_key { Signal::SIGINT } else { Signal::SIGTERM };
    let mut listeners = lock(&LISTENERS).clone();
    listeners.retain(|(wanted, _)| *wanted == signal);
    if listeners.is_empty() {
        return FALSE;
    }
    ARRIVED[signal as usize].fetch_add(1, SeqCst);
    listeners.into_iter().for_each(|(_, ringer)| ringer.ring());
    if is_key {
        return TRUE;
    }
    // Windows ends the process as soon as this returns, so it waits for `main` to.
    loop {
        std::thread::park();
    }
}

/// While this exists, a signal is caught, and a bell is rung for it.
pub(crate) struct Listener {
    signal: Signal,
    ringer: Ringer,
}

impl Listener {
    /// The bell must have no other listener for this signal. Call [`install`](Self::install) next.
    pub(crate) fn new(signal: Signal, ringer: Ringer) -> Self {
        lock(&LISTENERS).push((signal, ringer.clone()));
        Self { signal, ringer }
    }

    /// Adds our handler, unless it is there. It stays, since removing one waits for any that is running.
    pub(crate) fn install(&self) -> io::Result<()> {
        let mut is_installed = lock(&IS_INSTALLED);
        // SAFETY: the handler is a function, and so lasts as long as the process.
        if !*is_installed && unsafe { SetConsoleCtrlHandler(Some(handle), TRUE) } == FALSE {
            return Err(io::Error::last_os_error());
        }
        *is_installed = true;
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        lock(&LISTENERS).retain(|it| it.0 != self.signal || !it.1.is(&self.ringer));
    }
}
