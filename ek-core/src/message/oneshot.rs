//! The channel that one reply travels through.
//!
//! Its slots are reused and never freed, so that nothing need count references to them. There are as
//! many as there have ever been asks in flight at once. Each ask gets a new *generation* of one.
//!
//! Invariants:
//!
//! 1. `open` holds the current generation while its receiver wants an answer and has none, and is
//!    otherwise [`CLOSED`]. Only the receiver opens it, and it is closed under the lock.
//! 2. An answer is stored only while `open` is the sender's generation. So a late answer never
//!    reaches a later ask, and of two answers the first wins.

use std::borrow::Cow;
use std::cell::RefCell;
use std::num::NonZeroU64;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::Payload;
use crate::error::{AskError, Cause, Fault};
use crate::sync::{AtomicU32, SpinLock, drop_safely, lock, thread_local_const, wake_safely};

/// No generation has this number.
const CLOSED: u32 = 0;

/// How many free slots a thread keeps. It shares the rest.
const KEPT_PER_THREAD: usize = 64;

/// What comes back instead of a reply. No user can name it, so no reply is mistaken for it.
pub(crate) enum Failure {
    Gone(Cause),
    /// The handler returned this error.
    Failed(Box<Fault>),
    Deadlock(Vec<String>),
    Mismatch {
        expected: Cow<'static, str>,
        found: Cow<'static, str>,
        delivered: bool,
    },
}

impl Failure {
    #[cold]
    pub(crate) fn into_error(self, target: String) -> AskError {
        match self {
            Self::Gone(cause) => {
                let delivered = !matches!(cause, Cause::Unreachable(_));
                AskError::TargetGone { target, cause, delivered, source: None }
            }
            Self::Failed(fault) => {
                let Fault { text, source } = *fault;
                AskError::TargetGone { target, cause: Cause::Failed(text), delivered: true, source }
            }
            Self::Deadlock(cycle) => AskError::Deadlock { cycle },
            Self::Mismatch { expected, found, delivered } => AskError::InvalidPayload {
                target,
                expected: expected.into(),
                found: found.into(),
                delivered,
            },
        }
    }
}

#[repr(C, align(64))] // All that a prompt reply writes is in the first cache line.
struct Slot {
    open: AtomicU32,
    inner: SpinLock<Inner>,
}

#[derive(Default)]
#[repr(C)]
struct Inner {
    answer: Option<Payload>,
    waker: Option<Waker>,
    /// One besides the asker who is to hear when the ask is over.
    observer: Option<Waker>,
    /// The generation whose concurrent handler has begun.
    overlapping: u32,
    /// The generation whose handler has returned, leaving the answer to a `Reply`.
    deferred: u32,
    /// The generation whose `Reply` was dropped.
    abandoned: u32,
    /// The generation whose asker is also woken when it is deferred or overlapping.
    watched: u32,
    limit: Option<Limit>,
}

impl Inner {
    fn is_handed_on(&self, generation: u32) -> bool {
        self.deferred == generation || self.overlapping == generation
    }
}

/// How long the asker of one generation will wait.
#[derive(Clone, Copy)]
struct Limit {
    generation: u32,
    timeout: Duration,
    /// When it began to count, or last began anew.
    since: Option<Instant>,
}

/// The asker's end. Dropping it gives up.
pub(crate) struct Receiver(Sender);

/// The answering end. Its holder must answer.
#[derive(Clone, Copy)]
#[repr(C, packed(4))] // With its route and payload, it fills one cache line.
pub(crate) struct Sender {
    slot: &'static Slot,
    generation: u32,
}

/// Free slots, each with its next generation.
struct FreeList(Vec<Sender>);

thread_local_const! {
    static FREE: RefCell<FreeList> = RefCell::new(FreeList(Vec::new()));
}

static SHARED_FREE: Mutex<Vec<Sender>> = Mutex::new(Vec::new());

impl Drop for FreeList {
    fn drop(&mut self) {
        self.0.drain(..).for_each(share);
    }
}

