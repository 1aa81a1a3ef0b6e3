//! The sender's side of a mailbox: whether mail is let in, and where it goes.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::engine_state::Phase;
use super::inner::{Actor, Inner, Slot};
use super::lifecycle::State;
use super::shared::{Mailbox, MailboxConfig, Overflow};
use crate::error::Cause;
use crate::message::Mail;
use crate::runtime::{Current, Status, stand_back};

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
    /// The engine has already judged who may send it, once for all subscribers.
    pub(crate) is_broadcast: bool,
}

impl Admission {
    pub(crate) fn direct(on_full: OnFull) -> Self {
        Self { on_full, has_priority: false, is_broadcast: false }
    }

    pub(crate) fn broadcast(on_full: OnFull) -> Self {
        Self { on_full, has_priority: false, is_broadcast: true }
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

/// Why an actor cannot be borrowed.
enum Busy {
    /// Another asker has it, and will leave it idle.
    Briefly,
    Otherwise,
}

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
        inner.push(mail);
        if !inner.is_open() {
            self.is_crowded.store(true, Release);
        }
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
        self.change(|inner, wakeups| {
            match self.admit(inner, admission)? {
                Entry::Plainly if admission.has_priority => inner.push_priority(mail),
                Entry::Plainly => inner.push(mail),
                Entry::ByDropping => self.push_by_dropping(inner, mail),
            }
            wakeups.actor = self.notify(inner);
            if self.config.engine.has_reached(Phase::Closing) {
                self.list_as_unsettled(inner);
            }
            Ok(())
        })
    }

    fn push_by_dropping(&self, inner: &mut Inner, mail: &mut Mail) {
        let oldest = match self.config.overflow {
            Overflow::DropOldest => inner
                .queue
                .remove_first(|queued| self.config.routes[queued.route as usize].is_broadcast()),
            _ => None,
        };
        match oldest {
            Some(oldest) => {
                inner.push(&mut std::mem::replace(mail, oldest));
                inner.entered -= 1;
            }
            None => inner.arrivals[mail.route as usize].accepted += 1,
        }
        inner.arrivals[mail.route as usize].dropped += 1;
    }

    fn admit(&self, inner: &Inner, admission: Admission) -> Result<Entry, Refusal> {
        let config = &*self.config;
        let sender = Current::get();
        if let Some(cause) = self.refusal(inner, admission, &sender) {
            return Err(Refusal::Gone(cause));
        }
        let taken = self.receiver.taken.load(Acquire);
        if inner.claimed() - taken < config.capacity && inner.waiters.is_empty() {
            return Ok(Entry::Plainly);
        }
        if admission.is_broadcast && config.overflow != Overflow::Wait {
            return Ok(Entry::ByDropping);
        }
        let would_wait_for_ever = sender.instance == Some(self.id) || inner.life.start.is_none();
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
        let limit = config.capacity.max(config.engine.limits.overdraft as u64);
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
            _ if admission.is_broadcast => None,
            State::Draining if sender.plugin != Some(*plugin) => Some(Cause::Removed),
            _ if engine.has_reached(Phase::Closing) && sender.engine != Some(engine.id) => {
                Some(Cause::Closing)
            }
            _ => None,
        }
    }

    /// Accepts a request and takes the actor to run it, if that is idle and open to any mail. Another
    /// asker who has the actor will soon be done, so that one is waited for as on a mutex.
    #[inline]
    pub(crate) fn borrow_actor(&self, route: u32) -> Option<Box<dyn Actor>> {
        match self.try_borrow_actor(route) {
            Ok(actor) => Some(actor),
            Err(Busy::Briefly) => self.borrow_contended(route),
            Err(Busy::Otherwise) => None,
        }
    }

    #[inline]
    fn try_borrow_actor(&self, route: u32) -> Result<Box<dyn Actor>, Busy> {
        let mut inner = self.lock();
        if !inner.is_open() {
            return Err(Busy::Otherwise);
        }
        if let Some(actor) = inner.slot.take_idle(Slot::Borrowed) {
            inner.arrivals[route as usize].accepted += 1;
            return Ok(actor);
        }
        let will_be_idle = matches!(inner.slot, Slot::Borrowed) && !self.is_ready(Status::Idle);
        Err(if will_be_idle { Busy::Briefly } else { Busy::Otherwise })
    }

    /// It looks seldom, since each look takes the plugin's memory from the core that is using it.
    #[cold]
    fn borrow_contended(&self, route: u32) -> Option<Box<dyn Actor>> {
        for _ in 0..BORROW_ATTEMPTS {
            if !stand_back(self.config.engine.limits.spin) {
                break;
            }
            match self.try_borrow_actor(route) {
                Err(Busy::Briefly) => {}
                outcome => return outcome.ok(),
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
