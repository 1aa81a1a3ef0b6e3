//! The text of each error. It is written out, since a derive crate adds 5% to a program's clean build.

use std::fmt::{Display, Formatter, Result};

use super::{AskError, Cause, PluginError, SendError, Undone};

impl Display for Cause {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::UnknownName => write!(f, "no plugin has that name"),
            Self::Panicked(it) => write!(f, "its handler panicked: {it}"),
            Self::Failed(it) => write!(f, "its handler failed: {it}"),
            Self::NoReply => write!(f, "it dropped the request without answering"),
            Self::Quarantined(it) => write!(f, "it is quarantined: {it}"),
            Self::Removed => write!(f, "it was removed"),
            Self::Closing => write!(f, "its engine is closing"),
            Self::NeverStarted => write!(f, "it never started"),
            Self::OutOfTime => write!(f, "it ran out of time to stop"),
            Self::Unreachable(it) | Self::Remote(it) => f.write_str(it),
        }
    }
}

impl std::error::Error for Cause {}

impl Display for SendError {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Full { target } => write!(f, "the mailbox of `{target}` is full"),
            Self::Timeout { target, after } => {
                write!(f, "the mailbox of `{target}` had no room for {after:?}")
            }
            Self::Overdrawn { target, limit } => {
                write!(f, "the mailbox of `{target}` is overdrawn to its limit of {limit}")
            }
            Self::TargetGone { target, cause } => write!(f, "`{target}` takes no mail: {cause}"),
            Self::UnknownRoute { target, routes } => {
                write!(f, "`{target}` does not name one notice; the plugin has {routes}")
            }
            Self::InvalidPayload { target, expected, found } => {
                write!(f, "`{target}` deals in {expected}, not {found}")
            }
            Self::ReservedTopic(it) => {
                write!(f, "the topic {it:?} is reserved; use `ask` or `notify`")
            }
            Self::BusStopped => write!(f, "the bus has stopped"),
            Self::Stopped => write!(f, "the engine or the sending producer has been stopped"),
            Self::WouldBlock { target } => write!(
                f,
                "`.send()` to `{target}` would block a shared worker; use `.await` or `.try_send()`"
            ),
        }
    }
}

impl std::error::Error for SendError {}

impl Display for AskError {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Timeout { target, after, delivered } => write!(
                f,
                "`{target}` {} within {after:?}",
                if *delivered { "did not answer" } else { "had no room" }
            ),
            Self::TargetGone { target, cause, .. } => {
                write!(f, "`{target}` will not answer: {cause}")
            }
            Self::InvalidPayload { target, expected, found, .. } => {
                write!(f, "`{target}` deals in {expected}, not {found}")
            }
            Self::Deadlock { cycle } => write!(f, "deadlock: {}", cycle.join(" -> ")),
            Self::UnknownRoute { target, routes } => {
                write!(f, "`{target}` does not name one request; the plugin has {routes}")
            }
            Self::Overdrawn { target, limit } => {
                write!(f, "the mailbox of `{target}` is overdrawn to its limit of {limit}")
            }
            Self::BusStopped => write!(f, "the bus has stopped"),
            Self::Stopped => write!(f, "the engine or the asking producer has been stopped"),
            Self::WouldBlock { target } => {
                write!(f, "`.wait()` for `{target}` would block a shared worker; use `.await`")
            }
        }
    }
}

impl std::error::Error for AskError {}

impl Display for PluginError {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::IllegalName(it) => write!(
                f,
                "{it:?} is not a plugin name: use a letter, then up to 31 letters, digits, `_` or `-`"
            ),
            Self::Duplicate { name, plugins } => {
                write!(f, "two plugins are named `{name}`, {plugins}; give one another name")
            }
            Self::UnknownDep { plugin, dep, switched_off } => write!(
                f,
                "`{plugin}` depends on `{dep}`, which is not in the engine{}",
                if switched_off.is_empty() {
                    String::new()
                } else {
                    format!("; the file switches off `{}`", switched_off.join("`, `"))
                }
            ),
            Self::Ambiguous { wanted, candidates } => write!(
                f,
                "`{wanted}` could be any of {}; choose one by name (`EngineBuilder::provider`, `get_named`)",
                candidates.join(", ")
            ),
            Self::DepCycle(it) => write!(f, "dependency cycle: {}", it.join(" -> ")),
            Self::UnknownName(it) => write!(
                f,
                "the engine has no {it:?}; is it added, and is its crate linked (`use that_crate as _;`)?"
            ),
            Self::Invalid { plugin, problem } => write!(f, "`{plugin}` {problem}"),
            #[cfg(feature = "config")]
            Self::Config { file, line, problem } => write!(
                f,
                "{file:?}{}: {problem}",
                line.map(|line| format!(", line {line}")).unwrap_or_default()
            ),
            Self::Unheard { plugin, event } => write!(
                f,
                "`{plugin}` publishes `{event}`, and no plugin has an `#[on_event]` for it"
            ),
            Self::Problems(all) => {
                f.write_str(&all.iter().map(Self::to_string).collect::<Vec<_>>().join("\n"))
            }
            Self::StartFailed { plugin, reason } => write!(f, "`{plugin}` did not start: {reason}"),
            Self::Busy(it) => write!(f, "still busy: {}", it.join("; ")),
            Self::Unfinished(it) => write!(
                f,
                "stopped with work undone: {}",
                it.iter().map(Undone::to_string).collect::<Vec<_>>().join("; ")
            ),
            Self::FromInside(it) => {
                write!(f, "`{it}` cannot wait inside a plugin that it would have to wait for")
            }
            Self::BusStopped => write!(f, "the bus has stopped"),
            Self::Stopped => write!(f, "the engine has been closed"),
        }
    }
}

impl std::error::Error for PluginError {}

impl Display for Undone {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Stuck { plugin, doing } => write!(f, "`{plugin}` is stuck {doing}"),
            Self::Unhandled { plugin, count } => {
                write!(f, "`{plugin}` left {count} messages unhandled")
            }
            Self::BusBusy => {
                write!(f, "the bus did not drain in time, so events on it were not delivered")
            }
            Self::StopFailed { plugin, reason } => {
                write!(f, "`{plugin}` did not stop cleanly: {reason}")
            }
        }
    }
}

impl std::error::Error for Undone {}
