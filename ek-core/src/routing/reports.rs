//! What an engine broadcasts about itself: log lines, dead letters and changes of plugins.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::error::{Cause, escaped};
use crate::message::{AnyKey, Broadcast, Key, Message, Undelivered};

/// How much a log line matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// What [`write_log`](crate::PluginContext::write_log) writes.
    Info,
    /// Worth a look; nothing has failed.
    Warn,
    /// A failure or an alarm.
    Error,
}

/// The payload of the topic `eLog`. It displays as one line, with control characters escaped.
#[derive(Debug)]
#[non_exhaustive]
pub struct LogRecord {
    /// How much it matters.
    pub level: Level,
    /// The plugin that wrote it, or that it is about.
    pub plugin: String,
    /// The message.
    pub text: String,
    printed: AtomicBool,
    /// It tells of a failure to handle another record. Failing to handle this one is only counted.
    pub(crate) is_echo: bool,
    /// A plugin wrote it, and not the engine.
    #[cfg_attr(not(feature = "simulation"), allow(dead_code))]
    is_written: bool,
}

impl LogRecord {
    pub(crate) fn new(level: Level, plugin: &str, text: String) -> Self {
        Self {
            level,
            plugin: plugin.to_owned(),
            text,
            printed: AtomicBool::new(false),
            is_echo: false,
            is_written: false,
        }
    }

    pub(crate) fn written(level: Level, plugin: &str, text: String) -> Self {
        Self { is_written: true, ..Self::new(level, plugin, text) }
    }

    /// Whether the engine is reporting that something went wrong.
    #[cfg(feature = "simulation")]
    pub(crate) fn is_fault(&self) -> bool {
        self.level == Level::Error && !self.is_written
    }

    /// True once, so that several engines on one bus print a line once between them.
    pub(crate) fn claim(&self) -> bool {
        !self.printed.swap(true, Relaxed)
    }
}

impl fmt::Display for LogRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.level {
            Level::Info => "INFO",
            Level::Warn => "WARN",
            Level::Error => "ERROR",
        };
        write!(f, "{level} {}: {}", self.plugin, escaped(&self.text))
    }
}

/// A message that was accepted and will never be handled, or a task that was cancelled. Subscribe with `#[on_event]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The plugin it was for.
    pub target: String,
    /// The handler it was for.
    pub route: &'static str,
    /// Why it was not handled.
    pub reason: Cause,
    pub(super) payload: Undelivered,
    pub(super) key: Option<AnyKey>,
}

impl DeadLetter {
    /// Takes the payload of a request or notice, so that it can be saved or sent elsewhere. Several
    /// arguments are a tuple. `None` if it is not a `T`, or another subscriber has taken it.
    pub fn take<T: Message>(&self) -> Option<T> {
        self.payload.take()
    }

    /// The key that it was for, if its target is keyed by a `K`.
    pub fn key<K: Key>(&self) -> Option<&K> {
        self.key.as_ref()?.as_any().downcast_ref()
    }

    /// The payload of a broadcast. `None` if it is not a `T`.
    pub fn event<T: Broadcast>(&self) -> Option<Arc<T>> {
        self.payload.event()
    }
}

/// The payload of the topics `ePlugUp`, `ePlugDown` and `ePlugQDown`, and of each with `.<name>`
/// appended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PluginEvent {
    /// The plugin.
    pub name: String,
    /// Why it is down; `None` when it is up.
    pub cause: Option<Cause>,
}
