//! The sender's side of a mailbox: whether mail is let in, and where it goes.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::engine_state::Phase;
use super::inner::{Actor, Inner, Place};
use super::lifecycle::State;
use super::shared::{Mailbox, MailboxConfig, Overflow};
use crate::error::Cause;
use crate::message::{Mail, oneshot};
use crate::runtime::{Current, Status, pause};
use crate::sync::SpinGuard;

/// What a sender does about a full mailbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnFull {
    Fail,
    /// It is refused, and will wait; unless no wait could end.
    Wait,
    /// It goes in regardless, having waited its turn or being unable to wait.
    Overdraw,
    /// It goes in even past the overdraft limit. Each timer or watch has only one such at a time.
    Force,
}

/// The terms on which mail is offered.
#[derive(Clone, Copy)]
pub(crate) struct Admission {
    pub(crate) on_full: OnFull,
    pub(crate) has_priority: bool,
    pub(crate) origin: Origin,
}

/// How mail came to be offered, which decides who may still send it to a plugin that is stopping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A request or notice from this thread.
    Direct,
    /// A request or notice that was put on a bus, perhaps before the close began.
    Bus,
    /// The engine has already judged who may send it, once for all subscribers.
    Broadcast,
    /// It is the plugin's own timer or watch, or a request that another instance of its pool had.
    Own,
}

impl Admission {
    pub(crate) const OWN: Self =
        Self { on_full: OnFull::Force, has_priority: false, origin: Origin::Own };

    pub(crate) fn direct(on_full: OnFull) -> Self {
        Self { on_full, has_priority: false, origin: Origin::Direct }
    }

    pub(crate) fn broadcast(on_full: OnFull) -> Self {
        Self { on_full, has_priority: false, origin: Origin::Broadcast }
    }
}

pub(crate) enum Refusal {
    Full,
    Overdrawn,
    Gone(Cause),
}

/// How mail that is not refused gets in.
enum Entry {
    Plainly,
    ByDropping,
}

/// An overdraft raises its first alarm at this fraction of its limit, and another at each doubling.
const FIRST_ALARM: u64 = 64;

/// How often an asker tries to borrow an actor that others keep borrowing.
const BORROW_ATTEMPTS: u32 = 16;

impl Mailbox {
    /// The fast path: takes mail without priority, if there is known to be room and nothing else to
    /// think of.
    #[inline]
    pub(crate) fn try_push(&self, mail: &mut Mail) -> bool {
        let mut inner = self.lock();
        if !inner.is_open() {
            return false;
        }
        inner.count_entry(mail);
        if !inner.is_open() {
            self.is_crowded.store(true, Release);
        }
        if inner.slot.place() == Place::Idle
            && inner.may_hand
            && self.tasks() == 0
            && let Some(mut actor) = inner.slot.take(Place::Idle, Place::Away)
        {
            // Whoever has the actor may move `taken`.
            let taken = self.receiver.taken.load(Relaxed);
            inner.note_depth(taken);
            self.receiver.taken.store(taken + 1, Release);
            drop(inner);
            actor.hand(mail);
            self.schedule(Some(actor));
            return true;
        }
        inner.queue.push(mail);
        let actor = self.notify(&mut inner);
        drop(inner);
        self.schedule(actor);
        true
    }

    /// Takes the mail, or refuses and leaves it as it is. If a broadcast is dropped to make room,
    /// that one is left in its place, for the caller to drop.
    #[inline]
    pub(crate) fn push(&self, mail: &mut Mail, admission: Admission) -> Result<(), Refusal> {
        if !admission.has_priority && self.try_push(mail) {
            return Ok(());
        }
        self.push_slowly(mail, admission)
    }

    /// Whether [`push`](Self::push) would refuse now.
    #[inline]
    pub(crate) fn check(&self, admission: Admission) -> Result<(), Refusal> {
        if !self.is_crowded.load(Acquire) {
            return Ok(());
        }
        self.change(|inner, _| self.admit(inner, admission).map(drop))
    }

