//! Runs user code so that its panic becomes a message instead of unwinding the caller.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::Poll;

/// The result of `work`, or the message it panicked with.
#[inline]
pub(crate) fn guarded<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(message)
}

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

#[cold]
fn message(panic: Box<dyn Any + Send>) -> String {
    let text = match (panic.downcast_ref::<&str>(), panic.downcast_ref::<String>()) {
        (Some(text), _) => text,
        (_, Some(text)) => text.as_str(),
        _ => "(a value that is not text)",
    }
    .to_owned();
    // The value thrown is the user's too, and its `Drop` may throw another.
    if let Err(another) = catch_unwind(AssertUnwindSafe(|| drop(panic))) {
        std::mem::forget(another);
    }
    text
}
