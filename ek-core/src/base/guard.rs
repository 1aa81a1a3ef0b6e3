//! Runs user code so that its panic becomes a message instead of unwinding the caller.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

pub(crate) use ek_reactor::__host::catch_panic as guarded;

/// [`guarded`], for each poll of a future.
#[inline]
pub(crate) fn guarded_future<F: Future + ?Sized>(
    mut work: Pin<&mut F>,
) -> impl Future<Output = Result<F::Output, String>> {
    poll_fn(move |cx| match guarded(|| work.as_mut().poll(cx)) {
        Ok(poll) => poll.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    })
}

/// Drops a user's value. The panic hook has already reported a panic in its `Drop`.
#[inline]
pub(crate) fn discard<T>(value: T) {
    let _ = guarded(|| drop(value));
}
