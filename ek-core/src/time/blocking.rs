//! Waits that hold their caller, by either kind of clock. A virtual one must govern the thread that waits.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::clock::Clock;
use crate::runtime::{self, Parker, Spin};

/// What a blocking wait sleeps on.
pub(crate) enum Blocker {
    Thread(Arc<Parker>),
    #[cfg(feature = "simulation")]
    Simulated(Arc<runtime::Suspension>),
}

impl Blocker {
    pub(crate) fn waker(&self) -> Waker {
        match self {
            Self::Thread(parker) => parker.clone().into(),
            #[cfg(feature = "simulation")]
            Self::Simulated(waiter) => waiter.clone().into(),
        }
    }
}

impl Clock {
    pub(crate) fn blocker(&self) -> Blocker {
        #[cfg(feature = "simulation")]
        if let Some(simulator) = self.simulator() {
            return Blocker::Simulated(simulator.suspension());
        }
        Blocker::Thread(Parker::current())
    }

    /// Whether this thread drives the simulation, so that nothing happens unless it blocks.
    #[inline]
    pub(crate) fn is_driver(&self) -> bool {
        #[cfg(feature = "simulation")]
        if let Some(simulator) = self.simulator() {
            return simulator.is_driver();
        }
        false
    }

    /// If it is virtual, lets the work that is ready go first.
    pub(crate) fn give_way(&self) {
        #[cfg(feature = "simulation")]
        if self.governs_this_thread() {
            self.give_way_virtually();
        }
    }

    /// Sleeps until woken, or until the deadline.
    pub(crate) fn block(self: &Arc<Self>, on: &Blocker, deadline: Option<Instant>) {
        match on {
            Blocker::Thread(parker) => runtime::park_blocked(parker, deadline),
            #[cfg(feature = "simulation")]
            Blocker::Simulated(waiter) => self.block_virtually(waiter, deadline),
        }
    }

    /// [`runtime::block_until`], by this clock.
    pub(crate) fn block_until<T>(
        self: &Arc<Self>,
        spin: Spin,
        future: impl Future<Output = T>,
        deadline: impl Fn(&Waker) -> Option<Instant>,
    ) -> Option<T> {
        if !self.is_virtual() {
            return runtime::block_until(spin, future, deadline);
        }
        // A loop of waits that end at once must not keep all else from running.
        self.give_way();
        let blocker = self.blocker();
        let (waker, mut future) = (blocker.waker(), pin!(future));
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Some(output);
            }
            let deadline = deadline(&waker);
            if deadline.is_some_and(|at| self.now() >= at) {
                return None;
            }
            self.block(&blocker, deadline);
        }
    }
}
