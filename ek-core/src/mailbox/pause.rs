//! Pausing an actor between two messages, so that its plugin can be changed. Its mail goes on arriving.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::lifecycle::{Handover, Pause};
use super::shared::Mailbox;
use crate::time::{CHAINS_FOR, Chains};

impl Mailbox {
    pub(crate) fn set_handover(&self, handover: Handover) {
        self.transition(|inner| inner.life.handover = handover);
    }

    /// Asks the actor to take these orders. With `finishes_work`, its tasks and the callbacks that are due
    /// come first.
    pub(crate) fn pause(&self, orders: Arc<dyn Any + Send + Sync>, finishes_work: bool) {
        let pause = Box::new(Pause {
            finishes_work,
            chains: Chains::for_at_most(CHAINS_FOR),
            has_begun: false,
            orders,
            next: None,
        });
        self.transition(|inner| {
            let mut last = &mut inner.life.pause;
            while let Some(earlier) = last {
                last = &mut earlier.next;
            }
            *last = Some(pause);
        });
    }

    /// Whether a pause has been asked for, and is not over.
    pub(crate) fn is_paused(&self) -> bool {
        self.lock().life.pause.is_some()
    }

    /// Whether its mail is waiting for a change that has yet to succeed or fail. Such a wait has a deadline of its own.
    pub(super) fn is_in_a_change(&self) -> bool {
        let life = &self.lock().life;
        let is_held =
            life.handover == Handover::Sealed || life.pause.as_ref().is_some_and(|it| it.has_begun);
        is_held && self.config.engine.changes.load(Relaxed) > 0
    }

    /// Whether a pause has been asked for, and may still wait for timers that set further timers.
    pub(crate) fn pause_follows_chains(&self) -> bool {
        let clock = &self.config.engine.clock;
        let mut inner = self.lock();
        let Some(pause) = &mut inner.life.pause else { return false };
        pause.chains.count_link();
        pause.chains.may_go_on(clock)
    }

    /// Takes back the pause for these orders, if it is next and has not begun. Returns whether it did.
    pub(crate) fn withdraw_pause<T>(&self, orders: &Arc<T>) -> bool {
        let is_it = |it: &Pause| !it.has_begun && std::ptr::addr_eq(&*it.orders, &**orders);
        self.remove_pause(is_it).is_some()
    }

    /// For the actor. Begins the pause that has been asked for, if one has, and returns its orders.
    pub(crate) fn begin_pause(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        let mut inner = self.lock();
        let pause = inner.life.pause.as_mut()?;
        pause.has_begun = true;
        Some(pause.orders.clone())
    }

    /// For the actor.
    pub(crate) fn end_pause(&self) {
        self.remove_pause(|_| true);
    }

    fn remove_pause(&self, fits: impl FnOnce(&Pause) -> bool) -> Option<Box<Pause>> {
        self.transition(|inner| {
            let mut pause = inner.life.pause.take_if(|pause| fits(pause))?;
            inner.life.pause = pause.next.take();
            Some(pause)
        })
    }
}
