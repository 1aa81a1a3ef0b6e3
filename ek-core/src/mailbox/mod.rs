//! One instance's bounded, ordered queue, and the waits around it. Nothing here knows what a
//! plugin is, or how a sender found the mailbox.
//!
//! Senders push under a lock; the worker swaps the whole buffer out and reads it without one.
//! Invariants:
//!
//! 1. Mail leaves in the order it was accepted, priority mail apart. Named mail takes its place
//!    when it is sent, and holds back itself and all behind it until its ticket comes off the bus.
//! 2. `accepted - removed - taken` is the depth. Only the worker moves `taken`, so a sender's
//!    stale copy of it understates the room and never overstates it.
//! 3. `taken` shares a word with the flags that ask for the worker's attention, and both sides
//!    change it by read-modify-write. So a sender that joins the line either sees the room that
//!    the worker made, or is seen by the worker when it makes more.
//! 4. No waker is called and no mail is dropped under the lock.

mod counts;
mod fifo;
mod inbox;
mod line;
mod post;
mod queue;
mod ring;
mod site;
mod tally;
pub(crate) mod waits;

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use smallvec::SmallVec;

pub use counts::Counts;
pub(crate) use counts::{Activity, Hook, Outcome};
pub(crate) use inbox::{Inbox, Next};
pub(crate) use line::Turn;
pub use post::Overflow;
pub(crate) use post::{Pass, Refusal, Terms};
pub(crate) use queue::Door;
pub(crate) use site::{Limits, Phase, Site};

use crate::base::cache;
use crate::base::executor::Home;
use crate::base::fresh_id;
use crate::base::sync::{Aligned, AtomicBool, AtomicU64, Guard, Lock};
use crate::envelope::Mail;
use crate::error::Cause;
use counts::Progress;
use queue::Queue;
use tally::{Column, Streak, Tally};

/// Senders are waiting for room.
const LINE: u64 = 1;
/// Priority mail is waiting, or the rest is not to be handled.
const INTERRUPT: u64 = 2;
/// One message in `Progress::taken`, above the flags.
const ONE: u64 = 4;

/// What a mailbox is told about its owner.
pub(crate) struct Owner {
    /// The id of the plugin, which the instances of a pool share.
    pub(crate) plugin: u64,
    pub(crate) name: Arc<str>,
    pub(crate) capacity: u64,
    pub(crate) routes: u32,
    pub(crate) overflow: Overflow,
    pub(crate) site: Arc<Site>,
}

#[repr(C)] // What each message touches is three lines in a row.
pub(crate) struct Mailbox {
    progress: Aligned<Progress>,
    front: Front,
    pub(crate) id: u64,
    pub(crate) owner: Arc<Owner>,
    worker: OnceLock<Waker>,
    /// The worker has stopped for good or is quarantined, so pools pass it over.
    down: AtomicBool,
    /// A sender might not find room at once. A hint for broadcasts, which look before they leap.
    crowded: AtomicBool,
    /// The id of the last waiter called from the line.
    last_called: AtomicU64,
    tally: Tally,
}

/// What senders write.
#[repr(C)]
struct Front {
    /// There is something for the worker, which spins on this before it sleeps.
    ready: AtomicBool,
    accepting: Streak,
    queue: Lock<Queue>,
}

/// Who is to be woken once the lock is released.
#[derive(Default)]
struct Wakes {
    worker: bool,
    senders: SmallVec<[Waker; 4]>,
}

