//! The one-shot slot that a reply travels through.
//!
//! Slots are reused and never freed, so that nothing need count references to them: there are as
//! many as there have ever been asks in flight at once. Each ask gets a new *turn* of one.
//! Invariants:
//!
//! 1. `open` holds the current turn while its asker wants an answer and has none, and otherwise
//!    zero. Only the asker sets a turn; it is cleared under the lock.
//! 2. An answer is stored only while `open` is the replier's turn. So a late answer never reaches
//!    a later ask, and of two answers the first wins.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::Payload;
use crate::base::guard::discard;
use crate::base::sync::{AtomicU32, Lock, locked};
use crate::error::Cause;

/// What comes back instead of a reply. No user can name it, so no reply is mistaken for it.
pub(crate) enum Failure {
    Gone(Cause),
    Mismatch { expected: Cow<'static, str>, found: Cow<'static, str>, delivered: bool },
}

pub(crate) fn gone(cause: Cause) -> Option<Payload> {
    Some(Payload::new(Failure::Gone(cause)))
}

#[repr(C, align(64))] // All that a prompt reply writes is in the first cache line.
struct Slot {
    open: AtomicU32,
    inner: Lock<Inner>,
}

#[derive(Default)]
#[repr(C)]
struct Inner {
    answer: Option<Payload>,
    waker: Option<Waker>,
    /// The handler of this turn has returned, leaving the answer to a `Reply`.
    deferred: u32,
    /// The `Reply` of this turn was dropped.
    forsaken: u32,
    /// A turn, its timeout, and when its asker first slept.
    limit: (u32, Duration, Option<Instant>),
}

/// The asker's end. Dropping it gives up.
pub(crate) struct Asker {
    slot: &'static Slot,
    turn: u32,
}

/// The answering end. Its holder must answer.
#[derive(Clone, Copy)]
#[repr(C, packed(4))] // With its route and payload, it fills one cache line.
pub(crate) struct Replier {
    slot: &'static Slot,
    turn: u32,
}

/// Free slots, each with its next turn. A thread keeps a few, and shares the rest.
struct Spare(Vec<Free>);

