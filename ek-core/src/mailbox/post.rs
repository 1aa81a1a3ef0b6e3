//! The sender's side of a mailbox: whether mail is let in, and where it goes.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::queue::{Door, Queue};
use super::{Column, INTERRUPT, Mailbox, ONE, Wakes};
use crate::base::caller::Caller;
use crate::envelope::Mail;
use crate::error::Cause;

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

/// What a sender does about a full mailbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    /// Gives up.
    Try,
    /// Waits, unless no wait could end.
    Wait,
    /// Goes in regardless: it has waited its turn, or cannot wait.
    Overdraw,
    /// Goes in even past the overdraft limit, since each pulse has only one notice at a time.
    Pulse,
}

#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) pass: Pass,
    /// The bus ticket that the mail waits for, or zero.
    pub(crate) ticket: u64,
    pub(crate) priority: bool,
    /// Its engine has already judged who may send it, once for all subscribers.
    pub(crate) broadcast: bool,
}

pub(crate) enum Refusal {
    Full,
    Overdrawn,
    Gone(Cause),
}

/// How mail that is not refused gets in.
enum Entry {
    Room,
    ByDropping,
}

impl Mailbox {
    /// Empties `mail`, or refuses and leaves it as it is. If a broadcast is dropped to make room,
    /// that one is left in its place, for the caller to drop outside its own locks.
    #[inline]
    pub(crate) fn offer(self: &Arc<Self>, mail: &mut Mail, terms: Terms) -> Result<(), Refusal> {
        if terms.ticket == 0 && !terms.priority && self.offer_simply(mail) {
            return Ok(());
        }
        self.offer_carefully(mail, terms)
    }

    /// Takes plain mail, if there is known to be room and nothing else to think of.
    #[inline(always)]
    pub(crate) fn offer_simply(&self, mail: &mut Mail) -> bool {
        self.offer_if_open(mail, false).is_some()
    }

    /// Takes a run of one event, as [`offer_simply`](Self::offer_simply) would. Returns how long
    /// it may grow. That leaves one place free, so that `crowded` stays true to the queue.
    pub(crate) fn offer_run(&self, mail: &mut Mail) -> Option<u64> {
        self.offer_if_open(mail, true).map(|room_left| room_left.max(1))
    }

    #[inline(always)]
    fn offer_if_open(&self, mail: &mut Mail, is_run: bool) -> Option<u64> {
        let mut queue = self.lock();
        let room_left = queue.open_until.checked_sub(queue.accepted + 1)?;
        queue.accept(self, mail.route, 1);
        if room_left == 0 {
            self.crowded.store(true, Release);
        }
        queue.mail.push(mail);
        if is_run {
            queue.has_run = true;
        }
        let (asleep, home) = (self.stir_worker(&mut queue), queue.home);
        drop(queue);
        if asleep {
            self.wake_worker(home);
        }
        Some(room_left)
    }

    /// Whether [`offer`](Self::offer) would refuse now.
    #[inline]
    pub(crate) fn probe(&self, terms: Terms) -> Result<(), Refusal> {
        if !self.crowded.load(Acquire) {
            return Ok(());
        }
        self.change(|queue, _| self.judge(queue, terms).map(drop))
    }

    /// Counts mail that was refused and has no sender to tell. Returns the count so far.
    pub(crate) fn count_refused(&self) -> u64 {
        let mut queue = self.lock();
        queue.rare().refused += 1;
        queue.refused()
    }

    #[inline(never)]
    fn offer_carefully(self: &Arc<Self>, mail: &mut Mail, terms: Terms) -> Result<(), Refusal> {
        self.change(|queue, wakes| {
            let entry = self.judge(queue, terms)?;
            queue.accept(self, mail.route, 1);
            let mut entering = Some(mail.take());
            if let Entry::ByDropping = entry {
                queue.dropped += 1;
                queue.removed += 1;
                let oldest = (self.owner.overflow == Overflow::DropOldest)
                    .then(|| queue.remove_oldest_broadcast());
                *mail = oldest.flatten().or_else(|| entering.take()).unwrap_or_default();
                self.tally(Column::Dropped, mail.route, 1);
            }
            if let Some(entering) = entering {
                self.enter(queue, wakes, entering, terms.ticket, terms.priority);
            }
            if matches!(queue.door, Door::Engine) && !std::mem::replace(&mut queue.listed, true) {
                self.owner.site.list(self);
            }
            Ok(())
        })
    }

    fn judge(&self, queue: &Queue, terms: Terms) -> Result<Entry, Refusal> {
        let (owner, caller) = (&*self.owner, Caller::current());
        if let Some(cause) = queue.refusal(owner, (!terms.broadcast).then_some(caller)) {
            return Err(Refusal::Gone(cause));
        }
        let depth = queue.claimed() - self.progress.taken.load(Acquire) / ONE;
        if depth < owner.capacity && queue.line.waiting.is_empty() {
            return Ok(Entry::Room);
        }
        if terms.broadcast && owner.overflow != Overflow::Wait {
            return Ok(Entry::ByDropping);
        }
        let endless = caller.instance == self.id || !queue.has_started;
        let overdraws = match terms.pass {
            Pass::Try => terms.priority,
            Pass::Wait => terms.priority || endless,
            Pass::Overdraw => true,
            Pass::Pulse => return Ok(Entry::Room),
        };
        // Room kept for called waiters is not yet mail, and this sender may be one of them.
        let limit = owner.capacity.max(owner.site.limits.overdraft as u64);
        match overdraws {
            false => Err(Refusal::Full),
            true if depth - queue.line.called >= limit => Err(Refusal::Overdrawn),
            true => Ok(Entry::Room),
        }
    }

    pub(super) fn enter(
        &self,
        queue: &mut Queue,
        wakes: &mut Wakes,
        mut mail: Mail,
        ticket: u64,
        priority: bool,
    ) {
        if priority {
            queue.rare().urgent.push_back(mail);
            self.progress.taken.fetch_or(INTERRUPT, AcqRel);
        } else if ticket != 0 || queue.has_held() {
            return queue.rare().held.push_back((ticket, mail));
        } else {
            queue.mail.push(&mut mail);
        }
        wakes.worker |= self.stir_worker(queue);
    }
}
