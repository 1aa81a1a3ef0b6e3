//! The two answers for a supervisor. They need no token, so they name no plugin.

use ek_core::PluginState;
use ek_core::inspect::{EnginePhase, Snapshot};

/// Fails if a restart of the program may be called for.
pub(crate) fn health(snapshot: &Snapshot) -> Result<(), &'static str> {
    // A start and a close have deadlines of their own, and a restart would lose the mail that is draining.
    if snapshot.phase != EnginePhase::Running {
        return Ok(());
    }
    if snapshot.plugins.iter().any(|plugin| plugin.is_stuck) {
        return Err("a plugin is stuck");
    }
    no_quarantine(snapshot)
}

/// Fails if the program should be sent no work.
pub(crate) fn readiness(snapshot: &Snapshot) -> Result<(), &'static str> {
    match snapshot.phase {
        EnginePhase::Starting => Err("the engine is starting"),
        EnginePhase::Running => no_quarantine(snapshot),
        _ => Err("the engine is closing"),
    }
}

fn no_quarantine(snapshot: &Snapshot) -> Result<(), &'static str> {
    let has_one = snapshot.plugins.iter().any(|plugin| plugin.state == PluginState::Quarantined);
    if has_one { Err("a plugin is quarantined") } else { Ok(()) }
}