type Free = (&'static Slot, u32);

const SPARE_PER_THREAD: usize = 64;

/// One more, which is quicker to reach for having no destructor.
#[derive(Clone, Copy)]
enum AtHand {
    /// Nothing would share a slot kept here when the thread ends.
    Unguarded,
    Empty,
    Free(&'static Slot, u32),
}

#[cfg(not(test))]
thread_local! {
    static SPARE: RefCell<Spare> = const { RefCell::new(Spare(Vec::new())) };
    static AT_HAND: Cell<AtHand> = const { Cell::new(AtHand::Unguarded) };
}
#[cfg(test)]
loom::thread_local! {
    static SPARE: RefCell<Spare> = RefCell::new(Spare(Vec::new()));
    static AT_HAND: Cell<AtHand> = Cell::new(AtHand::Unguarded);
}
static SHARED: std::sync::Mutex<Vec<Free>> = std::sync::Mutex::new(Vec::new());

impl Drop for Spare {
    fn drop(&mut self) {
        if let Ok(AtHand::Free(slot, turn)) = AT_HAND.try_with(|it| it.replace(AtHand::Unguarded)) {
            share((slot, turn));
        }
        self.0.drain(..).for_each(share);
    }
}

#[cold]
fn share(spare: Free) {
    // Loom's locks must not outlive one run of its model.
    if !cfg!(test) {
        locked(&SHARED).push(spare);
    }
}

#[inline(never)]
fn find_slot() -> Free {
    let new = || Slot { open: AtomicU32::new(0), inner: Lock::new(Inner::default()) };
    let spare = SPARE.try_with(|spare| spare.borrow_mut().0.pop()).ok().flatten();
    spare.or_else(|| locked(&SHARED).pop()).unwrap_or_else(|| (Box::leak(Box::new(new())), 1))
}

#[inline(never)]
fn keep_slot(free: Free) {
    let keep = |spare: &RefCell<Spare>| {
        let spare = &mut spare.borrow_mut().0;
        let _ = AT_HAND.try_with(|it| {
            if let AtHand::Unguarded = it.get() {
                it.set(AtHand::Empty);
            }
        });
        (spare.len() < SPARE_PER_THREAD).then(|| spare.push(free)).is_some()
    };
    if !SPARE.try_with(keep).unwrap_or(false) {
        share(free);
    }
}

impl Asker {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        let take = |it: &Cell<AtHand>| match it.get() {
            AtHand::Free(slot, turn) => Some((slot, turn)).inspect(|_| it.set(AtHand::Empty)),
            _ => None,
        };
        let (slot, turn) = AT_HAND.try_with(take).ok().flatten().unwrap_or_else(find_slot);
        slot.open.store(turn, Release);
        Self { slot, turn }
    }

    #[inline]
    pub(crate) fn replier(&self) -> Replier {
        Replier { slot: self.slot, turn: self.turn }
    }

    #[inline]
    pub(crate) fn is_answered(&self) -> bool {
        !self.replier().is_wanted()
    }

    /// Whether the answer is here. If not, `waker` fires when it is.
    pub(crate) fn is_answered_or_wakes(&mut self, waker: Waker) -> bool {
        let mut waker = Some(waker);
        let mut inner = self.slot.inner.lock();
        if inner.answer.is_none() {
            std::mem::swap(&mut inner.waker, &mut waker);
        }
        inner.answer.is_some()
    }

    /// Moves the answer, which must be here, into the empty `into`.
    #[inline(always)]
    pub(crate) fn collect(self, into: &mut Option<Payload>) {
        Payload::shift(&mut self.slot.inner.lock().answer, into);
        self.free_slot();
        std::mem::forget(self);
    }

    #[inline(always)]
    fn free_slot(&self) {
        // After four billion turns a slot is left, so that no turn ever comes round again.
        let Some(turn) = self.turn.checked_add(1) else { return };
        let keep = |it: &Cell<AtHand>| {
            matches!(it.get(), AtHand::Empty)
                .then(|| it.set(AtHand::Free(self.slot, turn)))
                .is_some()
        };
        if !AT_HAND.try_with(keep).unwrap_or(false) {
            keep_slot((self.slot, turn));
        }
    }
}

impl Drop for Asker {
    #[cold]
    fn drop(&mut self) {
        let mut inner = self.slot.inner.lock();
        self.slot.open.store(0, Release);
        let left = (inner.answer.take(), inner.waker.take());
        drop(inner);
        discard(left);
        self.free_slot();
    }
}

impl Replier {
    #[inline]
    fn slot(self) -> &'static Slot {
        self.slot
    }

    /// Whether the asker is still waiting.
    #[inline]
    pub(crate) fn is_wanted(self) -> bool {
        self.slot().open.load(Acquire) == self.turn
    }

    /// Makes the asker's timeout known. It runs from the first `since`.
    #[cold]
    pub(crate) fn limit(self, timeout: Duration, since: Option<Instant>) {
        let limit = &mut self.slot().inner.lock().limit;
        *limit = (self.turn, timeout, limit.2.filter(|_| limit.0 == self.turn).or(since));
    }

    pub(crate) fn time_left(self, default: Duration, now: Instant) -> Duration {
        let (turn, timeout, since) = self.slot().inner.lock().limit;
        match (self.is_wanted(), turn == self.turn) {
            (false, _) => Duration::ZERO,
            (true, false) => default,
            (true, true) => timeout.saturating_sub(now - since.unwrap_or(now)),
        }
    }

    /// Whether the answer may come from a thread other than the plugin's.
    pub(crate) fn is_deferred(self) -> bool {
        self.slot().inner.lock().deferred == self.turn
    }

    /// Gives the answer, and empties its place. Returns whether it was still wanted.
    #[inline(always)]
    pub(crate) fn answer(self, answer: &mut Option<Payload>) -> bool {
        let mut inner = self.slot().inner.lock();
        if !self.is_wanted() {
            drop(inner);
            discard(answer.take());
            return false;
        }
        Payload::shift(answer, &mut inner.answer);
        // Left unwritten when there is none, since it is on another cache line.
        let waker = inner.waker.take_if(|_| true);
        self.slot().open.store(0, Release);
        drop(inner);
        if let Some(waker) = waker {
            waker.wake();
        }
        true
    }

    /// The handler has returned, having taken a `Reply`.
    pub(crate) fn defer(self) {
        self.meet(|inner| inner.deferred = self.turn);
    }

    /// The `Reply` is being dropped. If the handler then fails or panics, the worker answers with
    /// the reason. If not, `defer` comes or came, and the later of the two answers.
    pub(crate) fn forsake(self) {
        self.meet(|inner| inner.forsaken = self.turn);
    }

    fn meet(self, mark: impl FnOnce(&mut Inner)) {
        let mut inner = self.slot().inner.lock();
        if self.is_wanted() {
            mark(&mut inner);
            let orphaned = inner.deferred == inner.forsaken;
            drop(inner);
            if orphaned {
                self.answer(&mut gone(Cause::NoReply));
            }
        }
    }
}
