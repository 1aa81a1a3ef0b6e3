//! Why the engine's own work failed.

use thiserror::Error;

use super::fault::{Fault, UserError};

/// Why the engine could not start, find, add, remove, settle or close.
#[derive(Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum PluginError {
    /// The name breaks the rule for names.
    #[error("{0:?} is not a plugin name: use {rule}", rule = ek_names::RULE)]
    IllegalName(String),
    /// Two plugins on one bus have this name.
    #[non_exhaustive]
    #[error("two plugins are named `{name}`, {plugins}; give one another name")]
    Duplicate {
        /// The name.
        name: String,
        /// Which two they are.
        plugins: String,
    },
    /// Nothing in the engine meets a dependency.
    #[non_exhaustive]
    #[error("`{plugin}` depends on `{dep}`, which is not in the engine{}", switched_off_hint(.switched_off))]
    UnknownDep {
        /// The plugin that has the dependency.
        plugin: String,
        /// The type, service or name it depends on.
        dep: String,
        /// The plugins that the configuration file has switched off.
        switched_off: Vec<String>,
    },
    /// Several plugins have the type, or provide the service, where one is needed.
    #[non_exhaustive]
    #[error("`{wanted}` could be any of {}; choose one by name (`uses`, `EngineBuilder::provider`, `get_named`)", .candidates.join(", "))]
    Ambiguous {
        /// The type or service.
        wanted: String,
        /// The plugins that fit.
        candidates: Vec<String>,
    },
    /// These plugins depend on each other, from the first round to the first.
    #[error("dependency cycle: {}", .0.join(" -> "))]
    DepCycle(Vec<String>),
    /// The engine has no plugin of this name or type, or no provider of this service.
    #[error(
        "the engine has no {0:?}; is it added, and is its crate linked (`use that_crate as _;`)?"
    )]
    UnknownName(String),
    /// The plugin cannot be used in the way that was asked for.
    #[non_exhaustive]
    #[error("`{plugin}` {problem}")]
    Invalid {
        /// The plugin.
        plugin: String,
        /// What is wrong, and how to mend it.
        problem: String,
    },
    /// The configuration file cannot be read, or has a mistake.
    #[cfg(feature = "config")]
    #[non_exhaustive]
    #[error("{file:?}{}: {problem}", .line.map(|line| format!(", line {line}")).unwrap_or_default())]
    Config {
        /// The file.
        file: std::path::PathBuf,
        /// The line, from 1.
        line: Option<usize>,
        /// What is wrong, and what was expected.
        problem: String,
    },
    /// No plugin takes an event type from this one, which publishes it. Only `check` minds.
    #[non_exhaustive]
    #[error("`{plugin}` publishes `{event}`, and no plugin has an `#[on_event]` for it{}", if *.is_wired { " whose `inputs` let it in" } else { "" })]
    Unheard {
        /// The publisher.
        plugin: String,
        /// The type.
        event: String,
        /// Whether plugins take the type, but only from other publishers.
        is_wired: bool,
    },
    /// All that [`check`](crate::EngineBuilder::check) found. It displays as a line for each.
    #[error("{}", joined(.0, "\n"))]
    Problems(Vec<PluginError>),
    /// A constructor, `on_init` or `on_start` failed, panicked or took too long.
    #[non_exhaustive]
    #[error("`{plugin}` did not start: {reason}")]
    StartFailed {
        /// The plugin.
        plugin: String,
        /// What happened.
        reason: String,
        /// The error that was returned, if one was.
        source: Option<UserError>,
    },
    /// A plugin's `on_config` failed or panicked.
    #[cfg(feature = "config")]
    #[non_exhaustive]
    #[error("`{plugin}` did not take its new settings: {reason}")]
    ConfigRefused {
        /// The plugin.
        plugin: String,
        /// What happened.
        reason: String,
        /// The error that was returned, if one was.
        source: Option<UserError>,
    },
    /// `settle`, a replacement or a reload gave up. Each entry names a plugin and what it was doing.
    #[error("still busy: {}", .0.join("; "))]
    Busy(Vec<String>),
    /// A close, a removal, a replacement or a reload is over, but it left work undone.
    #[error("stopped with work undone: {}", joined(.0, "; "))]
    Unfinished(Vec<Undone>),
    /// The operation was called from a plugin, and would have to wait for that plugin.
    #[error("`{0}` cannot wait inside a plugin that it would have to wait for")]
    FromInside(&'static str),
    /// A simulation has met something that it cannot repeat, and goes no further.
    #[cfg(feature = "simulation")]
    #[non_exhaustive]
    #[error(
        "`{plugin}` {what}, which cannot be simulated; give the simulation a fake in its place"
    )]
    NotSimulated {
        /// The plugin.
        plugin: String,
        /// What it did, or what happened to it.
        what: &'static str,
    },
    /// The event that a simulation was given could not be published.
    #[cfg(feature = "simulation")]
    #[error("the event was not published: {0}")]
    NotPublished(Box<super::calls::SendError>),
    /// The supplied ek-event bus has been stopped, and cannot start again.
    #[error("the bus has stopped")]
    BusStopped,
    /// The engine is closing, or has closed.
    #[error("the engine has been closed")]
    Stopped,
}

