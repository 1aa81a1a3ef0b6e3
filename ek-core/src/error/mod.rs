//! What can go wrong: one error type for sends, one for asks, one for the engine's own work.
//! Every message names the plugins involved.

mod text;

use std::time::Duration;

/// Any error. Handlers, hooks and `main` can return it and use `?` freely.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a plugin did not take a message, or did not answer it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// No plugin on the bus has the name.
    UnknownName,
    /// The handler panicked with this message.
    Panicked(String),
    /// The handler returned this error instead of answering.
    Failed(String),
    /// The handler, or whoever it gave its [`Reply`](crate::Reply) to, never answered.
    NoReply,
    /// The plugin is quarantined, for this reason.
    Quarantined(String),
    /// The plugin is being removed, or has been.
    Removed,
    /// The engine is closing, or has closed.
    Closing,
    /// The plugin never started, because it or another plugin failed to.
    NeverStarted,
    /// The plugin did not finish its mail by the deadline of a close or a removal.
    OutOfTime,
    /// The plugin stands for one in another process, and the request has not run there.
    Unreachable(String),
    /// The request went to another process and has no answer. It may have run.
    Remote(String),
}

/// Why a notice or a broadcast was not accepted. Nobody received it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendError {
    /// `try_send` found no room, or other senders waiting for it.
    #[non_exhaustive]
    Full {
        /// The full plugin.
        target: String,
    },
    /// The call's timeout passed while it waited for room.
    #[non_exhaustive]
    Timeout {
        /// The full plugin.
        target: String,
        /// The timeout.
        after: Duration,
    },
    /// The message could not wait, and the mailbox has used up its overdraft.
    #[non_exhaustive]
    Overdrawn {
        /// The full plugin.
        target: String,
        /// The engine's [overdraft limit](crate::EngineBuilder::overdraft).
        limit: usize,
    },
    /// The plugin takes no mail.
    #[non_exhaustive]
    TargetGone {
        /// The plugin addressed.
        target: String,
        /// Why.
        cause: Cause,
    },
    /// The name fits no notice of the plugin, or several.
    #[non_exhaustive]
    UnknownRoute {
        /// The name as it was given.
        target: String,
        /// The plugin's requests and notices.
        routes: String,
    },
    /// The route takes another type.
    #[non_exhaustive]
    InvalidPayload {
        /// The plugin and route.
        target: String,
        /// The route's type.
        expected: String,
        /// The type given.
        found: String,
    },
    /// Topics that begin `eReq.` or `eTo.` belong to `ask` and `notify`.
    ReservedTopic(String),
    /// The ek-event bus has stopped, so named mail cannot travel.
    BusStopped,
    /// The engine is closing, or the producer that sent this was told to stop.
    Stopped,
    /// `.send()` was called on a shared worker, where it would hold up other plugins.
    #[non_exhaustive]
    WouldBlock {
        /// The plugin, topic or event type addressed.
        target: String,
    },
}

/// Why a request has no reply. [`AskError::was_delivered`] tells whether it may have run.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum AskError {
    /// The deadline passed.
    #[non_exhaustive]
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
    Deadlock {
        /// Who waits for whom, from the asker round to the asker.
        cycle: Vec<String>,
    },
    /// The name fits no request of the plugin, or several.
    #[non_exhaustive]
    UnknownRoute {
        /// The name as it was given.
        target: String,
        /// The plugin's requests and notices.
        routes: String,
    },
    /// The request could not wait, and the mailbox has used up its overdraft.
    #[non_exhaustive]
    Overdrawn {
        /// The full plugin.
        target: String,
        /// The engine's [overdraft limit](crate::EngineBuilder::overdraft).
        limit: usize,
    },
    /// The ek-event bus has stopped, so named mail cannot travel.
    BusStopped,
    /// The engine is closing, or the producer that asked was told to stop.
    Stopped,
    /// `.wait()` was called on a shared worker, where it would hold up other plugins.
    #[non_exhaustive]
    WouldBlock {
        /// The plugin asked.
        target: String,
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
            SendError::WouldBlock { target } => Self::WouldBlock { target },
            SendError::BusStopped => Self::BusStopped,
            SendError::Stopped => Self::Stopped,
            SendError::Full { .. } | SendError::ReservedTopic(_) => {
                unreachable!("an ask waits for room and has no topic")
            }
        }
    }
}

/// Why the engine could not start, find, add, remove, settle or close.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum PluginError {
    /// The name breaks the rule for names.
    IllegalName(String),
    /// Two plugins on one bus have this name.
    #[non_exhaustive]
    Duplicate {
        /// The name.
        name: String,
        /// Which two they are.
        plugins: String,
    },
    /// Nothing in the engine meets a dependency.
    #[non_exhaustive]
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
    Ambiguous {
        /// The type or service.
        wanted: String,
        /// The plugins that fit.
        candidates: Vec<String>,
    },
    /// These plugins depend on each other, from the first round to the first.
    DepCycle(Vec<String>),
    /// The engine has no plugin of this name or type, or no provider of this service.
    UnknownName(String),
    /// The plugin cannot be used in the way that was asked for.
    #[non_exhaustive]
    Invalid {
        /// The plugin.
        plugin: String,
        /// What is wrong, and how to mend it.
        problem: String,
    },
    /// The configuration file cannot be read, or has a mistake.
    #[cfg(feature = "config")]
    #[non_exhaustive]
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
    Unheard {
        /// The publisher.
        plugin: String,
        /// The type.
        event: String,
    },
    /// All that [`check`](crate::EngineBuilder::check) found. It displays as a line for each.
    Problems(Vec<PluginError>),
    /// A constructor, `on_init` or `on_start` failed, panicked or took too long.
    #[non_exhaustive]
    StartFailed {
        /// The plugin.
        plugin: String,
        /// What happened.
        reason: String,
    },
    /// `settle` gave up. Each entry names a plugin and what it was doing.
    Busy(Vec<String>),
    /// A close or a removal is over, but it left work undone.
    Unfinished(Vec<Undone>),
    /// The operation was called from a plugin, and would have to wait for that plugin.
    FromInside(&'static str),
    /// The supplied ek-event bus has been stopped, and cannot start again.
    BusStopped,
    /// The engine is closing, or has closed.
    Stopped,
}

/// One thing that a close or a removal left undone.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Undone {
    /// The plugin, or a producer of its, did not return in time. Its thread was left behind.
    #[non_exhaustive]
    Stuck {
        /// The plugin.
        plugin: String,
        /// Where it is stuck.
        doing: String,
    },
    /// Accepted mail was not handled.
    #[non_exhaustive]
    Unhandled {
        /// The plugin.
        plugin: String,
        /// How many messages, one that is still running included.
        count: u64,
    },
    /// Events on a supplied bus were still waiting behind other handlers, and were not delivered.
    BusBusy,
    /// `on_stop` returned an error or panicked, or the plugin's `Drop` panicked.
    #[non_exhaustive]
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
