//! The worker's side of a mailbox.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::task::Poll;

use super::queue::Queue;
use super::ring::Ring;
use super::{INTERRUPT, LINE, Mailbox, ONE, Overflow};
use crate::base::executor::Home;
use crate::envelope::Mail;

/// What the worker is to do next.
#[derive(PartialEq, Eq)]
pub(crate) enum Next {
    Mail,
    /// Sleep until woken.
    Nothing,
    /// It has been idle for a while, and should give back spare memory.
    Trim,
    /// The door is shut, and what is left is not to be handled.
    Over,
}

pub(crate) struct Inbox {
    pub(crate) mailbox: Arc<Mailbox>,
    /// Swapped out of the mailbox, and still counted in its depth.
    batch: Ring,
    /// Being woken for nothing is cheaper for this worker than taking the lock to fall asleep. So
    /// it asks to be woken each time it takes the last message.
    wakes_cheaply: bool,
    /// It has asked to be woken by the next news, and `batch` is empty.
    armed: bool,
}

impl Inbox {
    pub(crate) fn new(mailbox: Arc<Mailbox>, wakes_cheaply: bool) -> Self {
        Self { mailbox, batch: Ring::default(), wakes_cheaply, armed: false }
    }

    /// Makes this task the one that is woken when there is news.
    pub(crate) fn attach(&self) -> impl Future<Output = ()> {
        std::future::poll_fn(|cx| {
            self.mailbox.worker.get_or_init(|| cx.waker().clone());
            self.mailbox.lock().home = Home::current();
            Poll::Ready(())
        })
    }

    /// From now on a full mailbox makes senders wait.
    pub(crate) fn started(&mut self) {
        self.mailbox.lock().has_started = true;
        self.armed = false;
    }

    /// How many messages it has in hand.
    #[inline]
    pub(crate) fn in_hand(&self) -> usize {
        self.batch.len()
    }

    /// Whether the mailbox has news. Cheap enough to spin on.
    #[inline]
    pub(crate) fn has_news(&self) -> bool {
        self.mailbox.front.ready.load(Acquire)
    }

    /// Whether it has nothing in hand, and will be woken by the next news.
    #[inline(always)]
    pub(crate) fn is_armed(&self) -> bool {
        self.armed
    }

    /// Moves the mailbox's one message into the empty `into`, if there is no more to it than that.
    /// It must be armed, and stays so.
    #[inline(always)]
    pub(crate) fn take_only(&mut self, into: &mut Mail) -> bool {
        let mailbox = &*self.mailbox;
        let mut queue = mailbox.lock_as_it_is();
        let word = mailbox.progress.taken.load(Acquire);
        if word & (LINE | INTERRUPT) != 0 || queue.mail.len() != 1 || queue.has_run | queue.shut {
            return false;
        }
        // Others change this word only under the lock, so here it needs no read-modify-write.
        mailbox.progress.taken.store(word + ONE, Release);
        queue.mail.pop_into(into);
        mailbox.front.ready.store(false, Release);
        (queue.asleep, queue.has_buffers) = (true, true);
        true
    }

    /// Moves the next message, if there is one, into `into`. That is empty, or holds the rest of a
    /// run, whose next event is then the next message.
    #[inline(always)]
    pub(crate) fn next(&mut self, into: &mut Mail) -> Next {
        if into.payload.is_some() {
            if self.take_from_run() {
                return Next::Mail;
            }
            self.put_back(into.take());
        } else if !self.batch.is_empty() && !self.is_interrupted() {
            self.make_room();
            self.batch.pop_into(into);
            return Next::Mail;
        }
        self.refill(into)
    }

    /// Takes the next event of the run in hand, unless the worker must look at the mailbox first.
    #[inline(always)]
    pub(crate) fn take_from_run(&self) -> bool {
        let free = !self.is_interrupted();
        if free {
            self.make_room();
        }
        free
    }

    /// Returns the rest of a run, none of which has been taken.
    #[cold]
    pub(crate) fn put_back(&mut self, rest: Mail) {
        self.armed = false;
        self.batch.push_front(rest);
    }

    /// The next message, if it is here already and `fits`.
    pub(crate) fn next_if(&mut self, fits: impl Fn(&Mail) -> bool) -> Option<Mail> {
        if self.is_interrupted() {
            return None;
        }
        let mail = match self.batch.pop_front_if(|mail| fits(mail)) {
            None if self.batch.is_empty() => {
                self.armed = false;
                let mut queue = self.mailbox.lock();
                let first = queue.mail.pop_if(fits)?;
                Self::swap_out(&self.mailbox, &mut queue, &mut self.batch);
                first
            }
            mail => mail?,
        };
        self.make_room();
        Some(mail)
    }