#[cold]
fn share(free: Sender) {
    // Loom's locks must not outlive one run of its model.
    if !cfg!(test) {
        lock(&SHARED_FREE).push(free);
    }
}

#[cold]
fn allocate() -> Sender {
    let shared = lock(&SHARED_FREE).pop();
    shared.unwrap_or_else(|| {
        let slot = Slot { open: AtomicU32::new(CLOSED), inner: SpinLock::new(Inner::default()) };
        Sender { slot: Box::leak(Box::new(slot)), generation: CLOSED + 1 }
    })
}

impl Receiver {
    #[inline]
    pub(crate) fn new() -> Self {
        let free = FREE.try_with(|free| free.borrow_mut().0.pop()).ok().flatten();
        let sender = free.unwrap_or_else(allocate);
        sender.slot().open.store(sender.generation, Release);
        Self(sender)
    }

    #[inline]
    pub(crate) fn sender(&self) -> Sender {
        self.0
    }

    /// It is cheap enough to spin on.
    #[inline]
    pub(crate) fn is_answered(&self) -> bool {
        !self.0.is_wanted()
    }

    /// Ready once the answer is here. Until then, `waker` fires when it comes.
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<()> {
        let waker = waker.clone();
        let mut inner = self.0.slot().inner.lock();
        if inner.answer.is_some() {
            return Poll::Ready(());
        }
        let earlier = inner.waker.replace(waker);
        drop(inner);
        drop(earlier);
        Poll::Pending
    }

    /// Takes the answer, which must be here.
    pub(crate) fn take(self) -> Option<Payload> {
        let mut answer = None;
        self.take_into(&mut answer);
        answer
    }

    /// Moves the answer, which must be here, into an empty place.
    #[inline]
    pub(crate) fn take_into(self, place: &mut Option<Payload>) {
        debug_assert!(self.is_answered() && place.is_none());
        std::mem::swap(&mut self.0.slot().inner.lock().answer, place);
        self.free_slot();
        std::mem::forget(self);
    }

    #[inline]
    fn free_slot(&self) {
        // After four billion asks a slot is left, so that no generation ever comes round again.
        let Some(generation) = self.0.generation.checked_add(1) else { return };
        let next = Sender { generation, ..self.0 };
        let keep = |free: &RefCell<FreeList>| {
            let free = &mut free.borrow_mut().0;
            let has_room = free.len() < KEPT_PER_THREAD;
            if has_room {
                free.push(next);
            }
            has_room
        };
        if !FREE.try_with(keep).unwrap_or(false) {
            share(next);
        }
    }
}

impl Drop for Receiver {
    #[cold]
    fn drop(&mut self) {
        let slot = self.0.slot();
        let mut inner = slot.inner.lock();
        slot.open.store(CLOSED, Release);
        let left = (inner.answer.take(), inner.waker.take());
        let observer = inner.observer.take();
        drop(inner);
        drop_safely(left);
        if let Some(observer) = observer {
            wake_safely(observer);
        }
        self.free_slot();
    }
}

