//! The line of senders waiting for room. They are called in the order they came.
//!
//! Waking a sender for every free place would cost a context switch a message. So the line is
//! called when the mailbox is half empty, or at the first free place once a waiter is impatient.
//!
//! A waiter may leave its message in the line. That is let in the moment its turn comes, so others
//! cannot pass it while its sender wakes. A broadcast cannot, since it enters many mailboxes or
//! none; nor an awaited notice, since dropping its future must mean that it was not sent. For those
//! a place is kept, and they send for themselves.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::queue::{Queue, Waiter};
use super::{LINE, Mailbox, ONE, Wakes};
use crate::envelope::Mail;

/// A place in the line; once called, the right to send one message. Dropping it gives up either.
pub(crate) struct Turn {
    pub(crate) mailbox: Arc<Mailbox>,
    pub(super) id: u64,
    left_mail: bool,
    over: bool,
    joined: Instant,
}

impl Turn {
    pub(crate) fn join(mailbox: Arc<Mailbox>, mail: Option<Mail>) -> Self {
        let left_mail = mail.is_some();
        let id = mailbox.change(|queue, _| {
            let line = &mut queue.line;
            line.last_id += 1;
            line.waiting.push_back(Waiter { id: line.last_id, mail, waker: None, since: None });
            line.last_id
        });
        Self { mailbox, id, left_mail, over: false, joined: Instant::now() }
    }

    /// Takes back the message left in the line, unless it has been let in. Returns whether it has.
    pub(crate) fn collect(&mut self, mail: &mut Mail) -> bool {
        if std::mem::take(&mut self.left_mail) {
            let returned;
            (returned, self.over) = self.mailbox.change(|queue, _| queue.leave_line(self.id));
            returned.into_iter().for_each(|returned| *mail = returned);
        }
        self.over
    }

    /// Whether this turn has come in the ordinary way. Cheap enough to spin on.
    #[inline]
    pub(crate) fn has_come(&self) -> bool {
        self.mailbox.last_called.load(Acquire) >= self.id
    }

