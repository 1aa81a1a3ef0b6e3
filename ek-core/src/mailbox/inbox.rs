//! The worker's side of a mailbox.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::task::Poll;

use super::queue::Queue;
use super::{INTERRUPT, LINE, Mailbox, ONE, Overflow};
use crate::envelope::Mail;

/// What the worker is to do next.
pub(crate) enum Next {
    Mail(Mail),
    /// It has been idle for a while, and should give back spare memory.
    Trim,
    /// The door is shut, and what is left is not to be handled.
    Over,
}

pub(crate) struct Inbox {
    pub(crate) mailbox: Arc<Mailbox>,
    /// Swapped out of the mailbox, and still counted in its depth.
    batch: VecDeque<Mail>,
}

impl Inbox {
    pub(crate) fn new(mailbox: Arc<Mailbox>) -> Self {
        Self { mailbox, batch: VecDeque::new() }
    }

    /// Makes this task the one that is woken when a method here has returned `Pending` and there
    /// is news.
    pub(crate) fn attach(&self) -> impl Future<Output = ()> {
        std::future::poll_fn(|cx| {
            self.mailbox.worker.get_or_init(|| cx.waker().clone());
            Poll::Ready(())
        })
    }

    /// From now on a full mailbox makes senders wait.
    pub(crate) fn started(&self) {
        self.mailbox.lock().starter = None;
    }

    /// Whether [`poll`](Self::poll) has something. Cheap enough to spin on.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        !self.batch.is_empty() || self.mailbox.front.ready.load(Acquire)
    }

    #[inline]
    pub(crate) fn poll(&mut self) -> Poll<Next> {
        if !self.batch.is_empty() && !self.is_interrupted() {
            self.make_room();
            if let Some(mail) = self.batch.pop_front() {
                return Poll::Ready(Next::Mail(mail));
            }
        }
        self.refill()
    }

    /// The next message, if it is here already and `fits`.
    pub(crate) fn next_if(&mut self, fits: impl Fn(&Mail) -> bool) -> Option<Mail> {
        if self.is_interrupted() {
            return None;
        }
        let mail = match self.batch.pop_front_if(|mail| fits(mail)) {
            None if self.batch.is_empty() => {
                let mut queue = self.mailbox.lock();
                queue.mail.front().filter(|mail| fits(mail))?;
                Self::swap_out(&self.mailbox, &mut queue, &mut self.batch)?
            }
            mail => mail?,
        };
        self.make_room();
        Some(mail)
    }

    /// Refuses mail until revived. The caller must dead-letter what this returns.
    pub(crate) fn quarantine(&mut self, reason: &str) -> Vec<Mail> {
        let queued = self.mailbox.change(|queue, _| {
            queue.quarantine = Some(reason.into());
            self.mailbox.down.store(true, Release);
            queue.remove_all()
        });
        let mut all = self.leftovers();
        all.extend(queued);
        all
    }

    /// Gives up what was swapped out and not handled. The caller must dead-letter it.
    pub(crate) fn leftovers(&mut self) -> Vec<Mail> {
        self.mailbox.change(|queue, _| queue.removed += self.batch.len() as u64);
        std::mem::take(&mut self.batch).into()
    }

    /// `true` once revived, or `false` once the door is shut.
    pub(crate) fn poll_revival(&self) -> Poll<bool> {
        let mut queue = self.mailbox.lock();
        if queue.quarantine.is_none() || queue.door.is_shut() {
            return Poll::Ready(queue.quarantine.is_none());
        }
        queue.asleep = true;
        Poll::Pending
    }

    /// Whether the plugin is on its way out.
    pub(crate) fn is_leaving(&self) -> bool {
        self.mailbox.lock().door.rank() > 0
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.mailbox.lock().abandoned
    }

    /// Frees the buffers of a mailbox that will take no more.
    pub(crate) fn retire(&self) {
        self.mailbox.down.store(true, Release);
        self.mailbox.lock().shrink();
    }

    #[inline]
    fn is_interrupted(&self) -> bool {
        self.mailbox.progress.taken.load(Acquire) & INTERRUPT != 0
    }

    /// Counts one message as taken, and calls the line if that makes the room it waits for.
    #[inline]
    fn make_room(&self) {
        let progress = &self.mailbox.progress;
        let word = progress.taken.fetch_add(ONE, AcqRel) + ONE;
        if word & LINE != 0 && word / ONE >= progress.call_at.load(Acquire) {
            self.mailbox.change(|_, _| ());
        }
    }

    fn refill(&mut self) -> Poll<Next> {
        let mailbox = &*self.mailbox;
        let mut queue = mailbox.lock();
        if queue.abandoned {
            return Poll::Ready(Next::Over);
        }
        let urgent = queue.pop_urgent();
        if !queue.has_urgent() && self.is_interrupted() {
            mailbox.progress.taken.fetch_and(!INTERRUPT, AcqRel);
        }
        let mail = urgent
            .or_else(|| self.batch.pop_front())
            .or_else(|| Self::swap_out(mailbox, &mut queue, &mut self.batch));
        let more = !queue.mail.is_empty() || queue.has_urgent() || queue.door.is_shut();
        mailbox.front.ready.store(more, Release);
        if let Some(mail) = mail {
            queue.asleep = false;
            queue.has_buffers = true;
            drop(queue);
            mailbox.owner.site.note_activity();
            self.make_room();
            return Poll::Ready(Next::Mail(mail));
        }
        if queue.door.is_shut() {
            return Poll::Ready(Next::Over);
        }
        if std::mem::take(&mut queue.trim) {
            queue.shrink();
            self.batch.shrink_to_fit();
            return Poll::Ready(Next::Trim);
        }
        queue.asleep = true;
        Poll::Pending
    }

    /// Takes the first queued message, and the rest into the empty `batch`.
    #[inline]
    fn swap_out(mailbox: &Mailbox, queue: &mut Queue, batch: &mut VecDeque<Mail>) -> Option<Mail> {
        let first = queue.mail.pop_front()?;
        // Senders can drop the oldest only while it is within their reach.
        if !queue.mail.is_empty() && mailbox.owner.overflow != Overflow::DropOldest {
            std::mem::swap(&mut queue.mail, batch);
        }
        Some(first)
    }
}
