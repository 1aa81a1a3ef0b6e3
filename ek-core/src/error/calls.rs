//! Why a send or an ask failed.

use std::time::Duration;

use thiserror::Error;

use super::fault::UserError;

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
    /// The plugin was restarted, which cancels its tasks.
    #[error("it was restarted")]
    Restarted,
    /// The instance for the key could not be made, loaded or started. The next mail tries again.
    #[error("its instance did not start: {0}")]
    StartFailed(String),
    /// The key has no instance, and the plugin is at this limit of live ones.
    #[error("it is at its limit of {0} live instances")]
    TooManyKeys(usize),
    /// The handler has run, but the state that its answer rests on is not on disk. It may get there later.
    #[error("its state could not be saved: {0}")]
    NotSaved(String),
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
    #[error(
        "the mailbox of `{target}` had no room for {after:?}; it is {doing}, with {backlog} queued"
    )]
    Timeout {
        /// The full plugin.
        target: String,
        /// The timeout.
        after: Duration,
        /// How many messages the plugin had waiting or under way.
        backlog: u64,
        /// What it was doing, such as "in `flush`, waiting for a reply from `disk`".
        doing: String,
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
    /// The plugin takes no mail. For a broadcast, that is true of every subscriber.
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
    /// The call's own timeout passed or, if it had none, the plugin made no progress for as long as
    /// the engine's [`ask_timeout`](crate::EngineBuilder::ask_timeout).
    #[non_exhaustive]
    #[error("`{target}` {} within {after:?}; it is {doing}, with {backlog} queued", if *.delivered { "did not answer" } else { "had no room" })]
    Timeout {
        /// The plugin asked.
        target: String,
        /// The timeout.
        after: Duration,
        /// Whether the request reached the mailbox.
        delivered: bool,
        /// How many messages the plugin had waiting or under way.
        backlog: u64,
        /// What it was doing, such as "in `flush`, waiting for a reply from `disk`".
        doing: String,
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
        /// The handler's error, if the cause is [`Failed`](Cause::Failed).
        source: Option<UserError>,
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
            SendError::Timeout { target, after, backlog, doing } => {
                Self::Timeout { target, after, delivered, backlog, doing }
            }
            SendError::TargetGone { target, cause } => {
                Self::TargetGone { target, cause, delivered, source: None }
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
