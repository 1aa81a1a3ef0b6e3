//! What to run, and with what.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

/// A command with its arguments, environment and settings. In the file, each method is a key of the same name, and
/// the first argument of [`new`](Self::new) is `command`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Program {
    pub(crate) command: PathBuf,
    #[serde(default)]
    pub(crate) args: Vec<String>,
    #[serde(default)]
    pub(crate) env: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) settings: Value,
    #[serde(default = "max_message_bytes")]
    pub(crate) max_message_bytes: usize,
    #[serde(default = "start_timeout", deserialize_with = "ek_core::duration")]
    pub(crate) start_timeout: Duration,
    #[serde(default = "stop_timeout", deserialize_with = "ek_core::duration")]
    pub(crate) stop_timeout: Duration,
    #[serde(default, deserialize_with = "some_duration")]
    pub(crate) call_timeout: Option<Duration>,
}

fn some_duration<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    ek_core::duration(from).map(Some)
}

fn max_message_bytes() -> usize {
    16 << 20
}

/// It is less than the engine's own, so that the error can have the child's last words.
fn start_timeout() -> Duration {
    Duration::from_secs(20)
}

fn stop_timeout() -> Duration {
    Duration::from_secs(60)
}

impl Program {
    /// An executable. A name without a folder is looked for on `PATH`. No shell sees it, or its arguments.
    pub fn new(command: impl Into<PathBuf>) -> Self {
        Self {
            command: command.into(),
            args: Vec::new(),
            env: BTreeMap::new(),
            settings: Value::Null,
            max_message_bytes: max_message_bytes(),
            start_timeout: start_timeout(),
            stop_timeout: stop_timeout(),
            call_timeout: None,
        }
    }

    /// Adds an argument. In the file they are the list `args`.
    pub fn arg(mut self, argument: impl Into<String>) -> Self {
        self.args.push(argument.into());
        self
    }

    /// Sets a variable, over those that the child inherits.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Gives the child its settings. For one in Rust they are a table for each of its plugins, by name.
    pub fn settings(self, settings: Value) -> Self {
        Self { settings, ..self }
    }

    /// Sets the size of the largest message, either way. It is at least 4,096. Default: 16 MiB.
    pub fn max_message_bytes(self, max_message_bytes: usize) -> Self {
        Self { max_message_bytes, ..self }
    }

    /// Sets how long the child has to start, before it is killed. Default: 20 s.
    pub fn start_timeout(self, start_timeout: Duration) -> Self {
        Self { start_timeout, ..self }
    }

    /// Sets how long it has to stop, unless the deadline of a close comes first. Default: 60 s.
    pub fn stop_timeout(self, stop_timeout: Duration) -> Self {
        Self { stop_timeout, ..self }
    }

    /// Sets how long it has for one call or one batch of events, before it is killed and started again. That includes
    /// the time that it waits for the host. Default: no limit.
    pub fn call_timeout(self, limit: Duration) -> Self {
        Self { call_timeout: Some(limit), ..self }
    }
}

/// The rest may have secrets.
impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("command", &self.command).finish_non_exhaustive()
    }
}
