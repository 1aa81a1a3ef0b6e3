//! What one instance does with its mail, and its checks of promises 1, 2, 6, 7 and 8.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ek_core::{BoxError, Ctx, OnPanic, PluginContext};
use fastrand::Rng;

use super::OUTSIDE_SENDERS;
use super::ledger::{Ledger, Letter, STREAMS, UNORDERED};
use super::plan::{self, ANNOTATED, LARGEST_POOL, NODES};

#[derive(Clone)]
pub(super) struct Mind {
    ledger: Arc<Ledger>,
    node: usize,
    stream: usize,
    /// The last number heard from each sender.
    heard: [u64; STREAMS],
    running: bool,
    panics_in_a_row: u32,
}

impl Mind {
    pub(super) fn new(ledger: Arc<Ledger>, node: usize, instance: usize) -> Self {
        let stream = OUTSIDE_SENDERS + node * LARGEST_POOL + instance;
        Self { ledger, node, stream, heard: [0; STREAMS], running: false, panics_in_a_row: 0 }
    }

    pub(super) fn start<P: 'static>(&mut self, ctx: &Ctx<P>) -> Result<(), BoxError> {
        self.require_deps("promise 6: it started before a dependency");
        if self.ledger.plan.fails_to_start == Some(self.node) {
            return Err("as planned".into());
        }
        if self.ledger.plan.ticks {
            let ledger = self.ledger.clone();
            let next = format!("{}.nudge", plan::name((self.node + 1) % NODES));
            ctx.every(Duration::from_micros(300), move |_, ctx, _| {
                ledger.note_sent(ctx.notify(&next, ()).try_send(), Some(&ledger.nudges_sent));
                Ok(())
            })?;
        }
        self.running = true;
        self.panics_in_a_row = 0;
        self.ledger.running[self.node].fetch_add(1, Relaxed);
        Ok(())
    }

    pub(super) fn stop(&mut self, ctx: &PluginContext) {
        self.ledger.say_last_words(ctx);
        self.ledger
            .require(std::mem::take(&mut self.running), "promise 1: `on_stop` without `on_start`");
        self.require_deps("promise 7: a dependency stopped first");
        self.ledger.running[self.node].fetch_sub(1, Relaxed);
    }

    fn require_deps(&self, otherwise: &str) {
        let deps = &self.ledger.plan.nodes[self.node].deps;
        let all_running = deps.iter().all(|&dep| self.ledger.running[dep].load(Relaxed) > 0);
        self.ledger.require(all_running || self.ledger.disturbed.load(Relaxed), otherwise);
    }

    pub(super) fn nudged(&mut self) {
        self.ledger.nudges_seen.fetch_add(1, Relaxed);
    }

    /// Handles a request beside others, which leaves it nothing to check but its mail.
    pub(super) async fn overlap(&self, ctx: &PluginContext, letter: Letter) -> u64 {
        let ledger = &self.ledger;
        ledger.require(self.running, "promise 1: a handler ran outside `on_start` and `on_stop`");
        ledger.invoked.fetch_add(1, Relaxed);
        ledger.direct_seen.fetch_add(1, Relaxed);
        let mut rng = Rng::with_seed(letter.seed);
        ctx.sleep(Duration::from_micros(rng.u64(..200).saturating_sub(100))).await;
        if let Some(hops) = letter.hops.checked_sub(1) {
            ledger.send_as(Some(self.node), UNORDERED, false, &mut rng, hops).await;
        }
        letter.number
    }

    /// Handles one message or batch. Returns the number of its first letter.
    pub(super) async fn read<P: 'static>(
        &mut self,
        ctx: Option<&Ctx<P>>,
        route: &str,
        letters: &[Letter],
    ) -> u64 {
        let ledger = self.ledger.clone();
        let shape = &ledger.plan.nodes[self.node];
        ledger.require(self.running, "promise 1: a handler ran outside `on_start` and `on_stop`");
        let tolerated = if shape.on_panic == OnPanic::Continue { 2 } else { 0 };
        // A callback that returns also ends a run of panics, and those are not seen here.
        let has_callbacks =
            ledger.plan.ticks || ledger.plan.side_work_in > 0 || self.node < ANNOTATED;
        ledger.require(
            self.panics_in_a_row <= tolerated || (tolerated > 0 && has_callbacks),
            "promise 8: it ran on after its last panic",
        );
        ledger.invoked.fetch_add(letters.len() as u64, Relaxed);
        if !["event", "topic"].contains(&route) {
            ledger.direct_seen.fetch_add(letters.len() as u64, Relaxed);
        }
        // A request may have waited in another instance of the pool first.
        let may_have_moved = route == "ask" && shape.is_pool;
        for letter in letters
            .iter()
            .filter(|it| route != "urgent" && it.stream != UNORDERED && !may_have_moved)
        {
            let before = std::mem::replace(&mut self.heard[letter.stream], letter.number);
            ledger.require(before <= letter.number, "promise 2: mail came out of order");
        }

        let first = &letters[0];
        let mut rng = Rng::with_seed(first.seed ^ self.stream as u64);
        if let (Some(hops), true) = (first.hops.checked_sub(1), rng.u8(..3) == 0) {
            ledger.send(Some(self.node), self.stream, &mut rng, hops).await;
        }
        if let Some(ctx) = ctx.filter(|_| ledger.plan.side_work_in > 0)
            && rng.u32(..ledger.plan.side_work_in) == 0
        {
            ledger.start_side_work(ctx, !shape.shared, &mut rng);
        }
        if ledger.plan.sleep_in > 0 && !shape.shared && rng.u32(..ledger.plan.sleep_in) == 0 {
            // The engine is not told, and some of these are long enough for its monitor to see.
            std::thread::sleep(Duration::from_micros(rng.u64(..1_500)));
        }
        if ledger.plan.panic_in > 0 && rng.u32(..ledger.plan.panic_in) == 0 {
            ledger.disturbed.store(true, Relaxed);
            self.panics_in_a_row += 1;
            // Unwinds like a panic, without a report on standard error.
            std::panic::resume_unwind(Box::new("as planned"));
        }
        self.panics_in_a_row = 0;
        first.number
    }
}
