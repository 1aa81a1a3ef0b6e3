//! Threads, locks, time and panics. Nothing here knows about mail or plugins.

pub(crate) mod cache;
pub(crate) mod caller;
pub(crate) mod clock;
mod deadline;
pub(crate) mod executor;
pub(crate) mod forecast;
pub(crate) mod guard;
pub(crate) mod park;
mod ready;
pub(crate) mod spin;
pub(crate) mod stop;
pub(crate) mod sync;
pub(crate) mod threads;
#[cfg(feature = "testing")]
pub(crate) mod virtual_time;

use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use deadline::{Deadline, deadline};

/// A number that nothing else in this process has. Never zero.
pub(crate) fn fresh_id() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// Grows in small steps, for a list whose slack counts against every idle instance.
fn push_sparingly<T>(list: &mut Vec<T>, item: T) {
    if list.len() == list.capacity() {
        list.reserve_exact(list.len() / 8 + 4);
    }
    list.push(item);
}

/// How many cores this process may use.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, std::num::NonZero::get)
}
