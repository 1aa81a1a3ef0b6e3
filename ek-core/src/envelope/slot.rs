//! The one-shot slot that a reply travels through.
//!
//! Slots are reused, so each ask gets a new *turn* of one. Invariants:
//!
//! 1. `open` holds the current turn while its asker wants an answer and has none; otherwise a
//!    number that is no turn. It is written under the lock and read without.
//! 2. An answer is stored only while `open` is the replier's turn. So a late answer never reaches
//!    a later ask, and of two answers the first wins.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Waker;

use super::Payload;
use crate::base::guard::discard;
use crate::base::sync::{AtomicU32, Lock};
use crate::error::Cause;

/// What comes back instead of a reply.
pub(crate) enum Failure {
    Gone(Cause),
    Mismatch { expected: &'static str, found: &'static str },
}

pub(crate) type Answer = Result<Payload, Box<Failure>>;

pub(crate) fn gone(cause: Cause) -> Answer {
    Err(Box::new(Failure::Gone(cause)))
}

const SPARE_SLOTS: usize = 64;

#[cfg(not(test))]
thread_local!(static SPARE: RefCell<Vec<(Arc<Slot>, u32)>> = const { RefCell::new(Vec::new()) });
#[cfg(test)]
loom::thread_local!(static SPARE: RefCell<Vec<(Arc<Slot>, u32)>> = RefCell::new(Vec::new()));

struct Slot {
    open: AtomicU32,
    inner: Lock<Inner>,
}

#[derive(Default)]
struct Inner {
    answer: Option<Answer>,
    waker: Option<Waker>,
    /// The handler has returned, leaving the answer to a `Reply`.
    deferred: bool,
    /// The `Reply` was dropped by a panic while the handler was still running.
    unwound: bool,
}

/// The asker's end. Dropping it gives up.
pub(crate) struct Asker(Option<Replier>);

/// The answering end. It does nothing when dropped: its holder must answer.
#[derive(Clone)]
pub(crate) struct Replier {
    slot: Arc<Slot>,
    turn: u32,
}

pub(crate) fn pair() -> (Asker, Replier) {
    let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
    let (slot, turn) = spare.unwrap_or_else(|| {
        (Arc::new(Slot { open: AtomicU32::new(0), inner: Lock::new(Inner::default()) }), 1)
    });
    slot.open.store(turn, Release);
    let replier = Replier { slot, turn };
    (Asker(Some(replier.clone())), replier)
}

impl Asker {
    /// A view of this ask for the graph of waits.
    pub(crate) fn watch(&self) -> &Replier {
        self.0.as_ref().expect("held until dropped")
    }

    #[inline]
    pub(crate) fn is_answered(&self) -> bool {
        !self.watch().is_wanted()
    }

    /// The answer, if it is here. Otherwise `waker` fires when it is.
    pub(crate) fn poll(&mut self, waker: Option<Waker>) -> Option<Answer> {
        let mut inner = self.watch().slot.inner.lock();
        let answer = inner.answer.take();
        let _old = std::mem::replace(&mut inner.waker, waker);
        drop(inner);
        answer
    }
}

impl Drop for Asker {
    fn drop(&mut self) {
        let Some(Replier { slot, turn }) = self.0.take() else { return };
        let left = {
            let mut inner = slot.inner.lock();
            slot.open.store(0, Release);
            std::mem::take(&mut *inner)
        };
        if let Some(next) = turn.checked_add(1) {
            let _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < SPARE_SLOTS {
                    spare.push((slot, next));
                }
            });
        }
        drop(left);
    }
}

impl Replier {
    /// Whether the asker is still waiting.
    #[inline]
    pub(crate) fn is_wanted(&self) -> bool {
        self.slot.open.load(Acquire) == self.turn
    }

    /// Whether the answer may come from a thread other than the plugin's.
    pub(crate) fn is_deferred(&self) -> bool {
        self.slot.inner.lock().deferred
    }

    /// Gives the answer. Returns whether it was still wanted.
    pub(crate) fn answer(&self, answer: Answer) -> bool {
        let mut inner = self.slot.inner.lock();
        if !self.is_wanted() {
            drop(inner);
            discard(answer);
            return false;
        }
        inner.answer = Some(answer);
        self.slot.open.store(0, Release);
        let waker = inner.waker.take();
        drop(inner);
        if let Some(waker) = waker {
            waker.wake();
        }
        true
    }

    /// The handler has returned, having taken a `Reply`.
    pub(crate) fn defer(&self) {
        self.meet(|inner| inner.deferred = true);
    }

    /// A panic is dropping the `Reply`. If it is the handler's own panic, the worker is about to
    /// answer with its message; if not, `defer` comes or came, and the later of the two answers.
    pub(crate) fn unwind(&self) {
        self.meet(|inner| inner.unwound = true);
    }

    fn meet(&self, mark: impl FnOnce(&mut Inner)) {
        let mut inner = self.slot.inner.lock();
        if self.is_wanted() {
            mark(&mut inner);
            let orphaned = inner.deferred && inner.unwound;
            drop(inner);
            if orphaned {
                self.answer(gone(Cause::NoReply));
            }
        }
    }
}
