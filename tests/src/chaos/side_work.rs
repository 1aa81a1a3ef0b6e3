//! Work that a handler or hook starts and does not finish itself. Each piece ends by telling the auditor,
//! and the books say how many have begun.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ek_core::PluginContext;
use ek_core::prelude::*;
use fastrand::Rng;

use super::ledger::Ledger;
use super::plan::{self, NODES};

impl Ledger {
    /// Starts a task, a timer, a producer or a helper thread.
    pub(super) fn start_side_work<P: 'static>(
        self: &Arc<Self>,
        ctx: &Ctx<P>,
        may_block: bool,
        rng: &mut Rng,
    ) {
        self.side_work_begun.fetch_add(1, Relaxed);
        let ledger = self.clone();
        // It sends to a node first, which may be its own, so that its waits can form cycles.
        let nudge = ctx.notify(&format!("{}.nudge", plan::name(rng.usize(..NODES))), ());
        match rng.u8(..16) {
            0 => ctx.spawn(move |producer| {
                ledger.note_nudge(nudge.send());
                Ok(producer.notify("auditor.done", ()).send()?)
            }),
            1 if may_block => std::thread::scope(|scope| {
                scope.spawn(|| {
                    ledger.note_nudge(nudge.send());
                    ledger.note_done(ctx.notify("auditor.done", ()).send());
                });
            }),
            2..6 => {
                let set = ctx.after(Duration::ZERO, |_, ctx| Ok(done(ctx)?));
                self.require(set.is_ok() || self.disturbed.load(Relaxed), "a timer was refused");
            }
            _ => {
                let pause = ctx.sleep(Duration::from_micros(rng.u64(..300).saturating_sub(200)));
                let task = async move {
                    pause.await;
                    ledger.note_nudge(nudge.await);
                };
                ctx.task(task, |_, ctx, ()| Ok(done(ctx)?));
            }
        }
    }

    /// Says its last words on a topic that only the auditor takes.
    pub(super) fn say_last_words(&self, ctx: &PluginContext) {
        self.side_work_begun.fetch_add(1, Relaxed);
        self.note_done(ctx.put("eLastWords", ()).try_send());
    }

    fn note_nudge(&self, sent: Result<(), SendError>) {
        self.note_sent(sent, Some(&self.nudges_sent));
    }

    fn note_done(&self, sent: Result<(), SendError>) {
        self.require(sent.is_ok(), &format!("the auditor could not be told: {sent:?}"));
    }
}

/// The auditor's mailbox is never full.
fn done(ctx: &PluginContext) -> Result<(), SendError> {
    ctx.notify("auditor.done", ()).try_send()
}
