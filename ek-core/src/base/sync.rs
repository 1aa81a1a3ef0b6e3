//! The primitives that the mailbox, the reply slot and the wake-up code are built from.
//! In this crate's unit tests they are loom's, so that loom explores the code that ships.

use std::sync::PoisonError;

#[cfg(test)]
pub(crate) use loom::{
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64},
    sync::{Mutex, MutexGuard as Guard},
};
#[cfg(not(test))]
pub(crate) use {
    spin::mutex::{SpinMutex as Mutex, SpinMutexGuard as Guard},
    std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64},
};

/// The lock of the mail paths. No user code runs under it, `Drop` included.
///
/// It is held for nanoseconds, so it spins: releasing is then a plain store, where a mutex that
/// parks needs a second atomic exchange. A waiter soon yields and then sleeps, in case the holder
/// has lost its core.
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[cfg(test)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cfg(not(test))]
    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.0.try_lock().unwrap_or_else(|| self.contend())
    }

    #[cfg(not(test))]
    #[cold]
    fn contend(&self) -> Guard<'_, T> {
        let mut attempts = 0u32;
        loop {
            match attempts {
                0..7 => (0..1 << attempts).for_each(|_| std::hint::spin_loop()),
                7..12 => std::thread::yield_now(),
                _ => std::thread::sleep(std::time::Duration::from_micros(20)),
            }
            attempts = attempts.saturating_add(1);
            if let Some(guard) = self.0.try_lock() {
                return guard;
            }
        }
    }
}

/// The thread that made it, as something to park and unpark.
#[cfg(not(test))]
pub(crate) struct Sleeper(std::thread::Thread);

#[cfg(not(test))]
impl Sleeper {
    pub(crate) fn new() -> Self {
        Self(std::thread::current())
    }

    pub(crate) fn wait(&self) {
        std::thread::park();
    }

    pub(crate) fn notify(&self) {
        self.0.unpark();
    }
}

/// Not loom's `unpark`, which also wakes a thread that is waiting for a mutex.
#[cfg(test)]
pub(crate) use loom::sync::Notify as Sleeper;

/// Locks a std mutex. No user code runs under ours, so poison carries no news.
pub(crate) fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives a value cache lines of its own.
#[repr(align(64))]
pub(crate) struct Aligned<T>(pub(crate) T);

impl<T> std::ops::Deref for Aligned<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}
