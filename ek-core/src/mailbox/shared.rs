//! The mailbox itself: what senders, the receiver and the engine share.
//!
//! Senders push under a lock. The receiver swaps a whole batch out and reads it without one, so a
//! stream costs it one lock a batch. A sender who finds the actor idle may hand it the message instead, and that costs
//! the receiver none. Invariants:
//!
//! 1. Mail leaves in the order it was accepted, priority mail apart.
//! 2. `entered - taken` is the depth, a batch that was swapped out included. Only whoever has the actor moves
//!    `taken`, so a sender's stale copy understates the room and never overstates it.
//! 3. Whoever wants the receiver's attention stores `attention_at`, and reads `taken` after a fence. The receiver
//!    does the reverse. So a sender that begins to wait either sees the room that the receiver made, or is seen by
//!    the receiver when it makes more. Only the last message of a batch pays for that fence, so before that the two can
//!    miss each other if they act at the same instant. The sender then hears of that one place with a later message
//!    or, if the handler is stuck, at the watchdog's next look.
//! 4. `has_mail` and `is_woken` change only under the lock, and an actor is parked under it only if its
//!    flag is clear. So no wake-up is lost.
//! 5. No waker is called, no actor is scheduled and no mail is dropped under the lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Wake, Waker};
use std::thread::LocalKey;
use std::time::SystemTime;

use smallvec::SmallVec;

use super::binding::BindingCell;
use super::counts::{AtomicActivity, Outcomes};
use super::engine_state::{EngineState, Phase};
use super::inner::{Actor, Inner, Place, Wants};
use super::key_room::KeyRoom;
use super::lifecycle::{Handover, State};
use super::vacancies::Vacancies;
use crate::message::Route;
use crate::runtime::{Executor, Status};
use crate::sync::{
    AtomicBool, AtomicU32, AtomicU64, Cached, HandleCache, InstanceId, InstanceIds, PluginId,
    SpinGuard, SpinLock, fence, lock, wake_safely,
};

/// A value of `attention_at`: look before taking another message.
pub(super) const AT_ONCE: u64 = 0;
/// A value of `attention_at`: nobody wants the receiver's attention.
pub(super) const NEVER: u64 = u64::MAX;

/// How many bytes of a failure's text are kept.
const LONGEST_FAILURE: usize = 2048;

/// What happens to a broadcast when the subscriber's mailbox is full. Requests and notices always
/// wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// The publisher waits for room.
    #[default]
    Wait,
    /// The new broadcast is dropped, and counted.
    DropNewest,
    /// The oldest queued broadcast is dropped, and counted.
    DropOldest,
}

/// What the mailboxes of one plugin have in common.
pub(crate) struct MailboxConfig {
    pub(crate) plugin: PluginId,
    pub(crate) name: Arc<str>,
    pub(crate) instances: InstanceIds,
    /// A reload may change it.
    pub(crate) capacity: std::sync::atomic::AtomicU64,
    /// The plugin's `tasks` key.
    pub(crate) tasks: Option<usize>,
    pub(crate) routes: Arc<[Route]>,
    pub(crate) overflow: Overflow,
    /// `None` unless it is keyed.
    pub(crate) key_room: Option<Box<KeyRoom>>,
    /// `None` unless it is a pool.
    pub(crate) vacancies: Option<Arc<Vacancies>>,
    pub(crate) engine: Arc<EngineState>,
    /// When a handler or hook last failed, and how. It is kept only with the `inspect` feature.
    pub(crate) last_failure: Mutex<Option<(SystemTime, String)>>,
}

impl MailboxConfig {
    pub(crate) fn capacity(&self) -> u64 {
        self.capacity.load(Relaxed)
    }

    pub(crate) fn is_keyed(&self) -> bool {
        self.key_room.is_some()
    }

    pub(crate) fn note_failure(&self, text: &str) {
        if cfg!(feature = "inspect") {
            let text = text[..text.floor_char_boundary(LONGEST_FAILURE)].to_owned();
            *lock(&self.last_failure) = Some((self.engine.clock.wall_time(), text));
        }
    }

    /// With this many tasks under way, an instance takes only urgent mail.
    pub(super) fn task_limit(&self) -> usize {
        self.tasks.unwrap_or_else(|| self.capacity() as usize)
    }
}

pub(crate) struct Mailbox {
    pub(super) senders: SenderSide,
    pub(super) receiver: ReceiverSide,
    pub(crate) id: InstanceId,
    pub(crate) config: Arc<MailboxConfig>,
    /// `None` unless its plugin is keyed.
    pub(super) binding: BindingCell,
    executor: OnceLock<Arc<Executor>>,
    /// A copy of what its state says, so that a pool can pass it over without its lock.
    pub(super) is_down: AtomicBool,
    /// Whether a message would need checking. A broadcast looks at this before it enters anywhere.
    pub(super) is_crowded: AtomicBool,
    /// The id of the last waiter whose turn has come.
    pub(super) last_turn: AtomicU64,
}