impl Mailbox {
    pub(crate) fn new(owner: Arc<Owner>) -> Arc<Self> {
        Arc::new(Self {
            id: fresh_id(),
            owner,
            worker: OnceLock::new(),
            down: AtomicBool::new(false),
            crowded: AtomicBool::new(true),
            last_called: AtomicU64::new(0),
            tally: Tally::default(),
            front: Front {
                ready: AtomicBool::new(false),
                accepting: Streak::default(),
                queue: Lock::new(Queue::new()),
            },
            progress: Aligned(Progress::new()),
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.owner.name
    }

    #[inline]
    pub(crate) fn is_down(&self) -> bool {
        self.down.load(Acquire)
    }

    /// Lets named mail through, up to this ticket.
    pub(crate) fn arrive(&self, ticket: u64) {
        self.change(|queue, wakes| {
            if queue.release(ticket) {
                wakes.worker |= self.stir_worker(queue);
            }
        });
    }

    /// Admits fewer senders; a door never opens again. Waiting senders are called, to be refused
    /// or let in. Behind a shut door the worker finishes what is queued.
    pub(crate) fn narrow(&self, door: Door) {
        self.change(|queue, wakes| {
            if door.rank() <= queue.door.rank() {
                return;
            }
            (queue.shut, queue.door) = (door.is_shut(), door);
            self.call_everyone(queue, wakes);
            if queue.door.is_shut() {
                queue.release(u64::MAX);
                wakes.worker |= self.stir_worker(queue);
            }
        });
    }

    /// Shuts the door and gives up on what is queued, which the caller must dead-letter. A worker
    /// that is still there gives up on what it has already swapped out.
    pub(crate) fn abandon(&self, cause: Cause) -> Vec<Mail> {
        self.narrow(Door::Shut(cause.into()));
        self.change(|queue, _| {
            queue.abandoned = true;
            self.down.store(true, Release);
            self.progress.taken.fetch_or(INTERRUPT, AcqRel);
            queue.remove_all()
        })
    }

    /// Lets a quarantined mailbox take mail again. Returns whether it was quarantined.
    pub(crate) fn revive(&self) -> bool {
        self.change(|queue, wakes| {
            let revived = !queue.door.is_shut() && queue.rare().quarantine.take().is_some();
            if revived {
                self.down.store(false, Release);
                wakes.worker |= self.stir_worker(queue);
            }
            revived
        })
    }

    /// Asks an idle worker to give back the memory that a burst left in its buffers.
    pub(crate) fn trim(&self) {
        self.change(|queue, wakes| {
            if queue.asleep && std::mem::take(&mut queue.has_buffers) {
                queue.trim = true;
                wakes.worker |= self.stir_worker(queue);
            }
        });
    }

    /// Who must start this instance before it can answer, if it has yet to start.
    fn starter(&self) -> Option<u64> {
        let queue = self.lock();
        (!queue.has_started).then_some(queue.starter)
    }

    /// Names the one who will start this instance, as a node in the graph of waits.
    pub(crate) fn await_start(&self, starter: u64) {
        let mut queue = self.lock();
        (queue.has_started, queue.starter) = (false, starter);
    }

    /// Whoever locks it this way sees the queue with no run open.
    #[inline(always)]
    fn lock(&self) -> Guard<'_, Queue> {
        let mut queue = self.lock_as_it_is();
        if queue.has_run {
            queue.seal_run(self);
        }
        queue
    }

    #[inline(always)]
    fn lock_as_it_is(&self) -> Guard<'_, Queue> {
        // The first message comes from the other core while the lock does, and not after it.
        cache::claim(cache::address(&self.front) + cache::LINE);
        self.front.queue.lock()
    }

    /// Changes the queue, brings the line and the fast path up to date, then wakes whoever is due.
    fn change<T>(&self, change: impl FnOnce(&mut Queue, &mut Wakes) -> T) -> T {
        let mut wakes = Wakes::default();
        let mut queue = self.lock();
        let result = change(&mut queue, &mut wakes);
        self.review(&mut queue, &mut wakes);
        let home = queue.home;
        drop(queue);
        if wakes.worker {
            self.wake_worker(home);
        }
        wakes.senders.into_iter().for_each(Waker::wake);
        result
    }

    /// Tells the worker that there is news. Returns whether it must be woken to hear it.
    #[inline]
    fn stir_worker(&self, queue: &mut Queue) -> bool {
        self.front.ready.store(true, Release);
        std::mem::take(&mut queue.asleep)
    }

    #[inline(always)]
    fn wake_worker(&self, home: Home) {
        if !home.wake_if_here()
            && let Some(waker) = self.worker.get()
        {
            waker.wake_by_ref();
        }
    }
}
