//! What can go wrong: one error type for sends, one for asks, one for the engine's own work.
//! Every message names the plugins involved.

use std::fmt::{self, Write};
use std::time::Duration;

use thiserror::Error;

/// Any error. Handlers, hooks and `main` can return it and use `?` freely.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a plugin did not take a message, or did not answer it.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum Cause {
    /// No plugin on the bus has the name.
    #[error("no plugin has that name")]
    UnknownName,
    /// The handler panicked with this message.
    #[error("its handler panicked: {0}")]
    Panicked(String),
    /// The handler returned this error instead of answering.
    #[error("its handler failed: {0}")]
    Failed(String),
    /// The handler, or whoever it gave its [`Reply`](crate::Reply) to, never answered.
    #[error("it dropped the request without answering")]
    NoReply,
    /// The plugin is quarantined, for this reason.
    #[error("it is quarantined: {0}")]
    Quarantined(String),
    /// The plugin is being removed, or has been.
    #[error("it was removed")]
    Removed,
    /// The engine is closing, or has closed.
    #[error("its engine is closing")]
    Closing,
    /// The plugin never started, because it or another plugin failed to.
    #[error("it never started")]
    NeverStarted,
    /// The plugin did not finish its mail by the deadline of a close or a removal.
    #[error("it ran out of time to stop")]
    OutOfTime,
    /// The plugin stands for one in another process, and the request has not run there.
    #[error("{0}")]
    Unreachable(String),
    /// The request went to another process and has no answer. It may have run.
    #[error("{0}")]
    Remote(String),
}

/// Why a notice or a broadcast was not accepted. Nobody received it.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum SendError {
    /// `try_send` found no room, or other senders waiting for it.
    #[non_exhaustive]
    #[error("the mailbox of `{target}` is full")]
    Full {
        /// The full plugin.
        target: String,
    },
    /// The call's timeout passed while it waited for room.
    #[non_exhaustive]
    #[error("the mailbox of `{target}` had no room for {after:?}")]
    Timeout {
        /// The full plugin.
        target: String,
        /// The timeout.
        after: Duration,
    },
    /// The message could not wait, and the mailbox has used up its overdraft.
    #[non_exhaustive]
    #[error("the mailbox of `{target}` is overdrawn to its limit of {limit}")]
    Overdrawn {
        /// The full plugin.
        target: String,
        /// The engine's [overdraft limit](crate::EngineBuilder::overdraft).
        limit: usize,
    },
    /// The plugin takes no mail.
    #[non_exhaustive]
    #[error("`{target}` takes no mail: {cause}")]
    TargetGone {
        /// The plugin addressed.
        target: String,
        /// Why.
        cause: Cause,
    },
    /// The name fits no notice of the plugin, or several.
    #[non_exhaustive]
    #[error("`{target}` does not name one notice; the plugin has {routes}")]
    UnknownRoute {
        /// The name as it was given.
        target: String,
        /// The plugin's requests and notices.
        routes: String,
    },
    /// The route takes another type.
    #[non_exhaustive]
    #[error("`{target}` deals in {expected}, not {found}")]
    InvalidPayload {
        /// The plugin and route.
        target: String,
        /// The route's type.
        expected: String,
        /// The type given.
        found: String,
    },
    /// Topics that begin `eReq.` or `eTo.` belong to `ask` and `notify`.
    #[error("the topic {0:?} is reserved; use `ask` or `notify`")]
    ReservedTopic(String),
    /// The supplied ek-event bus has stopped, so a topic event would not reach the code on it.
    #[error("the bus has stopped")]
    BusStopped,
    /// The engine is closing, or the producer that sent this was told to stop.
    #[error("the engine or the sending producer has been stopped")]
    Stopped,
    /// `.send()` was called where nothing may block: in a `shared` plugin, or in an `inline` handler
    /// that has no `ctx`.
    #[error("`.send()` to `{target}` would block {}", if *.inline {
        "an `inline` handler without `ctx`; give it `ctx`, or use `.try_send()`"
    } else {
        "a shared worker; use `.await` or `.try_send()`"
    })]
    #[non_exhaustive]
    WouldBlock {
        /// The plugin, topic or event type addressed.
        target: String,
        /// Whether it was in an `inline` handler.
        inline: bool,
    },
}

