//! The actor's side of a mailbox.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::task::{Poll, Waker};

use super::inner::{Buffers, Inner, Listener, Wants};
use super::lifecycle::State;
use super::shared::{AT_ONCE, Mailbox, Overflow};
use crate::error::Fault;
use crate::message::{Mail, Route, oneshot};
use crate::sync::fence;

#[derive(PartialEq, Eq)]
pub(crate) enum Received {
    Mail,
    Nothing,
    /// Nothing, and it has been idle for so long that it should give back spare memory.
    Shrink,
    /// Nothing until one of its tasks ends, unless priority mail comes. A due timer holds a pause in the same way.
    Held,
    /// Nothing, since a pause has been asked for.
    Paused,
    /// There will be no more.
    Closed,
}

/// When a quarantined instance is to start again.
pub(crate) enum Revival {
    Now,
    /// That depends on the orders that it is to take.
    AfterPause,
    Never,
}

/// The message that is next, while it stays in the mailbox.
#[derive(Clone, Copy)]
pub(crate) struct Front {
    pub(crate) route: u32,
    pub(crate) asker: Option<oneshot::Sender>,
    /// It is priority mail or a task's output, so nothing can pass it.
    pub(crate) is_urgent: bool,
}

pub(crate) struct Receiver {
    pub(crate) mailbox: Arc<Mailbox>,
    /// Swapped out of the queue, and still counted in its depth.
    batch: VecDeque<Mail>,
    /// Tasks' outputs and other mail take turns, so that neither starves.
    took_output: bool,
    is_handed: bool,
}

impl Receiver {
    pub(crate) fn new(mailbox: Arc<Mailbox>) -> Self {
        Self { mailbox, batch: VecDeque::new(), took_output: false, is_handed: false }
    }

    /// Whether it has more to hand out, without a look at what has come since the last message.
    #[inline]
    pub(crate) fn has_batch(&self) -> bool {
        !self.batch.is_empty() || self.has_output()
    }

    #[inline]
    fn has_output(&self) -> bool {
        self.mailbox.receiver.has_output.load(Acquire)
    }

    /// Takes a message from a sender who found the actor idle. The next call must be [`recv`](Self::recv), with the same `into`.
    #[inline]
    pub(crate) fn hand(&mut self, mail: &mut Mail, into: &mut Mail) {
        *into = mail.take();
        self.is_handed = true;
    }

    /// Puts a message that was handed over first in the batch, as something has come that goes before it. It enters
    /// a second time, since `taken` must never fall.
    #[cold]
    fn put_back(&mut self, mail: &mut Mail) {
        self.batch.push_front(mail.take());
        self.mailbox.change(|inner, _| inner.entered += 1);
    }

    /// Moves the next message, if there is one, into `into`.
    #[inline]
    pub(crate) fn recv(&mut self, into: &mut Mail) -> Received {
        if std::mem::take(&mut self.is_handed) {
            if !self.is_interrupted() {
                self.attend(self.mailbox.receiver.taken.load(Relaxed));
                return Received::Mail;
            }
            self.put_back(into);
        }
        if self.mailbox.tasks() > 0 {
            return self.recv_beside_tasks(into);
        }
        match self.recv_mail(into) {
            // Another thread may have started a task in time.
            Received::Closed if self.is_held_at_close() => Received::Held,
            received => received,
        }
    }

    #[inline(never)]
    fn recv_beside_tasks(&mut self, into: &mut Mail) -> Received {
        let is_at_limit = self.mailbox.is_at_task_limit();
        let had_its_turn = std::mem::take(&mut self.took_output);
        let must_yield = had_its_turn && (!is_at_limit || self.is_interrupted());
        if !must_yield && self.recv_output(into) {
            return Received::Mail;
        }
        let received = if is_at_limit {
            self.recv_locked(into, |inner, _| !inner.priority.is_empty())
        } else {
            self.recv_mail(into)
        };
        match received {
            Received::Mail | Received::Paused => received,
            _ if self.recv_output(into) => Received::Mail,
            Received::Closed if self.is_held_at_close() => Received::Held,
            Received::Nothing if is_at_limit => Received::Held,
            _ => received,
        }
    }

