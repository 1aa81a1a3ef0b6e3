//! The two answers for a supervisor. They need no token, so they name no plugin.

use ek_core::inspect::{EnginePhase, Status};

/// Fails if a restart of the program may be called for.
pub(crate) fn health(status: Status) -> Result<(), &'static str> {
    // A start and a close have deadlines of their own, and a restart would lose the mail that is draining.
    if status.phase != EnginePhase::Running {
        return Ok(());
    }
    if status.stuck > 0 {
        return Err("a plugin is stuck");
    }
    no_quarantine(status)
}

/// Fails if the program should be sent no work.
pub(crate) fn readiness(status: Status) -> Result<(), &'static str> {
    match status.phase {
        EnginePhase::Starting => Err("the engine is starting"),
        EnginePhase::Running => no_quarantine(status),
        _ => Err("the engine is closing"),
    }
}

fn no_quarantine(status: Status) -> Result<(), &'static str> {
    if status.quarantined > 0 { Err("a plugin is quarantined") } else { Ok(()) }
}
