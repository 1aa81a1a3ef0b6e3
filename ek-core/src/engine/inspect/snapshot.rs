//! What a snapshot holds.

use std::ops::{Deref, Index};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::engine::stats::PluginStats;

/// An engine at one moment. Index it by a plugin's name. With the `serde` feature it serialises.
///
/// Counts and times are totals that only grow, so take the difference of two snapshots for a rate.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Snapshot {
    /// How far the engine has got.
    pub phase: EnginePhase,
    /// The plugins, in the order they started.
    pub plugins: Vec<PluginSnapshot>,
    /// Each pair that is wired together, or has been seen to send or to wait.
    pub edges: Vec<Edge>,
    /// How many events were published or put when nobody at all subscribed to them.
    pub unheard: u64,
}

/// Where an engine is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub enum EnginePhase {
    /// Some plugins have yet to start.
    Starting,
    /// `start` has succeeded.
    Running,
    /// A close has begun.
    Closing,
    /// Every plugin has stopped, or has been left behind.
    Closed,
}

/// The little that a health check needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// How far the engine has got.
    pub phase: EnginePhase,
    /// How many plugins are [stuck](PluginSnapshot::is_stuck).
    pub stuck: usize,
    /// How many are quarantined.
    pub quarantined: usize,
}

/// One plugin. It derefs to its [`PluginStats`].
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PluginSnapshot {
    /// A plugin keeps this through a replacement. One that is added later under the same name has another.
    pub id: u64,
    /// Its name, version, state, counts and routes.
    pub stats: PluginStats,
    /// The name of its type, without paths.
    pub type_name: String,
    /// Whether it only [watches the others](crate::Options::observer), as the log does.
    pub is_observer: bool,
    /// How many messages each of its mailboxes holds.
    pub capacity: u64,
    /// How many are waiting in them all.
    pub depth: u64,
    /// How many are waiting in the fullest. An overdraft takes this past `capacity`.
    pub fullest: u64,
    /// What up to eight of its busy instances are doing, such as "in `tick`, waiting for a reply from `risk`".
    pub doing: Vec<String>,
    /// Whether it has finished nothing for [`alarm_after`](crate::EngineBuilder::alarm_after), while in a handler or a hook.
    /// It is not stuck if it is waiting for another plugin, or if it has only tasks and concurrent handlers and no mail waits.
    pub is_stuck: bool,
    /// The last error or panic of a handler, hook or producer.
    pub last_failure: Option<Failure>,
    /// What has been [measured](crate::inspect::Inspector::measure).
    pub measured: Measured,
}

/// An error or a panic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Failure {
    /// When it happened.
    pub at: SystemTime,
    /// What was logged, up to 2 KiB.
    pub text: String,
}

/// What a plugin has done while its engine was being [measured](crate::inspect::Inspector::measure).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Measured {
    /// For how long it has been measured.
    pub time: Duration,
    /// For how much of that it was in a handler or a hook, and was not waiting for another plugin. Tasks and concurrent
    /// handlers count by the share of their limit that is in use. A pool has the mean of its instances, and a keyed
    /// plugin the mean of the keys that are at work.
    pub busy: Duration,
    /// The same, for when it was waiting for room in a plugin's mailbox, or for a reply.
    pub blocked: Duration,
    /// How many of its messages were timed. Under light traffic that is all of them.
    pub timed: u64,
    /// How long those spent in a mailbox, together.
    pub in_mailbox: Duration,
    /// How long their handlers took, together. A message of a batch has the whole batch's time.
    pub in_handler: Duration,
}

/// The mail from one plugin to another, while the engine was being [measured](crate::inspect::Inspector::measure).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Edge {
    /// The sender. `None` stands for the application, and any other code that is outside the engine.
    pub from: Option<Arc<str>>,
    /// The receiver.
    pub to: Arc<str>,
    /// Whether the sender depends on the receiver, or publishes a type that the receiver takes from it.
    pub is_wired: bool,
    /// How many requests, notices and events were let in.
    pub messages: u64,
    /// For how long the sender was waiting for room in a mailbox.
    pub waited_for_room: Duration,
    /// For how long it was waiting for a reply.
    pub waited_for_reply: Duration,
}

impl Snapshot {
    /// The plugin of this name.
    pub fn get(&self, name: &str) -> Option<&PluginSnapshot> {
        self.plugins.iter().find(|plugin| plugin.name == name)
    }

    /// The edge from one plugin, or from the application, to another.
    pub fn edge(&self, from: Option<&str>, to: &str) -> Option<&Edge> {
        self.edges.iter().find(|edge| edge.from.as_deref() == from && &*edge.to == to)
    }
}

impl Index<&str> for Snapshot {
    type Output = PluginSnapshot;

    /// Panics if there is no such plugin.
    fn index(&self, name: &str) -> &PluginSnapshot {
        self.get(name).unwrap_or_else(|| panic!("the engine has no plugin {name:?}"))
    }
}

impl Deref for PluginSnapshot {
    type Target = PluginStats;

    fn deref(&self) -> &PluginStats {
        &self.stats
    }
}
