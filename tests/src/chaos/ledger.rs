//! The test's own books, kept beside the engine's.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};

use ek_core::{Counts, MainEngine};

use super::OUTSIDE_SENDERS;
use super::plan::{LARGEST_POOL, NODES, Plan};

/// Each outside sender and each instance numbers what it sends.
pub(super) const STREAMS: usize = UNORDERED + 1;
/// What concurrent handlers send, which has no order.
pub(super) const UNORDERED: usize = OUTSIDE_SENDERS + NODES * LARGEST_POOL;

pub(super) struct Letter {
    pub(super) stream: usize,
    pub(super) number: u64,
    /// Decides what its receiver does.
    pub(super) seed: u64,
    /// How many more sends it may set off, one after another.
    pub(super) hops: u8,
    ledger: Arc<Ledger>,
}

impl Drop for Letter {
    fn drop(&mut self) {
        self.ledger.letters_alive.fetch_sub(1, Relaxed);
    }
}

pub(super) struct Ledger {
    pub(super) plan: Plan,
    /// The running engine, for nodes and outside senders alike.
    pub(super) engine: RwLock<Option<MainEngine>>,
    numbers: [AtomicU64; STREAMS],
    letters_alive: AtomicI64,
    /// Requests and notices for nodes that their senders were told had been accepted.
    pub(super) direct_sent: AtomicU64,
    pub(super) direct_seen: AtomicU64,
    pub(super) direct_dead: AtomicU64,
    pub(super) broadcasts_sent: AtomicU64,
    pub(super) broadcasts_audited: AtomicU64,
    /// Tasks, timers, producers, helper threads and last words.
    pub(super) side_work_begun: AtomicU64,
    pub(super) side_work_done: AtomicU64,
    /// Notices that side work has had accepted, and that have been handled.
    pub(super) nudges_sent: AtomicU64,
    pub(super) nudges_seen: AtomicU64,
    /// Letters that reached a node's handler.
    pub(super) invoked: AtomicU64,
    /// For each node, how many instances are between `on_start` and `on_stop`.
    pub(super) running: [AtomicI64; NODES],
    /// A node has panicked or been removed, so a dependency may rightly be missing.
    pub(super) disturbed: AtomicBool,
    /// A removal failed, so did not return its plugin's counts.
    pub(super) counts_lost: AtomicBool,
    broken: Mutex<Vec<String>>,
}

impl Ledger {
    pub(super) fn new(plan: Plan) -> Self {
        Self {
            plan,
            engine: RwLock::default(),
            numbers: Default::default(),
            letters_alive: 0.into(),
            direct_sent: 0.into(),
            direct_seen: 0.into(),
            direct_dead: 0.into(),
            broadcasts_sent: 0.into(),
            broadcasts_audited: 0.into(),
            side_work_begun: 0.into(),
            side_work_done: 0.into(),
            nudges_sent: 0.into(),
            nudges_seen: 0.into(),
            invoked: 0.into(),
            running: Default::default(),
            disturbed: false.into(),
            counts_lost: false.into(),
            broken: Mutex::default(),
        }
    }

    pub(super) fn require(&self, holds: bool, otherwise: &str) {
        if !holds {
            let mut broken = self.broken.lock().unwrap();
            broken.truncate(9);
            broken.push(otherwise.to_owned());
        }
    }

    pub(super) fn letter(self: &Arc<Self>, stream: usize, seed: u64, hops: u8) -> Letter {
        self.letters_alive.fetch_add(1, Relaxed);
        Letter {
            stream,
            number: self.numbers[stream].fetch_add(1, Relaxed) + 1,
            seed,
            hops,
            ledger: self.clone(),
        }
    }

    /// A close that was `Ok` has lost nothing. What a restart, a removal or a quarantine that has been
    /// lifted cost before that is no part of it.
    pub(super) fn audit_clean_close(&self) {
        let get = |count: &AtomicU64| count.load(Relaxed);
        if self.disturbed.load(Relaxed) {
            return;
        }
        let (begun, done) = (get(&self.side_work_begun), get(&self.side_work_done));
        self.require(
            begun == done,
            &format!("promise 7: {done} of {begun} pieces of side work ended"),
        );
        self.require(
            get(&self.nudges_sent) == get(&self.nudges_seen),
            "promise 7: a nudge was lost",
        );
    }

    /// Checks the books once the engine is gone. `totals` is for the routes that take letters.
    pub(super) fn audit(&self, totals: Counts) -> Result<Counts, String> {
        let get = |count: &AtomicU64| count.load(Relaxed);
        let Counts { accepted, handled, failed, expired, dropped, dead, .. } = totals;
        self.require(
            accepted == handled + failed + expired + dropped + dead,
            "promise 3: mail is still queued",
        );
        let unexplained =
            get(&self.direct_sent).checked_sub(get(&self.direct_seen) + get(&self.direct_dead));
        if self.counts_lost.load(Relaxed) {
            self.require(
                unexplained.is_some_and(|it| it >= expired),
                "promise 3: more mail arrived than was sent",
            );
        } else {
            self.require(
                unexplained == Some(expired),
                &format!("promise 3: {unexplained:?} sent and not seen"),
            );
            self.require(
                get(&self.invoked) == handled + failed,
                "promise 3: the counts are not what ran",
            );
        }
        self.require(
            get(&self.broadcasts_sent) == get(&self.broadcasts_audited),
            "promise 3: a broadcast was lost",
        );
        self.require(
            self.disturbed.load(Relaxed) || dead + failed == 0,
            "promise 3: mail died with no fault",
        );
        self.require(
            self.running.iter().all(|it| it.load(Relaxed) == 0),
            "promise 7: an `on_stop` did not run",
        );
        self.require(self.letters_alive.load(Relaxed) == 0, "a payload leaked");
        let broken = self.broken.lock().unwrap();
        if broken.is_empty() { Ok(totals) } else { Err(format!("{broken:#?} with {totals:?}")) }
    }
}