#[repr(C, align(64))]
pub(super) struct SenderSide {
    /// There is mail in the queue, or a change of state. An idle worker spins on this.
    pub(super) has_mail: AtomicBool,
    /// The actor's waker has fired since it was last polled.
    is_woken: AtomicBool,
    inner: SpinLock<Inner>,
}

#[repr(align(64))]
pub(super) struct ReceiverSide {
    pub(super) taken: AtomicU64,
    /// The count of `taken` at which the receiver must call [`Mailbox::refresh`].
    pub(super) attention_at: AtomicU64,
    pub(super) activity: AtomicActivity,
    /// How many tasks are running, or have an output waiting. It changes only under the lock, as
    /// `has_output` does.
    pub(super) tasks: AtomicU32,
    pub(super) has_output: AtomicBool,
    pub(super) outcomes: Outcomes,
}

/// Whom to wake once the lock is released.
#[derive(Default)]
pub(super) struct Wakeups {
    pub(super) actor: Option<Box<dyn Actor>>,
    pub(super) wakers: SmallVec<[Waker; 4]>,
}

thread_local!(static HANDLES: HandleCache<Mailbox> = const { HandleCache::new() });

impl Cached for Mailbox {
    const CACHE: &'static LocalKey<HandleCache<Self>> = &HANDLES;
}

impl Mailbox {
    pub(crate) fn new(id: InstanceId, config: Arc<MailboxConfig>) -> Arc<Self> {
        Arc::new(Self {
            senders: SenderSide {
                has_mail: AtomicBool::new(false),
                is_woken: AtomicBool::new(false),
                inner: SpinLock::new(Inner::new(
                    config.routes.len(),
                    config.engine.is_measured.load(Relaxed),
                )),
            },
            receiver: ReceiverSide {
                taken: AtomicU64::new(0),
                attention_at: AtomicU64::new(NEVER),
                activity: AtomicActivity::default(),
                tasks: AtomicU32::new(0),
                has_output: AtomicBool::new(false),
                outcomes: Outcomes::new(config.routes.len()),
            },
            id,
            binding: config.is_keyed().then(|| Box::new(SpinLock::new(Default::default()))),
            config,
            executor: OnceLock::new(),
            is_down: AtomicBool::new(false),
            is_crowded: AtomicBool::new(true),
            last_turn: AtomicU64::new(0),
        })
    }

    /// One that only bounds a queue which is kept elsewhere, and that `actor` will empty.
    pub(crate) fn stand_in(
        actor: InstanceId,
        name: &str,
        capacity: u64,
        engine: &Arc<EngineState>,
    ) -> Arc<Self> {
        let config = MailboxConfig {
            plugin: PluginId::new(),
            name: name.into(),
            instances: InstanceIds::only(actor),
            capacity: capacity.into(),
            tasks: None,
            routes: [Route::notice::<()>("an event"), Route::task(), Route::watch()].into(),
            overflow: Overflow::Wait,
            key_room: None,
            vacancies: None,
            engine: engine.clone(),
            last_failure: Mutex::default(),
        };
        let mailbox = Self::new(actor, Arc::new(config));
        mailbox.started(false);
        mailbox
    }

    /// Whether it has no actor of its own.
    pub(super) fn is_stand_in(&self) -> bool {
        self.executor.get().is_none() && self.lock().life.start.is_some()
    }

    pub(crate) fn name(&self) -> &str {
        &self.config.name
    }

