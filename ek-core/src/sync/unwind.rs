//! Runs users' code so that its panic becomes a message instead of unwinding the caller.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, Waker};

pub(crate) use ek_reactor::__host::catch_panic;

/// [`catch_panic`], for each poll of a future.
pub(crate) fn catch_panic_async<F: Future + ?Sized>(
    mut future: Pin<&mut F>,
) -> impl Future<Output = Result<F::Output, String>> {
    poll_fn(move |cx| match catch_panic(|| future.as_mut().poll(cx)) {
        Ok(poll) => poll.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    })
}

/// Drops a user's value. The panic hook has already reported a panic in its `Drop`.
pub(crate) fn drop_safely<T>(value: T) {
    let _ = catch_panic(|| drop(value));
}

/// Fires a waker, which may belong to anybody's executor.
pub(crate) fn wake_safely(waker: Waker) {
    let _ = catch_panic(|| waker.wake());
}