    #[inline(never)]
    fn push_slowly(&self, mail: &mut Mail, admission: Admission) -> Result<(), Refusal> {
        let alarming_depth = self.change(|inner, wakeups| {
            match self.admit(inner, admission)? {
                Entry::Plainly if admission.has_priority => inner.push_priority(mail),
                Entry::Plainly => inner.push(mail),
                Entry::ByDropping => {
                    self.push_by_dropping(inner, mail);
                    wakeups.wakers.extend(inner.listener.take().map(|listener| listener.waker));
                }
            }
            wakeups.actor = self.notify(inner);
            self.list_as_unsettled(inner);
            Ok(self.alarming_depth(inner))
        })?;
        if let Some(depth) = alarming_depth
            && let Some(raise_alarm) = self.config.engine.raise_alarm.get()
        {
            let (limit, doing) = (self.overdraft_limit(), self.doing());
            let depth = format!("{depth} messages, and loses mail at {limit}");
            raise_alarm(self.name(), format!("is overdrawn to {depth}; it is {doing}"));
        }
        Ok(())
    }

    fn overdraft_limit(&self) -> u64 {
        self.config.capacity().max(self.config.engine.limits.overdraft as u64)
    }

    /// The depth, if the overdraft has just grown enough for an alarm.
    fn alarming_depth(&self, inner: &mut Inner) -> Option<u64> {
        let depth = inner.entered - self.receiver.taken.load(Acquire);
        let first = (self.overdraft_limit() / FIRST_ALARM).max(2 * self.config.capacity());
        if depth < first / 2 {
            inner.overdrawn_to = 0;
        }
        if depth < first.max(2 * inner.overdrawn_to) {
            return None;
        }
        inner.overdrawn_to = depth;
        Some(depth)
    }

    fn push_by_dropping(&self, inner: &mut Inner, mail: &mut Mail) {
        let oldest = match self.config.overflow {
            Overflow::DropOldest => inner
                .queue
                .remove_first(|queued| self.config.routes[queued.route() as usize].is_broadcast()),
            _ => None,
        };
        match oldest {
            Some(oldest) => {
                inner.push(&mut std::mem::replace(mail, oldest));
                inner.entered -= 1;
            }
            None => inner.count_accepted(mail),
        }
        inner.arrivals[mail.route() as usize].dropped += 1;
        inner.background -= u64::from(mail.is_background());
    }

    fn admit(&self, inner: &mut Inner, admission: Admission) -> Result<Entry, Refusal> {
        let config = &*self.config;
        let sender = Current::get();
        if let Some(cause) = self.refusal(inner, admission, &sender) {
            return Err(Refusal::Gone(cause));
        }
        let taken = self.receiver.taken.load(Acquire);
        self.fit_room(inner, taken);
        let is_sealed = self.is_sealed(inner);
        if inner.claimed() - taken < self.current_capacity(inner)
            && inner.waiters.is_empty()
            && !is_sealed
        {
            return Ok(Entry::Plainly);
        }
        if admission.origin == Origin::Broadcast && config.overflow != Overflow::Wait {
            return Ok(Entry::ByDropping);
        }
        let would_wait_for_ever = sender.instance == Some(self.id)
            || inner.life.start.is_none()
            || (is_sealed && sender.plugin == Some(config.plugin));
        let overdraws = match admission.on_full {
            OnFull::Fail => admission.has_priority,
            OnFull::Wait => admission.has_priority || would_wait_for_ever,
            OnFull::Overdraw => true,
            OnFull::Force => return Ok(Entry::Plainly),
        };
        if !overdraws {
            return Err(Refusal::Full);
        }
        // Reserved places do not count, since this sender may hold one of them.
        let limit = self.overdraft_limit();
        if inner.entered - taken >= limit { Err(Refusal::Overdrawn) } else { Ok(Entry::Plainly) }
    }