    #[inline]
    pub(super) fn lock(&self) -> SpinGuard<'_, Inner> {
        self.senders.inner.lock()
    }

    /// Makes a change, brings all that follows from it up to date, and then wakes whoever is due.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Inner, &mut Wakeups) -> T) -> T {
        let mut wakeups = Wakeups::default();
        let mut inner = self.lock();
        let result = change(&mut inner, &mut wakeups);
        self.update(&mut inner, &mut wakeups);
        drop(inner);
        self.schedule(wakeups.actor);
        wakeups.wakers.into_iter().for_each(wake_safely);
        result
    }

    /// A [`change`](Self::change) of nothing.
    #[cold]
    pub(crate) fn refresh(&self) {
        self.change(|_, _| ());
    }

    /// Lets waiters in if there is room, tells the receiver when to call again, and says how far
    /// senders may go without looking.
    fn update(&self, inner: &mut Inner, wakeups: &mut Wakeups) {
        let is_sealed = self.is_sealed(inner);
        let mut taken = self.receiver.taken.load(Acquire);
        inner.note_depth(taken);
        loop {
            let refit_at = self.fit_room(inner, taken);
            let capacity = self.current_capacity(inner);
            // Waking a sender for each free place would cost a context switch a message.
            let low_water = if inner.waiters.impatient { capacity - 1 } else { capacity / 2 };
            if inner.claimed() - taken <= low_water && !is_sealed {
                while inner.claimed() - taken < capacity && self.give_turn(inner, wakeups) {}
            }
            let due = inner.observers.extract_if(.., |observer| observer.at_taken <= taken);
            wakeups.wakers.extend(due.map(|observer| observer.waker));

            let mut next = inner.observers.iter().map(|it| it.at_taken).fold(refit_at, u64::min);
            if inner.waiters.is_empty() {
                inner.waiters.impatient = false;
            } else if !is_sealed {
                next = next.min(inner.claimed() - low_water);
            }
            let is_urgent = !inner.priority.is_empty()
                || inner.life.pause.is_some()
                || matches!(inner.life.state, State::Abandoned(_));
            let attention_at = if is_urgent { AT_ONCE } else { next };
            if self.receiver.attention_at.load(Relaxed) != attention_at {
                self.receiver.attention_at.store(attention_at, Release);
            }
            if next == NEVER {
                break;
            }
            // Invariant 3.
            fence(SeqCst);
            taken = self.receiver.taken.load(Acquire);
            if taken < next {
                break;
            }
        }
        if inner.listener.as_ref().is_some_and(|listener| self.has(inner, listener.wants)) {
            wakeups.wakers.extend(inner.listener.take().map(|listener| listener.waker));
        }
        // Only a sender who comes through here wakes a listener.
        let is_listened_for = inner.listener.as_ref().is_some_and(|it| it.wants.some_plain_mail());
        let is_open = self.takes_any_mail(inner)
            && !is_sealed
            && inner.waiters.is_empty()
            && !is_listened_for;
        inner.open_until = if is_open {
            (self.current_capacity(inner) + taken).saturating_sub(inner.waiters.reserved())
        } else {
            0
        };
        if self.is_crowded.load(Relaxed) == inner.is_open() {
            self.is_crowded.store(!inner.is_open(), Release);
        }
    }

    /// Whether there is what a listener wants, or it should give up.
    pub(super) fn has(&self, inner: &Inner, wants: Wants) -> bool {
        let is_paused = inner.life.pause.is_some();
        let has_urgent = || inner.has_output() || !inner.priority.is_empty() || is_paused;
        matches!(inner.life.state, State::Abandoned(_))
            || match wants {
                Wants::AnyMail => has_urgent() || !inner.queue.is_empty(),
                Wants::UrgentMail => has_urgent(),
                Wants::Output => inner.has_output(),
                Wants::BeforePause { takes_any } => {
                    let has_mail = !inner.queue.is_empty() || !inner.priority.is_empty();
                    inner.life.pause.as_ref().is_none_or(|pause| !pause.finishes_work)
                        || inner.has_output()
                        || (takes_any && has_mail)
                        || self.has_callback(inner)
                }
                Wants::Resumption => !is_paused,
                Wants::Withdrawal => false,
            }
    }

    /// Whether the callback of a timer or watch is queued, or running.
    fn has_callback(&self, inner: &Inner) -> bool {
        let route = Route::of_watches(&self.config.routes);
        self.receiver.outcomes.with(route, &inner.arrivals[route as usize]).queued > 0
    }

    fn takes_any_mail(&self, inner: &Inner) -> bool {
        matches!(inner.life.state, State::Starting | State::Running)
            && !self.config.engine.has_reached(Phase::Closing)
    }

    /// Whether other plugins must wait, however much room there is.
    pub(super) fn is_sealed(&self, inner: &Inner) -> bool {
        inner.life.handover == Handover::Sealed && self.takes_any_mail(inner)
    }

    /// Gives a place to the first waiter. Returns whether there was one.
    pub(super) fn give_turn(&self, inner: &mut Inner, wakeups: &mut Wakeups) -> bool {
        let Some((id, mut waiter)) = inner.waiters.waiting.pop_first() else { return false };
        self.last_turn.store(id, Release);
        // If not all mail is taken, the answer depends on the thread that sends.
        let left_mail = if self.takes_any_mail(inner) { waiter.mail.take() } else { None };
        match left_mail {
            Some(mut mail) => {
                waiter.sender.during(|| inner.push(&mut mail));
                wakeups.actor = self.notify(inner).or(wakeups.actor.take());
                wakeups.wakers.extend(waiter.also_wakes.into_iter().chain(waiter.waker));
            }
            None => wakeups.wakers.extend(inner.waiters.reserve(id, waiter)),
        }
        true
    }

    /// If not all mail is taken, has each waiter try again, to be refused or to overdraw.
    pub(super) fn release_waiters(&self, inner: &mut Inner, wakeups: &mut Wakeups) {
        while !self.takes_any_mail(inner) && self.give_turn(inner, wakeups) {}
    }

    pub(super) fn list_as_unsettled(&self, inner: &mut Inner) {
        let is_closing = self.config.engine.has_reached(Phase::Closing);
        if is_closing && !std::mem::replace(&mut inner.is_listed, true) {
            self.config.engine.note_unsettled(self.id);
        }
    }

    /// Tells the actor that there is something to look at. Returns it if it must be scheduled.
    #[inline]
    pub(super) fn notify(&self, inner: &mut Inner) -> Option<Box<dyn Actor>> {
        self.senders.has_mail.store(true, Release);
        inner.slot.take(Place::Idle, Place::Away)
    }

    #[inline]
    pub(super) fn schedule(&self, actor: Option<Box<dyn Actor>>) {
        if let Some(actor) = actor {
            self.executor.get().expect("an actor has an executor").schedule(actor);
        }
    }
}

