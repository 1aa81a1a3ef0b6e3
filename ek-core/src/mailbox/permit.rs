//! A sender's place among the waiters of a full mailbox.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::task::{Poll, Waker};
use std::time::Instant;

use super::shared::Mailbox;
use super::waiters::WaiterId;
use crate::message::Mail;

/// A place among the waiters and, once its turn has come, the right to send one message. Dropping
/// it gives up either.
pub(crate) struct Permit {
    pub(crate) mailbox: Arc<Mailbox>,
    pub(super) id: WaiterId,
    mail: MailIs,
    joined: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MailIs {
    WithSender,
    WithWaiters,
    Accepted,
}

impl Permit {
    /// Joins the waiters. Any `mail` is let in as soon as its turn comes.
    pub(crate) fn request(mailbox: Arc<Mailbox>, mail: Option<Mail>) -> Self {
        let place = if mail.is_some() { MailIs::WithWaiters } else { MailIs::WithSender };
        let joined = mailbox.config.engine.own_clock().now();
        let id = mailbox.change(|inner, wakeups| {
            let id = inner.waiters.add(mail, joined);
            // The mailbox may have closed since this sender found it full.
            if inner.life.is_down() || inner.life.closed_by().is_some() {
                mailbox.release_waiters(inner, wakeups);
            }
            id
        });
        Self { mailbox, id, mail: place, joined }
    }

    /// Whether its turn has come in the ordinary way. It is cheap enough to spin on.
    pub(crate) fn has_turn(&self) -> bool {
        self.mailbox.last_turn.load(Acquire) >= self.id
    }

    /// Ready once its turn has come. Until then, `waker` fires when it does. An `impatient` waiter
    /// has the first free place, and others wait until half are free.
    pub(crate) fn poll(&self, waker: &Waker, impatient: bool) -> Poll<()> {
        let mut waker = Some(waker.clone());
        self.mailbox.change(|inner, _| {
            let Some(waiter) = inner.waiters.waiting.get_mut(&self.id) else {
                return Poll::Ready(());
            };
            std::mem::swap(&mut waiter.waker, &mut waker);
            inner.waiters.impatient |= impatient;
            Poll::Pending
        })
    }

    /// Has another waker fire when its turn comes, or at once if that has.
    pub(super) fn also_wake(&self, waker: Waker) {
        self.mailbox.change(|inner, wakeups| match inner.waiters.waiting.get_mut(&self.id) {
            Some(waiter) => wakeups.wakers.extend(waiter.also_wakes.replace(waker)),
            None => wakeups.wakers.push(waker),
        });
    }

    /// Returns whether the mail that it left has been accepted. If not, that is put back in `mail`.
    pub(crate) fn is_accepted_or_take_back(&mut self, mail: &mut Mail) -> bool {
        if self.mail == MailIs::WithWaiters {
            let waiters = &mut self.mailbox.lock().waiters;
            let left = match waiters.waiting.get_mut(&self.id) {
                Some(waiter) => waiter.mail.take(),
                None => waiters.returned.remove(&self.id),
            };
            self.mail = if left.is_some() { MailIs::WithSender } else { MailIs::Accepted };
            if let Some(left) = left {
                *mail = left;
            }
        }
        self.mail == MailIs::Accepted
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut mail = Mail::default();
        let is_accepted = self.is_accepted_or_take_back(&mut mail);
        let waited = self.mailbox.config.engine.own_clock().now() - self.joined;
        let _waiter = self.mailbox.change(|inner, _| {
            inner.waited += waited;
            let waiter = inner.waiters.waiting.remove(&self.id);
            if waiter.is_none() && !is_accepted {
                inner.waiters.reservations.remove(&self.id);
            }
            waiter
        });
    }
}

impl Mailbox {
    pub(super) fn is_waiting(&self, id: WaiterId) -> bool {
        self.lock().waiters.waiting.contains_key(&id)
    }

    /// Gives one waiter its turn early and without room, to break a cycle of waits.
    pub(super) fn release_waiter(&self, id: WaiterId) {
        self.change(|inner, wakeups| {
            if let Some(waiter) = inner.waiters.waiting.remove(&id) {
                wakeups.wakers.extend(inner.waiters.reserve(id, waiter));
            }
        });
    }
}
