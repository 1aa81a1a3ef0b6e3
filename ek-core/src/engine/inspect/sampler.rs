//! The thread that samples an engine, for as long as anybody is measuring.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::totals::Totals;
use crate::engine::core::Core;
use crate::mailbox::Phase;
use crate::runtime::{StopToken, Thread, spawn};
use crate::sync::lock;

/// The pauses between rounds, in turn. They differ, so that the rounds keep step with no periodic work.
const PAUSES_IN_MICROS: [u64; 7] = [7_307, 12_109, 9_013, 13_901, 6_101, 10_711, 11_003];
/// A pause is at least this many times as long as a round takes, which bounds the cost in a large engine.
const PAUSE_PER_ROUND: u32 = 100;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Sampler {
    pub(super) core: Weak<Core>,
    pub(super) totals: Mutex<Totals>,
    /// It is locked before `totals`, if both are.
    users: Mutex<Users>,
}

#[derive(Default)]
struct Users {
    count: usize,
    thread: Option<(StopToken, Thread)>,
}

impl Sampler {
    pub(super) fn new(core: Weak<Core>) -> Arc<Self> {
        Arc::new(Self { core, totals: Mutex::default(), users: Mutex::default() })
    }

    /// The first user starts the measuring.
    pub(super) fn add_user(self: &Arc<Self>) -> io::Result<()> {
        let mut users = lock(&self.users);
        if let (0, Some(core)) = (users.count, self.core.upgrade()) {
            let stop = StopToken::new();
            let (sampler, stopped) = (self.clone(), stop.clone());
            users.thread = Some((stop, spawn("ek-sampler", move || sampler.run(&stopped))?));
            // One that was made just as the last measuring ended has kept its meter.
            core.mailboxes().iter().for_each(|mailbox| mailbox.remove_meter());
            core.router.engine.is_measured.store(true, Relaxed);
            self.sample(&core);
        }
        users.count += 1;
        Ok(())
    }

    /// The last user ends it.
    pub(super) fn remove_user(&self) {
        let mut users = lock(&self.users);
        users.count -= 1;
        if users.count > 0 {
            return;
        }
        if let Some((stop, thread)) = users.thread.take() {
            stop.stop();
            thread.join();
        }
        let Some(core) = self.core.upgrade() else { return };
        self.sample(&core);
        let mut totals = lock(&self.totals);
        totals.last_round = None;
        core.router.engine.is_measured.store(false, Relaxed);
        core.mailboxes().iter().for_each(|mailbox| mailbox.remove_meter());
    }

    /// Brings the totals up to date, if anybody is measuring.
    pub(super) fn sample(&self, core: &Core) {
        let mut totals = lock(&self.totals);
        if core.router.engine.is_measured.load(Relaxed) {
            let entries = core.registry().all();
            totals.add_round(&entries);
        }
    }

    fn run(&self, stop: &StopToken) {
        // A round that was interrupted seems long, so the shorter of the last two counts.
        let mut rounds = [Duration::ZERO; 2];
        for micros in PAUSES_IN_MICROS.into_iter().cycle() {
            let least = (rounds[0].min(rounds[1]) * PAUSE_PER_ROUND).min(LONGEST_PAUSE);
            if !stop.sleep(Duration::from_micros(micros).max(least)) {
                return;
            }
            let is_open = |core: &Arc<Core>| !core.router.engine.has_reached(Phase::Closed);
            let Some(core) = self.core.upgrade().filter(is_open) else { return };
            let begun = Instant::now();
            self.sample(&core);
            rounds = [rounds[1], begun.elapsed()];
        }
    }
}