/// Why a request has no reply. [`AskError::was_delivered`] tells whether it may have run.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[non_exhaustive]
pub enum AskError {
    /// The deadline passed.
    #[non_exhaustive]
    #[error("`{target}` {} within {after:?}", if *.delivered { "did not answer" } else { "had no room" })]
    Timeout {
        /// The plugin asked.
        target: String,
        /// The timeout.
        after: Duration,
        /// Whether the request reached the mailbox.
        delivered: bool,
    },
    /// The plugin takes no mail, or took the request and will not answer.
    #[non_exhaustive]
    #[error("`{target}` will not answer: {cause}")]
    TargetGone {
        /// The plugin asked.
        target: String,
        /// Why.
        cause: Cause,
        /// Whether the request reached the mailbox.
        delivered: bool,
    },
    /// The route takes, or replies with, another type.
    #[non_exhaustive]
    #[error("`{target}` deals in {expected}, not {found}")]
    InvalidPayload {
        /// The plugin and route.
        target: String,
        /// The route's type.
        expected: String,
        /// The type given or asked for.
        found: String,
        /// Whether the request reached the mailbox.
        delivered: bool,
    },
    /// The plugin asked is itself waiting for the asker, perhaps through others.
    #[non_exhaustive]
    #[error("deadlock: {}", .cycle.join(" -> "))]
    Deadlock {
        /// Who waits for whom, from the asker round to the asker.
        cycle: Vec<String>,
    },
    /// The name fits no request of the plugin, or several.
    #[non_exhaustive]
    #[error("`{target}` does not name one request; the plugin has {routes}")]
    UnknownRoute {
        /// The name as it was given.
        target: String,
        /// The plugin's requests and notices.
        routes: String,
    },
    /// The request could not wait, and the mailbox has used up its overdraft.
    #[non_exhaustive]
    #[error("the mailbox of `{target}` is overdrawn to its limit of {limit}")]
    Overdrawn {
        /// The full plugin.
        target: String,
        /// The engine's [overdraft limit](crate::EngineBuilder::overdraft).
        limit: usize,
    },
    /// No ask fails with this, since requests do not travel on the bus.
    #[error("the bus has stopped")]
    BusStopped,
    /// The engine is closing, or the producer that asked was told to stop.
    #[error("the engine or the asking producer has been stopped")]
    Stopped,
    /// `.wait()` was called where nothing may block: in a `shared` plugin, or in an `inline` handler
    /// that has no `ctx`.
    #[error("`.wait()` for `{target}` would block {}", if *.inline {
        "an `inline` handler without `ctx`; give it `ctx`"
    } else {
        "a shared worker; use `.await`"
    })]
    #[non_exhaustive]
    WouldBlock {
        /// The plugin asked.
        target: String,
        /// Whether it was in an `inline` handler.
        inline: bool,
    },
}

impl AskError {
    /// Whether the request reached the mailbox. If not, it has not run and never will.
    pub fn was_delivered(&self) -> bool {
        match self {
            Self::Timeout { delivered, .. }
            | Self::TargetGone { delivered, .. }
            | Self::InvalidPayload { delivered, .. } => *delivered,
            Self::Deadlock { .. } => true,
            _ => false,
        }
    }

    /// The error of a request that was not accepted.
    pub(crate) fn undelivered(error: SendError) -> Self {
        let delivered = false;
        match error {
            SendError::Timeout { target, after } => Self::Timeout { target, after, delivered },
            SendError::TargetGone { target, cause } => {
                Self::TargetGone { target, cause, delivered }
            }
            SendError::InvalidPayload { target, expected, found } => {
                Self::InvalidPayload { target, expected, found, delivered }
            }
            SendError::UnknownRoute { target, routes } => Self::UnknownRoute { target, routes },
            SendError::Overdrawn { target, limit } => Self::Overdrawn { target, limit },
            SendError::WouldBlock { target, inline } => Self::WouldBlock { target, inline },
            SendError::BusStopped => Self::BusStopped,
            SendError::Stopped => Self::Stopped,
            SendError::Full { .. } | SendError::ReservedTopic(_) => {
                unreachable!("an ask waits for room and has no topic")
            }
        }
    }
}

/// Why the engine could not start, find, add, remove, settle or close.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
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
    #[error("`{wanted}` could be any of {}; choose one by name (`EngineBuilder::provider`, `get_named`)", .candidates.join(", "))]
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
    /// No plugin handles an event type that this one publishes. Only `check` minds.
    #[non_exhaustive]
    #[error("`{plugin}` publishes `{event}`, and no plugin has an `#[on_event]` for it")]
    Unheard {
        /// The publisher.
        plugin: String,
        /// The type.
        event: String,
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
    },
    /// `settle` gave up. Each entry names a plugin and what it was doing.
    #[error("still busy: {}", .0.join("; "))]
    Busy(Vec<String>),
    /// A close or a removal is over, but it left work undone.
    #[error("stopped with work undone: {}", joined(.0, "; "))]
    Unfinished(Vec<Undone>),
    /// The operation was called from a plugin, and would have to wait for that plugin.
    #[error("`{0}` cannot wait inside a plugin that it would have to wait for")]
    FromInside(&'static str),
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
    /// Accepted mail was not handled.
    #[non_exhaustive]
    #[error("`{plugin}` left {count} messages unhandled")]
    Unhandled {
        /// The plugin.
        plugin: String,
        /// How many messages, one that is still running included.
        count: u64,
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
    },
}

/// An error and its sources, on one line.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Text that can neither start a new line nor steer a terminal.
pub(crate) fn escaped(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|c| match c {
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                write!(f, "{}", c.escape_unicode())
            }
            _ if c.is_control() => write!(f, "{}", c.escape_debug()),
            _ => f.write_char(c),
        })
    })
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