impl Sender {
    /// A copy, since a field of a packed struct cannot be borrowed.
    #[inline]
    fn slot(self) -> &'static Slot {
        self.slot
    }

    /// Whether the asker is still waiting.
    #[inline]
    pub(crate) fn is_wanted(self) -> bool {
        self.slot().open.load(Acquire) == self.generation
    }

    /// Gives the answer. Returns whether it was still wanted.
    pub(crate) fn send(self, answer: Payload) -> bool {
        self.send_from(&mut Some(answer))
    }

    /// [`send`](Self::send), for an answer that must be in `place`. It is left empty.
    #[inline]
    pub(crate) fn send_from(self, place: &mut Option<Payload>) -> bool {
        let mut inner = self.slot().inner.lock();
        if !self.is_wanted() {
            drop(inner);
            drop_safely(place.take());
            return false;
        }
        // By invariant 1 there is no earlier answer to drop.
        std::mem::forget(std::mem::replace(&mut inner.answer, place.take()));
        // These are on another cache line, so they are written only if there is one.
        let waker = inner.waker.take_if(|_| true);
        let observer = inner.observer.take_if(|_| true);
        self.slot().open.store(CLOSED, Release);
        drop(inner);
        if let Some(waker) = waker {
            wake_safely(waker);
        }
        if let Some(observer) = observer {
            wake_safely(observer);
        }
        true
    }

    /// Ready once the ask has been answered or given up. Until then, `observer` fires when it is.
    pub(crate) fn poll_over(self, observer: &Waker) -> Poll<()> {
        let mut observer = Some(observer.clone());
        let mut inner = self.slot().inner.lock();
        if !self.is_wanted() {
            return Poll::Ready(());
        }
        std::mem::swap(&mut inner.observer, &mut observer);
        Poll::Pending
    }

    /// A number that no other ask has while this one is wanted.
    pub(crate) fn id(self) -> NonZeroU64 {
        let address = std::ptr::from_ref(self.slot()).addr() as u64;
        NonZeroU64::MIN | (address ^ (u64::from(self.generation) << 48))
    }

    /// Answers that there will be no reply.
    pub(crate) fn fail(self, cause: Cause) {
        self.send(Payload::new(Failure::Gone(cause)));
    }

    /// Makes the asker's timeout known. It runs from `since`, or else from when it is read.
    pub(crate) fn set_timeout(self, timeout: Duration, since: Option<Instant>) {
        self.slot().inner.lock().limit =
            Some(Limit { generation: self.generation, timeout, since });
    }

    /// How long the asker will go on waiting, if its timeout is `default` unless it has said so.
    pub(crate) fn time_left(self, default: Duration, now: Instant) -> Duration {
        let limit = self.slot().inner.lock().limit;
        if !self.is_wanted() {
            return Duration::ZERO;
        }
        match limit.filter(|limit| limit.generation == self.generation) {
            Some(Limit { timeout, since, .. }) => {
                timeout.saturating_sub(now.saturating_duration_since(since.unwrap_or(now)))
            }
            None => default,
        }
    }

    /// Whether the answer may come from a thread other than the plugin's.
    pub(crate) fn is_deferred(self) -> bool {
        self.slot().inner.lock().deferred == self.generation
    }

    /// Its handler is a concurrent one, and is beginning.
    pub(crate) fn begin_overlapping(self) {
        self.mark(|inner| inner.overlapping = self.generation);
    }

    /// Whether its plugin has gone on to other mail: it is deferred, or overlapping.
    pub(crate) fn is_handed_on(self) -> bool {
        self.slot().inner.lock().is_handed_on(self.generation)
    }

    /// Ready once it [is handed on](Self::is_handed_on). Until then, the receiver's waker also fires when it is.
    pub(crate) fn poll_handed_on(self) -> Poll<()> {
        let mut inner = self.slot().inner.lock();
        inner.watched = self.generation;
        if inner.is_handed_on(self.generation) { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(crate) fn is_overlapping(self) -> bool {
        self.slot().inner.lock().overlapping == self.generation
    }

    /// The handler has returned, having taken a `Reply`.
    pub(crate) fn defer(self) {
        self.mark(|inner| inner.deferred = self.generation);
    }

    /// The `Reply` is being dropped. If the handler then fails or panics, the actor answers with the
    /// reason. If not, `defer` comes or came, and the later of the two answers.
    pub(crate) fn abandon(self) {
        self.mark(|inner| inner.abandoned = self.generation);
    }

    fn mark(self, mark: impl FnOnce(&mut Inner)) {
        let mut inner = self.slot().inner.lock();
        if !self.is_wanted() {
            return;
        }
        mark(&mut inner);
        let nobody_can_answer = [inner.deferred, inner.abandoned] == [self.generation; 2];
        let is_watched = inner.watched == self.generation;
        let waker = inner.waker.take_if(|_| is_watched);
        drop(inner);
        if let Some(waker) = waker {
            wake_safely(waker);
        }
        if nobody_can_answer {
            self.fail(Cause::NoReply);
        }
    }
}
