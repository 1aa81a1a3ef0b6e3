//! What a mailbox notes while its engine is being measured: who sends to it, and the times of a few messages.
//! This is plain data, behind the mailbox's lock.
#![cfg_attr(not(feature = "inspect"), allow(dead_code, reason = "nothing reads a meter"))]

use std::collections::HashMap;
use std::num::NonZeroU8;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;

use super::queue::Queue;
use crate::message::{Mail, oneshot};
use crate::runtime::Current;
use crate::sync::{InstanceId, PluginId};

/// Timed messages are at least the queue's length over this apart. So even in a mailbox of a million, fewer
/// are waiting than there are stamps.
const TIMED_PER_DEPTH: u64 = 16;

/// A sender, which is `None` for the application, and the route that it sent to.
pub(crate) type Source = (Option<PluginId>, u32);

#[derive(Default)]
#[repr(C)] // What each message needs comes first.
pub(super) struct Meter {
    /// The latest source, and how many messages in a row have come from it.
    latest: (Source, u64),
    /// How many messages it has seen.
    seen: u64,
    /// When it has seen this many, it times one.
    next_timed: u64,
    /// The latest request. Its asker may not have slept yet, and so may not be in the graph of waits.
    pub(super) request: Option<Request>,
    /// The least that `next_timed` may be, for the stamps to last.
    earliest_timed: u64,
    /// How many messages pass between two that are timed, for the clock to be read seldom.
    gap: u64,
    sent: HashMap<Source, u64, RandomState>,
    /// When each timed message entered, by its stamp less one.
    entered_at: Vec<Instant>,
    last_stamp: u8,
    times: Times,
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    /// `None` for the application.
    pub(super) asker: Option<InstanceId>,
    /// `None` if it runs in place.
    pub(super) reply_to: Option<oneshot::Sender>,
}

/// The sums over the messages that were timed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Times {
    pub(crate) messages: u64,
    pub(crate) in_mailbox: Duration,
    pub(crate) in_handler: Duration,
}

/// A timed message whose handler is running.
#[derive(Clone, Copy)]
pub(crate) struct Timed {
    stamp: NonZeroU8,
    begun: Instant,
}

impl Timed {
    /// `None` unless the message is being timed.
    #[inline]
    pub(crate) fn begin(mail: &Mail) -> Option<Self> {
        let stamp = mail.stamp.filter(|_| cfg!(feature = "inspect"))?;
        Some(Self { stamp, begun: Instant::now() })
    }
}

impl Meter {
    /// Notes a message from this thread, which is about to join `queue`, or else to run in place.
    #[inline(never)]
    pub(super) fn enter(&mut self, mail: &mut Mail, queue: Option<&Queue>) {
        let sender = Current::get();
        let source = (sender.plugin, mail.route());
        if source != self.latest.0 {
            self.change_source(source);
        }
        self.latest.1 += 1;
        if queue.is_none() || mail.reply_to.is_some() {
            self.request = Some(Request { asker: sender.instance, reply_to: mail.reply_to });
        }
        self.seen += 1;
        if self.seen >= self.next_timed {
            self.stamp(mail, queue.map_or(0, Queue::len) as u64);
        }
    }

    fn change_source(&mut self, to: Source) {
        if let (source, count @ 1..) = std::mem::replace(&mut self.latest, (to, 0)) {
            *self.sent.entry(source).or_default() += count;
        }
    }

    #[cold]
    fn stamp(&mut self, mail: &mut Mail, depth: u64) {
        self.earliest_timed = self.seen + 1 + depth / TIMED_PER_DEPTH;
        self.next_timed = self.due_after_gap();
        // A burst soon has few of its messages timed.
        self.gap = self.gap.saturating_mul(2) | 1;
        let at = self.last_stamp % u8::MAX;
        self.last_stamp = at + 1;
        mail.stamp = NonZeroU8::new(self.last_stamp);
        match self.entered_at.get_mut(usize::from(at)) {
            Some(earlier) => *earlier = Instant::now(),
            None => self.entered_at.push(Instant::now()),
        }
    }

    fn due_after_gap(&self) -> u64 {
        (self.seen + 1).saturating_add(self.gap).max(self.earliest_timed)
    }

    /// The handler of a timed message has returned.
    pub(super) fn end(&mut self, timed: Timed, ended: Instant) {
        let entered = self.entered_at.get(usize::from(timed.stamp.get() - 1));
        if let Some(waited) = entered.and_then(|&at| timed.begun.checked_duration_since(at)) {
            self.times.messages += 1;
            self.times.in_mailbox += waited;
            self.times.in_handler += ended - timed.begun;
        }
    }

    /// Takes out what it has noted. About two of as many messages again will be timed.
    pub(super) fn read(&mut self, sent: &mut Vec<(Source, u64)>) -> Times {
        self.change_source(self.latest.0);
        self.gap = self.sent.values().sum::<u64>() / 2;
        self.next_timed = self.next_timed.min(self.due_after_gap());
        sent.extend(self.sent.drain());
        std::mem::take(&mut self.times)
    }
}