    /// Why this sender's mail is refused however much room there is, if it is.
    fn refusal(&self, inner: &Inner, admission: Admission, sender: &Current) -> Option<Cause> {
        if let Some(cause) = inner.life.closed_by() {
            return Some(cause.clone());
        }
        let MailboxConfig { engine, plugin, .. } = &*self.config;
        match &inner.life.state {
            State::Quarantined(reason) => Some(Cause::Quarantined(reason.clone())),
            _ if matches!(admission.origin, Origin::Broadcast | Origin::Own) => None,
            State::Draining if sender.plugin != Some(*plugin) => Some(Cause::Removed),
            _ if admission.origin == Origin::Bus => {
                engine.has_reached(Phase::OffTheBus).then_some(Cause::Closing)
            }
            _ if engine.has_reached(Phase::Closing) && sender.engine != Some(engine.id) => {
                Some(Cause::Closing)
            }
            _ => None,
        }
    }

    /// Takes a request back, as if it had never been accepted, unless the actor has taken it.
    pub(crate) fn withdraw(&self, asker: oneshot::Sender) -> Option<Mail> {
        let is_it = |mail: &Mail| mail.is_from(asker);
        self.change(|inner, wakeups| {
            let mut mail =
                inner.priority.remove_first(is_it).or_else(|| inner.queue.remove_first(is_it))?;
            // It means nothing to another instance's meter.
            mail.stamp = None;
            inner.entered -= 1;
            inner.arrivals[mail.route() as usize].accepted -= 1;
            inner.background -= u64::from(mail.is_background());
            wakeups.wakers.extend(inner.listener.take().map(|listener| listener.waker));
            Some(mail)
        })
    }

    /// Whether [`withdraw`](Self::withdraw) would find the request.
    pub(super) fn can_withdraw(&self, asker: oneshot::Sender) -> bool {
        let inner = self.lock();
        inner.priority.iter().chain(inner.queue.iter()).any(|mail| mail.is_from(asker))
    }

    /// Accepts a request and takes the actor to run it, if that is idle and open to any mail. Another
    /// asker who has the actor will soon be done, so that one is waited for as on a mutex.
    #[inline]
    pub(crate) fn borrow_actor(&self, request: &mut Mail) -> Option<Box<dyn Actor>> {
        if self.is_at_task_limit() {
            return None;
        }
        let mut inner = self.lock();
        Self::lend(&mut inner, request).or_else(|| self.borrow_contended(inner, request))
    }

    #[inline]
    fn lend(inner: &mut Inner, request: &mut Mail) -> Option<Box<dyn Actor>> {
        if !inner.is_open() {
            return None;
        }
        let actor = inner.slot.take(Place::Idle, Place::Borrowed)?;
        inner.count_accepted(request);
        if cfg!(feature = "inspect")
            && let Some(meter) = &mut inner.meter
        {
            meter.enter(request, None);
        }
        Some(actor)
    }

    /// It looks seldom, since each look takes the plugin's memory from the core that is using it.
    #[cold]
    fn borrow_contended<'a>(
        &'a self,
        mut inner: SpinGuard<'a, Inner>,
        request: &mut Mail,
    ) -> Option<Box<dyn Actor>> {
        for _ in 0..BORROW_ATTEMPTS {
            let will_be_idle = inner.slot.place() == Place::Borrowed
                && inner.is_open()
                && !self.is_ready(Status::Idle);
            drop(inner);
            if !will_be_idle || !pause(self.config.engine.limits.spin) {
                return None;
            }
            inner = self.lock();
            if let Some(actor) = Self::lend(&mut inner, request) {
                return Some(actor);
            }
        }
        None
    }

    /// Ends [`borrow_actor`](Self::borrow_actor).
    #[inline]
    pub(crate) fn return_actor(&self, actor: Box<dyn Actor>) {
        self.schedule(self.park(actor, Status::Idle));
    }
}
