//! A random engine under random traffic and faults, checked against all eight promises.
//! The seed fixes the graph, the settings and what each message does; threads supply the rest.

mod auditors;
mod ledger;
mod mind;
mod node;
#[cfg(feature = "config")]
pub mod pipelines;
mod plan;
mod side_work;
mod traffic;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ek_core::prelude::*;
use ek_core::{Counts, PluginStats, Undone};
use fastrand::Rng;
use futures::executor::block_on;

use crate::{PATIENCE, quiet};
use auditors::{Auditor, Sink};
use ledger::Ledger;
use plan::{NODES, Plan};

const OUTSIDE_SENDERS: usize = 2;

/// Runs the scenario of this seed until `enough` holds, given the number of messages handled so
/// far. Returns the totals.
///
/// # Errors
/// The promises that were broken.
pub fn run(
    seed: u64,
    may_fail_to_start: bool,
    mut enough: impl FnMut(u64) -> bool,
) -> Result<Counts, String> {
    let mut rng = Rng::with_seed(seed);
    let ledger = Arc::new(Ledger::new(Plan::random(&mut rng, may_fail_to_start)));
    let plan = &ledger.plan;
    let builder =
        quiet().workers(plan.workers).close_timeout(PATIENCE).mailbox("sink", plan.sink_capacity);
    let builder = builder.plugin(Auditor(ledger.clone())).plugin(Sink);
    let started = (0..NODES)
        .fold(builder, |builder, at| {
            let (name, shape) = (plan::name(at), &plan.nodes[at]);
            let builder = if shape.is_pinned { builder.thread(name) } else { builder };
            node::add(builder.mailbox(name, shape.capacity), at, &ledger)
        })
        .start();
    let engine = match (started, plan.fails_to_start) {
        (Ok(engine), None) => engine,
        (Err(PluginError::StartFailed { plugin, .. }), Some(at)) if plugin == plan::name(at) => {
            return ledger.audit(Counts::default());
        }
        (outcome, _) => return Err(format!("promise 6: the start gave {outcome:?}")),
    };

    *ledger.engine.write().unwrap() = Some(engine.clone());
    let (done, mut removed) = (AtomicBool::new(false), Counts::default());
    std::thread::scope(|scope| {
        for stream in 0..OUTSIDE_SENDERS {
            let (ledger, done, mut rng) = (&ledger, &done, rng.fork());
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    block_on(ledger.send(None, stream, &mut rng, 3));
                    if plan.floods {
                        ledger.flood(stream, &mut rng);
                    }
                }
            });
        }
        while !enough(ledger.invoked.load(Relaxed)) {
            removed = [removed, meddle(&engine, &ledger, &mut rng)].into_iter().sum();
            std::thread::sleep(std::time::Duration::from_micros(rng.u64(..2_000)));
        }
        let closed = engine.close();
        if closed.is_ok() {
            ledger.audit_clean_close();
        }
        ledger.judge_stop("close", closed);
        done.store(true, Relaxed);
    });
    let stats = engine.stats();
    ledger.require(
        stats.plugins.iter().all(|it| it.state == PluginState::Exited),
        "promise 7: one did not exit",
    );
    let nodes = stats.plugins.iter().filter(|it| it.name.starts_with("node")).map(letters_of);
    let totals = nodes.chain([removed]).sum();
    *ledger.engine.write().unwrap() = None;
    drop(engine);
    ledger.audit(totals)
}

/// A node's counts, over the routes that take letters.
fn letters_of(node: &PluginStats) -> Counts {
    let mut counts = node.counts;
    for name in ["nudge", "a task", "a timer or watch"] {
        if let Some(route) = node.route(name) {
            counts.accepted -= route.accepted;
            counts.handled -= route.handled;
            counts.failed -= route.failed;
            counts.expired -= route.expired;
            counts.dead -= route.dead;
        }
    }
    counts
}

/// Makes one change to the running engine. Returns the counts of a plugin that it removed.
fn meddle(engine: &MainEngine, ledger: &Arc<Ledger>, rng: &mut Rng) -> Counts {
    let sink = engine.stats()["sink"].queued;
    ledger.require(
        sink <= ledger.plan.sink_capacity as u64 + 1,
        "promise 4: the sink is over its capacity",
    );
    let at = rng.usize(..NODES);
    let name = plan::name(at);
    let outcome = match engine.state(name) {
        None => node::add(engine, at, ledger),
        Some(PluginState::Quarantined) => engine.revive(name),
        Some(_) if ledger.plan.removes && rng.u8(..8) == 0 => {
            ledger.disturbed.store(true, Relaxed);
            match engine.remove_plugin(name) {
                Ok(stats) => return letters_of(&stats),
                Err(error) => {
                    ledger.counts_lost.store(true, Relaxed);
                    ledger.judge_stop("removal", Err(error));
                    Ok(())
                }
            }
        }
        Some(_) if ledger.plan.replaces && rng.bool() => {
            let fails = rng.u8(..4) == 0;
            match node::replace(engine, at, fails) {
                // A quarantine may have come first, and dropped the old one.
                Err(PluginError::StartFailed { .. }) if fails || ledger.disturbed.load(Relaxed) => {
                    Ok(())
                }
                outcome @ Err(PluginError::Unfinished(_)) => {
                    ledger.judge_stop("replacement", outcome);
                    Ok(())
                }
                outcome => outcome,
            }
        }
        Some(_) => Ok(()),
    };
    if let Err(error) = outcome.as_ref().map_err(ToString::to_string)
        && !matches!(outcome, Err(PluginError::UnknownDep { .. }))
    {
        ledger.require(false, &format!("changing `{name}`: {error}"));
    }
    Counts::default()
}

impl Ledger {
    /// A stop may lose mail only because a panic has restarted or quarantined a plugin.
    fn judge_stop(&self, what: &str, outcome: Result<(), PluginError>) {
        let excused = |undone: &Undone| {
            let is_loss = matches!(
                undone,
                Undone::Unhandled { .. } | Undone::Quarantined { .. } | Undone::Refused { .. }
            );
            is_loss && self.plan.panic_in > 0 && self.disturbed.load(Relaxed)
        };
        match outcome {
            Ok(()) => {}
            Err(PluginError::Unfinished(undone)) if undone.iter().all(excused) => {}
            Err(error) => self.require(false, &format!("promise 7: {what}: {error}")),
        }
    }
}