/// The actor's comings and goings.
impl Mailbox {
    pub(crate) fn launch(&self, executor: &Arc<Executor>, actor: Box<dyn Actor>) {
        #[cfg(feature = "simulation")]
        {
            let stamps = self.witness().map(super::stamps::Stamps::new);
            self.lock().stamps = stamps;
        }
        let config = &*self.config;
        // No other thread may touch a pinned actor. A message that has been handed over is out of reach, so it must not
        // be one that could go to another instance. A simulation orders mail by what is in the queues.
        let has_many = config.instances.is_pool() || config.is_keyed();
        self.lock().may_hand =
            !(executor.is_pinned() || has_many || config.engine.clock.is_virtual());
        self.executor.get_or_init(|| executor.clone()).spawn(actor);
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn witness(&self) -> Option<crate::runtime::Witness> {
        Some(self.config.engine.clock.simulator()?.witness(self.config.plugin))
    }

    /// The stamp of its oldest message, if it is simulated and has any.
    #[cfg(feature = "simulation")]
    #[inline]
    pub(crate) fn next_mail_sent_at(&self) -> Option<u64> {
        let mut inner = self.lock();
        let depth = inner.entered - self.receiver.taken.load(Acquire);
        inner.stamps.as_mut()?.oldest(depth as usize)
    }

    /// Whether an actor whose run ended with `status` has more to do.
    #[inline]
    pub(crate) fn is_ready(&self, status: Status) -> bool {
        let flag =
            if status == Status::Idle { &self.senders.has_mail } else { &self.senders.is_woken };
        flag.load(Acquire)
    }

    /// Keeps the actor until it has more to do. Returns it if it has already.
    #[inline]
    pub(crate) fn park(&self, actor: Box<dyn Actor>, status: Status) -> Option<Box<dyn Actor>> {
        let mut inner = self.lock();
        if self.is_ready(status) {
            inner.slot.fill(Place::Away, None);
            return Some(actor);
        }
        let place = if status == Status::Idle { Place::Idle } else { Place::Suspended };
        inner.slot.fill(place, Some(actor));
        if inner.observers.is_empty() {
            drop(inner);
        } else {
            wake_observers(inner);
        }
        if let Some(vacancies) = &self.config.vacancies
            && place == Place::Idle
        {
            vacancies.announce();
        }
        None
    }

    /// Comes before each poll of an actor that was suspended.
    #[inline]
    pub(crate) fn clear_woken(&self) {
        if self.senders.is_woken.load(Relaxed) {
            let _inner = self.lock();
            self.senders.is_woken.store(false, Relaxed);
        }
    }

    /// Has the actor run, though it may have no mail.
    pub(crate) fn wake_idle(&self) {
        self.change(|inner, wakeups| wakeups.actor = self.notify(inner));
    }
}

#[cold]
pub(super) fn wake_observers(mut inner: SpinGuard<'_, Inner>) {
    let observers = std::mem::take(&mut inner.observers);
    drop(inner);
    for observer in observers {
        wake_safely(observer.waker);
    }
}

/// The mailbox is its actor's waker.
impl Wake for Mailbox {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut inner = self.lock();
        self.senders.is_woken.store(true, Release);
        #[cfg(feature = "simulation")]
        if let Some(stamps) = &inner.stamps {
            stamps.witness.note_woken();
        }
        let actor = inner.slot.take(Place::Suspended, Place::Away);
        drop(inner);
        self.schedule(actor);
    }
}