    /// Refuses mail until revived. The caller must dead-letter what this returns.
    pub(crate) fn quarantine(&mut self, reason: &str) -> Vec<Mail> {
        let queued = self.mailbox.change(|queue, _| {
            queue.rare().quarantine = Some(reason.into());
            self.mailbox.down.store(true, Release);
            queue.remove_all()
        });
        let mut all = self.leftovers();
        all.extend(queued);
        all
    }

    /// Gives up what was swapped out and not handled. The caller must dead-letter it.
    pub(crate) fn leftovers(&mut self) -> Vec<Mail> {
        self.mailbox
            .change(|queue, _| queue.removed += self.batch.iter().map(Mail::count).sum::<u64>());
        self.batch.drain().collect()
    }

    /// `true` once revived, or `false` once the door is shut.
    pub(crate) fn poll_revival(&self) -> Poll<bool> {
        let mut queue = self.mailbox.lock();
        if queue.quarantine().is_none() || queue.door.is_shut() {
            return Poll::Ready(queue.quarantine().is_none());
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

    #[inline(always)]
    fn is_interrupted(&self) -> bool {
        self.mailbox.progress.taken.load(Acquire) & INTERRUPT != 0
    }

    /// Counts one message as taken, and calls the line if that makes the room it waits for.
    #[inline(always)]
    fn make_room(&self) {
        let progress = &self.mailbox.progress;
        let word = progress.taken.fetch_add(ONE, AcqRel) + ONE;
        if word & LINE != 0 && word / ONE >= progress.call_at.load(Acquire) {
            self.mailbox.call_line();
        }
    }

    #[inline(never)]
    fn refill(&mut self, into: &mut Mail) -> Next {
        let mailbox = &*self.mailbox;
        let mut queue = mailbox.lock_as_it_is();
        let word = mailbox.progress.taken.load(Acquire);
        if word & (LINE | INTERRUPT) != 0 || queue.mail.is_empty() || !self.batch.is_empty() {
            drop(queue);
            return self.refill_carefully(into);
        }
        // As in `take_only`.
        mailbox.progress.taken.store(word + ONE, Release);
        // With other mail to get on with, it leaves an open run to grow.
        if queue.has_run && queue.mail.len() == 1 {
            queue.seal_run(mailbox);
        }
        queue.note_depth(word / ONE);
        queue.mail.pop_into(into);
        Self::swap_out(mailbox, &mut queue, &mut self.batch);
        if queue.has_run
            && let Some(mut run) = self.batch.pop_back()
        {
            queue.mail.push(&mut run);
        }
        let more = !queue.mail.is_empty() || queue.shut;
        mailbox.front.ready.store(more, Release);
        self.armed = self.wakes_cheaply && !more && self.batch.is_empty();
        (queue.asleep, queue.has_buffers) = (self.armed, true);
        Next::Mail
    }

    #[inline(never)]
    fn refill_carefully(&mut self, into: &mut Mail) -> Next {
        let mailbox = &*self.mailbox;
        let mut queue = mailbox.lock();
        queue.note_depth(mailbox.progress.taken.load(Acquire) / ONE);
        self.armed = false;
        if queue.abandoned {
            return Next::Over;
        }
        let mail = queue.pop_urgent().or_else(|| self.batch.pop_front_if(|_| true)).or_else(|| {
            let first = queue.mail.pop_if(|_| true);
            Self::swap_out(mailbox, &mut queue, &mut self.batch);
            first
        });
        if !queue.has_urgent() && self.is_interrupted() {
            mailbox.progress.taken.fetch_and(!INTERRUPT, AcqRel);
        }
        mailbox
            .front
            .ready
            .store(!queue.mail.is_empty() || queue.has_urgent() || queue.shut, Release);
        if let Some(mail) = mail {
            (queue.asleep, queue.has_buffers) = (false, true);
            drop(queue);
            self.make_room();
            *into = mail;
            return Next::Mail;
        }
        if queue.shut {
            return Next::Over;
        }
        if std::mem::take(&mut queue.trim) {
            queue.shrink();
            self.batch.shrink();
            return Next::Trim;
        }
        queue.asleep = true;
        Next::Nothing
    }

    /// Takes what is queued into the empty `batch`.
    fn swap_out(mailbox: &Mailbox, queue: &mut Queue, batch: &mut Ring) {
        // Senders can drop the oldest only while it is within their reach.
        if !queue.mail.is_empty() && mailbox.owner.overflow != Overflow::DropOldest {
            queue.mail.swap_out(batch);
        }
    }
}
