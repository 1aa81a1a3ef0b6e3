//! The primitives that the mailbox, the reply slot and the wake-up code are built from.
//! In this crate's unit tests they are loom's, so that loom explores the code that ships.

use std::sync::PoisonError;

#[cfg(test)]
pub(crate) use loom::{
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64},
    sync::{Mutex, MutexGuard as Guard},
    thread,
};
#[cfg(not(test))]
pub(crate) use std::{
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64},
    sync::{Mutex, MutexGuard as Guard},
    thread,
};

/// The lock of the mail paths. No user code runs under it, `Drop` included.
pub(crate) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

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