    /// Whether this turn has come. If not, `waker` fires when it does.
    pub(crate) fn poll(&self, waker: Waker, impatient: bool, since: Instant) -> bool {
        let mut waker = Some(waker);
        self.mailbox.change(|queue, _| {
            let Some(at) = queue.place_of(self.id) else { return true };
            let waiter = &mut queue.line.waiting[at];
            if waiter.waker.is_none() {
                waiter.since = Some(since);
            }
            std::mem::swap(&mut waiter.waker, &mut waker);
            queue.line.impatient |= impatient;
            false
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.mailbox.add_wait(self.joined.elapsed());
        let mut mail = Mail::default();
        self.collect(&mut mail);
        if !self.over {
            self.mailbox.change(|queue, _| match queue.place_of(self.id) {
                Some(at) => queue.line.waiting.remove(at),
                None => {
                    queue.line.called = queue.line.called.saturating_sub(1);
                    None
                }
            });
        }
    }
}

impl Queue {
    fn place_of(&self, id: u64) -> Option<usize> {
        self.line.waiting.binary_search_by_key(&id, |waiter| waiter.id).ok()
    }

    /// The message that a waiter left, if it was not let in; and whether that ends its turn.
    fn leave_line(&mut self, id: u64) -> (Option<Mail>, bool) {
        if let Some(at) = self.place_of(id) {
            return (self.line.waiting[at].mail.take(), false);
        }
        let returned = self.take_returned(id);
        let let_in = returned.is_none();
        (returned, let_in)
    }

    /// Calls a waiter to send for itself.
    fn call(&mut self, waiter: Waiter, wakes: &mut Wakes) {
        self.line.called += 1;
        if let Some(mail) = waiter.mail {
            self.rare().returned.push((waiter.id, mail));
        }
        wakes.senders.extend(waiter.waker);
    }
}

impl Mailbox {
    /// Calls waiters if there is room, then says how far senders may go without looking again.
    pub(super) fn review(&self, queue: &mut Queue, wakes: &mut Wakes) {
        // This also catches a sender that found the mailbox full just before, and joined after.
        if queue.shut || queue.quarantine().is_some() {
            self.call_everyone(queue, wakes);
        }
        let capacity = self.owner.capacity;
        let mut word = self.progress.taken.load(Acquire);
        queue.note_depth(word / ONE);
        if !queue.line.waiting.is_empty() {
            // Mail held for the bus is not being taken, so half empty may be long in coming.
            let eager = queue.line.impatient || queue.has_held();
            let call_at_depth = if eager { capacity - 1 } else { capacity / 2 };
            let call_at = |queue: &Queue| queue.claimed().saturating_sub(call_at_depth);
            // Invariant 3: the mark is in place before the flag that makes the worker read it.
            self.progress.call_at.store(call_at(queue), Release);
            word = self.progress.taken.fetch_or(LINE, AcqRel) | LINE;
            if word / ONE >= call_at(queue) {
                while queue.claimed() - word / ONE < capacity && self.call_first(queue, wakes) {}
            }
        }
        let nobody_waits = queue.line.waiting.is_empty();
        if nobody_waits && word & LINE != 0 {
            queue.line.impatient = false;
            self.progress.taken.fetch_and(!LINE, AcqRel);
        }
        let room = (capacity + word / ONE).saturating_sub(queue.claimed());
        let open = queue.is_ordinary() && nobody_waits && !queue.has_held();
        queue.open_until = if open { queue.accepted + room } else { 0 };
        let crowded = !open || room == 0;
        if self.crowded.load(Acquire) != crowded {
            self.crowded.store(crowded, Release);
        }
    }

    #[cold]
    pub(super) fn call_line(&self) {
        self.change(|_, _| ());
    }

    /// Gives a free place to the first waiter. Returns whether there was one.
    fn call_first(&self, queue: &mut Queue, wakes: &mut Wakes) -> bool {
        let Some(mut waiter) = queue.line.waiting.pop_front() else { return false };
        self.last_called.store(waiter.id, Release);
        // Who may come through a narrowed door depends on the thread that sends.
        match waiter.mail.take_if(|_| queue.is_ordinary()) {
            Some(mail) => {
                queue.accept(self, mail.route, 1);
                self.enter(queue, wakes, mail, 0, false);
                wakes.senders.extend(waiter.waker);
            }
            None => queue.call(waiter, wakes),
        }
        true
    }

    /// For a mailbox that has just stopped being ordinary: each waiter is refused, or overdraws.
    pub(super) fn call_everyone(&self, queue: &mut Queue, wakes: &mut Wakes) {
        while self.call_first(queue, wakes) {}
    }

    pub(super) fn is_waiting(&self, turn: u64) -> bool {
        self.lock().place_of(turn).is_some()
    }

    /// Calls one waiter out of turn and without room, to break a cycle of waits.
    pub(super) fn call_now(&self, turn: u64) {
        self.change(|queue, wakes| {
            if let Some(waiter) = queue.place_of(turn).and_then(|at| queue.line.waiting.remove(at))
            {
                queue.call(waiter, wakes);
            }
        });
    }

    /// Stops keeping places for waiters who were called and have not come, as when a future is set
    /// aside. Should they come after all, they overdraw. Returns whether there were any.
    pub(crate) fn release_kept_places(&self) -> bool {
        self.change(|queue, _| std::mem::take(&mut queue.line.called) > 0)
    }

    /// How many senders have newly been waiting for longer than `limit`.
    pub(crate) fn long_waits(&self, limit: Duration) -> usize {
        let mut queue = self.lock();
        let waiters = queue.line.waiting.iter_mut();
        waiters.filter_map(|waiter| waiter.since.take_if(|since| since.elapsed() >= limit)).count()
    }
}
