//! The actor's side of a mailbox.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::task::Poll;

use super::inner::{Buffers, Inner};
use super::lifecycle::State;
use super::shared::{AT_ONCE, Mailbox, Overflow};
use crate::message::Mail;

#[derive(PartialEq, Eq)]
pub(crate) enum Received {
    Mail,
    Nothing,
    /// Nothing, and it has been idle for so long that it should give back spare memory.
    Shrink,
    /// There will be no more.
    Closed,
}

pub(crate) struct Receiver {
    pub(crate) mailbox: Arc<Mailbox>,
    /// Swapped out of the queue, and still counted in its depth.
    batch: VecDeque<Mail>,
}

impl Receiver {
    pub(crate) fn new(mailbox: Arc<Mailbox>) -> Self {
        Self { mailbox, batch: VecDeque::new() }
    }

    /// Whether it has mail that was swapped out with the last message.
    #[inline]
    pub(crate) fn has_batch(&self) -> bool {
        !self.batch.is_empty()
    }

    /// Moves the next message, if there is one, into `into`.
    #[inline]
    pub(crate) fn recv(&mut self, into: &mut Mail) -> Received {
        if !self.is_interrupted()
            && let Some(mail) = self.batch.pop_front()
        {
            *into = mail;
            self.count_taken();
            return Received::Mail;
        }
        self.recv_locked(into, |_| true)
    }

    /// The next message, if it is here already, has no priority, and `fits`.
    pub(crate) fn recv_if(&mut self, fits: impl Fn(&Mail) -> bool) -> Option<Mail> {
        if self.is_interrupted() {
            return None;
        }
        if self.batch.is_empty() {
            let mut mail = Mail::default();
            let is_next =
                |inner: &Inner| inner.priority.is_empty() && inner.queue.first().is_some_and(&fits);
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
        let taken = self.mailbox.receiver.taken.fetch_add(1, AcqRel) + 1;
        self.attend(taken);
    }

    #[inline]
    fn attend(&self, taken: u64) {
        if taken >= self.mailbox.receiver.attention_at.load(Acquire) {
            self.mailbox.refresh();
        }
    }

    fn recv_locked(&mut self, into: &mut Mail, wanted: impl FnOnce(&Inner) -> bool) -> Received {
        let mailbox = &*self.mailbox;
        let mut inner = mailbox.lock();
        if let State::Abandoned(_) = inner.life.state {
            return Received::Closed;
        }
        if !wanted(&inner) {
            return Received::Nothing;
        }
        let is_closed = inner.life.closed_by().is_some();
        let next = match (inner.priority.is_empty(), self.batch.is_empty()) {
            (true, true) => inner.queue.pop(),
            (true, false) => self.batch.pop_front(),
            (false, _) => inner.priority.pop(),
        };
        let Some(mail) = next else {
            mailbox.senders.has_mail.store(is_closed, Release);
            return if is_closed {
                Received::Closed
            } else {
                free_buffers(&mut inner, &mut self.batch)
            };
        };
        // Senders can drop the oldest message only while it is within their reach.
        if !inner.queue.is_empty()
            && self.batch.is_empty()
            && mailbox.config.overflow != Overflow::DropOldest
        {
            inner.queue.swap_oldest(&mut self.batch);
        }
        let has_more = !inner.queue.is_empty() || !inner.priority.is_empty() || is_closed;
        mailbox.senders.has_mail.store(has_more, Release);
        if inner.buffers != Buffers::Used {
            inner.buffers = Buffers::Used;
        }
        // Others change this only under the lock, so here it needs no read-modify-write.
        let taken = mailbox.receiver.taken.load(Relaxed);
        mailbox.receiver.taken.store(taken + 1, Release);
        inner.note_depth(taken);
        drop(inner);
        *into = mail;
        self.attend(taken + 1);
        Received::Mail
    }

    /// Refuses mail until it is revived. The caller must dead-letter what this returns.
    pub(crate) fn quarantine(&mut self, reason: &str) -> Vec<Mail> {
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

    /// Ready with `true` once a quarantine is lifted, or with `false` once it never will be.
    pub(crate) fn poll_revival(&self) -> Poll<bool> {
        let inner = self.mailbox.lock();
        if inner.life.start.is_none() || inner.life.closed_by().is_some() {
            return Poll::Ready(inner.life.start.is_none());
        }
        self.mailbox.senders.has_mail.store(false, Release);
        Poll::Pending
    }
}

/// Frees the buffers of an empty mailbox, if that has been asked for.
fn free_buffers(inner: &mut Inner, batch: &mut VecDeque<Mail>) -> Received {
    if inner.buffers != Buffers::ToBeFreed {
        return Received::Nothing;
    }
    inner.buffers = Buffers::Unused;
    inner.queue = Default::default();
    inner.priority = Default::default();
    inner.waiters.shrink();
    *batch = VecDeque::new();
    Received::Shrink
}