    #[cold]
    fn is_held_at_close(&self) -> bool {
        self.mailbox.tasks() > 0 && !self.mailbox.is_abandoned()
    }

    /// Moves a task's output into `into`. Returns whether there was one.
    pub(crate) fn recv_output(&mut self, into: &mut Mail) -> bool {
        let Some(output) = self.has_output().then(|| self.mailbox.take_output()).flatten() else {
            return false;
        };
        *into = output;
        self.took_output = true;
        true
    }

    /// Ready when [`recv`](Self::recv) may have something. Until then, `waker` fires when it does.
    pub(crate) fn poll_mail(&self, waker: &Waker, wants: Wants) -> Poll<()> {
        if wants.any_mail() && !self.batch.is_empty() {
            return Poll::Ready(());
        }
        let mut listener = Some(Listener { waker: waker.clone(), wants });
        self.mailbox.change(|inner, _| {
            if self.mailbox.has(inner, wants) {
                return Poll::Ready(());
            }
            std::mem::swap(&mut inner.listener, &mut listener);
            Poll::Pending
        })
    }

    /// Moves the next message into `into`, unless it `must_wait` or is a task's output.
    pub(crate) fn recv_unless(
        &mut self,
        into: &mut Mail,
        must_wait: impl Fn(&Mail) -> bool,
    ) -> Result<Received, Front> {
        let is_at_limit = self.mailbox.is_at_task_limit();
        let mut waiting = None;
        let received = self.recv_locked(into, |inner, batch| {
            let Some((mail, front)) = front(inner, batch) else { return true };
            let is_due = front.is_urgent || !is_at_limit;
            waiting = (inner.has_output() || (is_due && must_wait(mail))).then_some(front);
            is_due && waiting.is_none()
        });
        match received {
            Received::Nothing | Received::Shrink if is_at_limit && waiting.is_none() => {
                Ok(Received::Held)
            }
            Received::Closed if self.is_held_at_close() => Ok(Received::Held),
            received => waiting.map_or(Ok(received), Err),
        }
    }

    /// Ready when another message than `waiting` is next. Until then, `waker` fires when one is.
    pub(crate) fn poll_other_front(&self, waker: &Waker, waiting: Front) -> Poll<()> {
        let wants = if waiting.is_urgent { Wants::Withdrawal } else { Wants::UrgentMail };
        let mut listener = Some(Listener { waker: waker.clone(), wants });
        let identity = |it: Front| (it.route, it.asker.map(oneshot::Sender::id), it.is_urgent);
        self.mailbox.change(|inner, _| {
            let now = front(inner, &self.batch).map(|(_, front)| identity(front));
            if now != Some(identity(waiting)) {
                return Poll::Ready(());
            }
            std::mem::swap(&mut inner.listener, &mut listener);
            Poll::Pending
        })
    }

    #[inline]
    fn recv_mail(&mut self, into: &mut Mail) -> Received {
        if !self.is_interrupted()
            && let Some(mail) = self.batch.pop_front()
        {
            *into = mail;
            self.count_taken();
            return Received::Mail;
        }
        self.recv_locked(into, |_, _| true)
    }

    /// The next message, if it is here already, has no priority, and `fits`.
    pub(crate) fn recv_if(&mut self, fits: impl Fn(&Mail) -> bool) -> Option<Mail> {
        if self.is_interrupted() {
            return None;
        }
        if self.batch.is_empty() {
            let mut mail = Mail::default();
            let is_next = |inner: &Inner, _: &_| {
                inner.priority.is_empty() && inner.queue.first().is_some_and(&fits)
            };
            return (self.recv_locked(&mut mail, is_next) == Received::Mail).then_some(mail);
        }
        let mail = self.batch.pop_front_if(|mail| fits(mail))?;
        self.count_taken();
        Some(mail)
    }

