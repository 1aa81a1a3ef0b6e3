//! A future that is ready at a moment on one of the engine's clocks.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::clock::{Alarm, Clock, after};
use crate::runtime::Current;

pub(crate) struct Sleep {
    clock: Arc<Clock>,
    until: Instant,
    alarm: Option<Alarm>,
    /// It lasts no virtual time, and a loop of such would never end its step.
    must_yield: bool,
}

impl Clock {
    /// Its time runs from this call.
    pub(crate) fn sleep(self: &Arc<Self>, duration: Duration) -> Sleep {
        let must_yield = duration.is_zero() && self.is_simulation();
        Sleep { clock: self.clone(), until: after(self.now(), duration), alarm: None, must_yield }
    }

    /// Waits for the future, or `None` once `limit` has passed.
    pub(crate) async fn timeout<T>(
        self: &Arc<Self>,
        limit: Duration,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let mut future = std::pin::pin!(future);
        let mut sleep = self.sleep(limit);
        std::future::poll_fn(|cx| match future.as_mut().poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => Pin::new(&mut sleep).poll(cx).map(|()| None),
        })
        .await
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if std::mem::take(&mut self.must_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.alarm = None;
        if self.clock.now() < self.until {
            let owner = Current::get().instance;
            self.alarm = Some(self.clock.wake_at(self.until, owner, cx.waker().clone()));
            // A virtual clock may have been moved past it meanwhile.
            if !self.clock.is_virtual() || self.clock.now() < self.until {
                return Poll::Pending;
            }
            self.alarm = None;
        }
        Poll::Ready(())
    }
}
