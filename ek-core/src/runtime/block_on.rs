//! Waits that hold the thread. A worker of the pool first hands its other tasks on, so that a task
//! which blocks holds up only itself.

use std::cell::Cell;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::backoff::{Backoff, Spin};
use super::executor::block_in_place;
use super::park::Parker;

thread_local!(static BACKOFF: Cell<Backoff> = const { Cell::new(Backoff::new()) });

/// Begins a blocking wait: spins and yields until `ready`, or until it is better to park.
pub(crate) fn spin_blocked(spin: Spin, ready: impl Fn() -> bool) -> bool {
    block_in_place();
    let mut backoff = BACKOFF.get();
    let is_ready = spin == Spin::Briefly && backoff.wait(ready);
    BACKOFF.set(backoff);
    is_ready
}

/// [`spin_blocked`], for a future that another executor is polling. It is much briefer.
pub(crate) fn spin_in_poll(ready: impl Fn() -> bool) -> bool {
    thread_local!(static BACKOFF: Cell<Backoff> = const { Cell::new(Backoff::in_poll()) });
    let mut backoff = BACKOFF.get();
    let is_ready = backoff.wait(ready);
    BACKOFF.set(backoff);
    is_ready
}

/// Parks until woken, or until the deadline.
pub(crate) fn park_blocked(parker: &Parker, deadline: Option<Instant>) {
    block_in_place();
    parker.park(deadline);
}

/// Runs a future on this thread.
pub(crate) fn block_on<T>(spin: Spin, future: impl Future<Output = T>) -> T {
    block_until(spin, future, |_| None).expect("there is no deadline")
}

/// [`block_on`], or `None` at the deadline. That is asked for anew before each sleep, and is given a
/// waker to fire should it change.
pub(crate) fn block_until<T>(
    spin: Spin,
    future: impl Future<Output = T>,
    deadline: impl Fn(&Waker) -> Option<Instant>,
) -> Option<T> {
    let parker = Parker::new();
    let waker = Waker::from(parker.clone());
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        let deadline = deadline(&waker);
        if deadline.is_some_and(|at| Instant::now() >= at) {
            return None;
        }
        spin_blocked(spin, || parker.is_woken());
        parker.park(deadline);
    }
}
