//! What the mailbox, the oneshot and the scheduler are built from. In this crate's unit tests these
//! are loom's types, so that loom explores the code that ships.

use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

#[cfg(test)]
pub(crate) use modelled::*;
#[cfg(not(test))]
pub(crate) use real::*;

/// Locks a mutex. No user's code runs under ours, so poison carries no news.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// [`lock`], for reading.
pub(crate) fn read<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

/// [`lock`], for writing.
pub(crate) fn write<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(not(test))]
mod real {
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
    use std::time::Duration;

    use spin::mutex::SpinMutex;
    pub(crate) use spin::mutex::SpinMutexGuard as SpinGuard;

    /// The lock on a message's path. No user's code, waker or large allocation runs under it.
    ///
    /// It is held for nanoseconds, so it spins. Releasing it is then a plain store, where a mutex
    /// that parks needs a second atomic exchange.
    pub(crate) struct SpinLock<T>(SpinMutex<T>);

    impl<T> SpinLock<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(SpinMutex::new(value))
        }

        #[inline]
        pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
            self.0.try_lock().unwrap_or_else(|| self.lock_contended())
        }

        #[cold]
        fn lock_contended(&self) -> SpinGuard<'_, T> {
            let backoff = crossbeam_utils::Backoff::new();
            loop {
                if backoff.is_completed() {
                    // The holder has lost its core, and a yield would not give it to one of lower
                    // priority.
                    std::thread::sleep(Duration::from_micros(20));
                } else {
                    backoff.snooze();
                }
                if let Some(guard) = self.0.try_lock() {
                    return guard;
                }
            }
        }
    }

    /// The thread that made it, as something to put to sleep and to wake.
    pub(crate) struct Sleeper(std::thread::Thread);

    impl Sleeper {
        pub(crate) fn new() -> Self {
            Self(std::thread::current())
        }

        /// It may return early.
        pub(crate) fn sleep(&self, timeout: Option<Duration>) {
            match timeout {
                Some(timeout) => std::thread::park_timeout(timeout),
                None => std::thread::park(),
            }
        }

        pub(crate) fn wake(&self) {
            self.0.unpark();
        }
    }

    /// `thread_local!` with a constant initial value.
    macro_rules! thread_local_const {
        ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
            thread_local!($(#[$doc])* static $name: $type = const { $value });
        };
    }
    pub(crate) use thread_local_const;
}

#[cfg(test)]
mod modelled {
    pub(crate) use loom::sync::MutexGuard as SpinGuard;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

    pub(crate) struct SpinLock<T>(loom::sync::Mutex<T>);

    impl<T> SpinLock<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
            self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
        }
    }

    /// Not loom's `unpark`, which also wakes a thread that is waiting for a mutex.
    pub(crate) struct Sleeper(loom::sync::Notify);

    impl Sleeper {
        pub(crate) fn new() -> Self {
            Self(loom::sync::Notify::new())
        }

        /// No timeout passes in a model, so a lost wake-up shows as a deadlock.
        pub(crate) fn sleep(&self, _: Option<std::time::Duration>) {
            self.0.wait();
        }

        pub(crate) fn wake(&self) {
            self.0.notify();
        }
    }

    macro_rules! thread_local_const {
        ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
            loom::thread_local!(static $name: $type = $value);
        };
    }
    pub(crate) use thread_local_const;
}