    #[inline]
    fn is_interrupted(&self) -> bool {
        self.mailbox.receiver.attention_at.load(Acquire) == AT_ONCE
    }

    #[inline]
    fn count_taken(&self) {
        let taken = self.mailbox.receiver.taken.load(Relaxed) + 1;
        self.mailbox.receiver.taken.store(taken, Release);
        // The mailbox's third invariant.
        if self.batch.is_empty() {
            fence(SeqCst);
        }
        self.attend(taken);
    }

    #[inline]
    fn attend(&self, taken: u64) {
        if taken >= self.mailbox.receiver.attention_at.load(Acquire) {
            self.mailbox.refresh();
        }
    }

    fn recv_locked(
        &mut self,
        into: &mut Mail,
        wanted: impl FnOnce(&Inner, &VecDeque<Mail>) -> bool,
    ) -> Received {
        let mailbox = &*self.mailbox;
        let mut inner = mailbox.lock();
        if let State::Abandoned(_) = inner.life.state {
            return Received::Closed;
        }
        if inner.life.pause.is_some() {
            return Received::Paused;
        }
        if !wanted(&inner, &self.batch) {
            return Received::Nothing;
        }
        let is_closed = inner.life.closed_by().is_some();
        let next = match (inner.priority.is_empty(), self.batch.is_empty()) {
            (true, true) => inner.queue.pop(),
            (true, false) => self.batch.pop_front(),
            (false, _) => inner.priority.pop(),
        };
        let Some(mail) = next else {
            mailbox.senders.has_mail.store(is_closed || inner.has_output(), Release);
            return if is_closed {
                Received::Closed
            } else {
                free_buffers(&mut inner, &mut self.batch)
            };
        };
        let taken = mailbox.receiver.taken.load(Relaxed);
        if !inner.queue.is_empty() && self.batch.is_empty() {
            // Senders can drop the oldest message, or move a request to another instance of the pool,
            // only while it is within their reach.
            let must_stay = mailbox.config.overflow == Overflow::DropOldest
                || (mailbox.config.instances.is_pool() && inner.last_request > taken + 1);
            if !must_stay {
                inner.queue.swap_oldest(&mut self.batch);
            }
        }
        let has_more = !inner.queue.is_empty()
            || !inner.priority.is_empty()
            || inner.has_output()
            || is_closed;
        mailbox.senders.has_mail.store(has_more, Release);
        if inner.buffers != Buffers::Used {
            inner.buffers = Buffers::Used;
        }
        mailbox.receiver.taken.store(taken + 1, Release);
        inner.note_depth(taken);
        drop(inner);
        *into = mail;
        self.attend(taken + 1);
        Received::Mail
    }

    /// Follows [`Received::Paused`]. Gives the mail that must come before the pause, or else begins that.
    /// The plugin's tasks may be waiting for other mail to be handled, which `takes_any` says. The clock's
    /// thread may have yet to queue the callback of a due timer, so that is waited for as a task is.
    pub(crate) fn recv_before_pause(
        &mut self,
        into: &mut Mail,
        takes_any: bool,
        has_due_timer: bool,
    ) -> Received {
        let mailbox = self.mailbox.clone();
        let mut inner = mailbox.lock();
        let Some(pause) = &inner.life.pause else { return Received::Nothing };
        if pause.finishes_work {
            if inner.has_output() {
                drop(inner);
                return if self.recv_output(into) { Received::Mail } else { Received::Nothing };
            }
            let callbacks = Route::of_watches(&mailbox.config.routes);
            let fits = |mail: &Mail| takes_any || mail.route() == callbacks;
            if let Some(mail) = remove_first(&mut inner, &mut self.batch, fits) {
                drop(inner);
                *into = mail;
                self.count_taken();
                return Received::Mail;
            }
            if mailbox.tasks() > 0 || has_due_timer {
                return Received::Held;
            }
        }
        if let Some(pause) = &mut inner.life.pause {
            pause.has_begun = true;
        }
        Received::Paused
    }