/// One thing that a close or a removal left undone.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum Undone {
    /// The plugin, or a producer of its, did not return in time. Its thread was left behind.
    #[non_exhaustive]
    #[error("`{plugin}` is stuck {doing}")]
    Stuck {
        /// The plugin.
        plugin: String,
        /// Where it is stuck.
        doing: String,
    },
    /// Accepted mail was not handled, or tasks were cancelled.
    #[non_exhaustive]
    #[error("`{plugin}` left {count} messages unhandled")]
    Unhandled {
        /// The plugin.
        plugin: String,
        /// How many messages, one that is still running included.
        count: u64,
    },
    /// Descriptors that the plugin watched were not read to the end in time.
    #[non_exhaustive]
    #[error("`{plugin}` stopped with input unread in {descriptors} watched descriptor(s)")]
    Unread {
        /// The plugin.
        plugin: String,
        /// How many descriptors.
        descriptors: u64,
    },
    /// Mail that a plugin sent during the close was refused.
    #[non_exhaustive]
    #[error(
        "{count} messages to `{plugin}` were refused during the close, since they came too late"
    )]
    Refused {
        /// The plugin that they were for. For a broadcast that was refused as a whole, it is the type
        /// or topic.
        plugin: String,
        /// How many.
        count: u64,
    },
    /// At some time, mail was refused because a mailbox was overdrawn to its limit.
    #[non_exhaustive]
    #[error("`{plugin}` lost {count} messages while it was overdrawn to its limit")]
    Overdrawn {
        /// The plugin.
        plugin: String,
        /// How many messages.
        count: u64,
    },
    /// The plugin was still quarantined, and its quarantine had lost mail.
    #[non_exhaustive]
    #[error("`{plugin}` was quarantined, and lost {count} messages")]
    Quarantined {
        /// The plugin.
        plugin: String,
        /// How many became dead letters, or were broadcasts that passed it by.
        count: u64,
    },
    /// The latest state of some persistent instances is not on disk.
    #[non_exhaustive]
    #[error("{count} states could not be saved: {reason}")]
    Unsaved {
        /// How many instances.
        count: u64,
        /// What happened.
        reason: String,
        /// The store's error, if it gave one.
        source: Option<UserError>,
    },
    /// Events on a supplied bus were still waiting behind other handlers, and were not delivered.
    #[error("the bus did not drain in time, so events on it were not delivered")]
    BusBusy,
    /// `on_stop` returned an error or panicked, or the plugin's `Drop` panicked.
    #[non_exhaustive]
    #[error("`{plugin}` did not stop cleanly: {reason}")]
    StopFailed {
        /// The plugin.
        plugin: String,
        /// What happened.
        reason: String,
        /// The error that was returned, if one was.
        source: Option<UserError>,
    },
}

impl PluginError {
    pub(crate) fn start_failed(plugin: &str, fault: impl Into<Fault>) -> Self {
        let Fault { text: reason, source } = fault.into();
        Self::StartFailed { plugin: plugin.to_owned(), reason, source }
    }
}

fn joined(items: &[impl ToString], separator: &str) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}

fn switched_off_hint(names: &[String]) -> String {
    if names.is_empty() {
        return String::new();
    }
    format!("; the file switches off `{}`", names.join("`, `"))
}

/// It is the same as `Display`, since this is what a `main` that returns the error prints.
impl std::fmt::Debug for PluginError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}