    /// What [`recv`](Self::recv) would find, for an actor that has no plugin to give it to. It takes nothing.
    pub(crate) fn peek(&self) -> Received {
        let inner = self.mailbox.lock();
        if let State::Abandoned(_) = inner.life.state {
            Received::Closed
        } else if inner.life.pause.is_some() {
            Received::Paused
        } else if front(&inner, &self.batch).is_some() {
            Received::Mail
        } else if inner.life.closed_by().is_some() {
            Received::Closed
        } else {
            self.mailbox.senders.has_mail.store(false, Release);
            Received::Nothing
        }
    }

    /// Takes all that is queued. The caller must dead-letter it.
    pub(crate) fn give_up_all(&mut self) -> Vec<Mail> {
        let mut all = self.give_up_batch();
        all.extend(self.mailbox.change(|inner, _| inner.remove_all()));
        all
    }

    /// The first message that `fits`, wherever it stands.
    pub(crate) fn recv_first(&mut self, fits: impl Fn(&Mail) -> bool) -> Option<Mail> {
        let mail = remove_first(&mut self.mailbox.lock(), &mut self.batch, fits)?;
        self.count_taken();
        Some(mail)
    }

    /// Refuses mail until it is revived. The caller must dead-letter what this returns.
    pub(crate) fn quarantine(&mut self, reason: &Fault) -> Vec<Mail> {
        let queued = self.mailbox.quarantine(reason);
        let mut all = self.give_up_batch();
        all.extend(queued);
        all
    }

    /// Takes what was swapped out and not handled. The caller must dead-letter it.
    pub(crate) fn give_up_batch(&mut self) -> Vec<Mail> {
        self.mailbox.change(|inner, _| inner.entered -= self.batch.len() as u64);
        std::mem::take(&mut self.batch).into()
    }

    /// Ready once a quarantine is lifted or never will be, or a pause is asked for.
    pub(crate) fn poll_revival(&self) -> Poll<Revival> {
        let inner = self.mailbox.lock();
        if inner.life.start.is_none() {
            return Poll::Ready(Revival::Now);
        } else if inner.life.closed_by().is_some() {
            return Poll::Ready(Revival::Never);
        } else if inner.life.pause.is_some() {
            return Poll::Ready(Revival::AfterPause);
        }
        self.mailbox.senders.has_mail.store(false, Release);
        Poll::Pending
    }
}

fn front<'a>(inner: &'a Inner, batch: &'a VecDeque<Mail>) -> Option<(&'a Mail, Front)> {
    let output = inner.in_flight.as_ref().and_then(|it| it.outputs.first());
    let urgent = output.or(inner.priority.first());
    let mail = urgent.or(batch.front()).or(inner.queue.first())?;
    Some((mail, Front { route: mail.route(), asker: mail.reply_to, is_urgent: urgent.is_some() }))
}

/// Takes a message out of its turn. The caller must count it as taken.
fn remove_first(
    inner: &mut Inner,
    batch: &mut VecDeque<Mail>,
    fits: impl Fn(&Mail) -> bool,
) -> Option<Mail> {
    let in_batch = || batch.remove(batch.iter().position(&fits)?);
    let mail = inner.priority.remove_first(&fits).or_else(in_batch);
    let mail = mail.or_else(|| inner.queue.remove_first(&fits))?;
    // It may have passed a request.
    inner.last_request += 1;
    Some(mail)
}

/// Frees the buffers of an empty mailbox, if that has been asked for.
fn free_buffers(inner: &mut Inner, batch: &mut VecDeque<Mail>) -> Received {
    if inner.buffers != Buffers::ToBeFreed {
        return Received::Nothing;
    }
    inner.buffers = Buffers::Unused;
    inner.free_memory();
    *batch = VecDeque::new();
    Received::Shrink
}
