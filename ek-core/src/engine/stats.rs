//! A snapshot of every plugin's state and counts, and the table that it prints as.

use std::fmt;
use std::ops::{Deref, Index};
use std::time::Duration;

use crate::error::escaped;
use crate::mailbox::{Counts, PluginState};

/// Every plugin of an engine. Index it by name: `engine.stats()["risk"].handled`. It displays as a
/// table, and with the `serde` feature it serialises.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// The plugins, in the order they started.
    pub plugins: Vec<PluginStats>,
    /// How many events were published or put when nobody at all subscribed to them.
    pub unheard: u64,
}

/// One plugin. It derefs to its [`Counts`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PluginStats {
    /// Its name.
    pub name: String,
    /// Its version, which is its crate's unless it states another. It is empty if it has none.
    pub version: &'static str,
    /// Its state. A pool is running while any instance is.
    pub state: PluginState,
    /// The sums over its instances.
    pub counts: Counts,
    /// How many [tasks](crate::Ctx::task) are under way. They are among `queued` too.
    pub tasks: u64,
    /// The most messages seen waiting in one of its mailboxes. That is sampled whenever the plugin
    /// fetches mail or a sender finds no room, so a brief peak may have been up to twice as high.
    pub peak: u64,
    /// How long senders have waited for room in its mailboxes, over all waits that have ended.
    pub waited: Duration,
    /// Each instance's own state and counts.
    pub instances: Vec<(PluginState, Counts)>,
    /// `None` unless it is keyed. Then `instances` has one entry, with the sums.
    pub keys: Option<KeyStats>,
    /// Its handlers, in the order they are declared.
    pub routes: Vec<RouteStats>,
}

/// The instances of a keyed plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct KeyStats {
    /// How many there are now.
    pub live: u64,
    /// How many have been made or loaded.
    pub created: u64,
    /// How many have ended, for whatever reason.
    pub retired: u64,
}

/// One handler, over all of a plugin's instances. Each count is its share of that in [`Counts`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RouteStats {
    /// The handler's name.
    pub name: &'static str,
    /// Let into a mailbox.
    pub accepted: u64,
    /// The handler returned.
    pub handled: u64,
    /// The handler panicked or failed.
    pub failed: u64,
    /// The asker had given up.
    pub expired: u64,
    /// Dropped on overflow.
    pub dropped: u64,
    /// Dead letters.
    pub dead: u64,
    /// Waiting, or being handled now.
    pub queued: u64,
    /// How long the handler takes, if it has run in an engine that measures that.
    pub latency: Option<Latency>,
}

/// How long a handler has taken since the start, to within 1%. It leaves out time in the mailbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Latency {
    /// The median.
    pub p50: Duration,
    /// The 99th percentile.
    pub p99: Duration,
    /// The longest.
    pub max: Duration,
}

impl Stats {
    /// The plugin of this name.
    pub fn get(&self, name: &str) -> Option<&PluginStats> {
        self.plugins.iter().find(|plugin| plugin.name == name)
    }
}

impl PluginStats {
    /// The handler of this name.
    pub fn route(&self, name: &str) -> Option<&RouteStats> {
        self.routes.iter().find(|route| route.name == name)
    }
}

impl Index<&str> for Stats {
    type Output = PluginStats;

    /// Panics if there is no such plugin.
    fn index(&self, name: &str) -> &PluginStats {
        self.get(name).unwrap_or_else(|| panic!("the engine has no plugin {name:?}"))
    }
}

impl Deref for PluginStats {
    type Target = Counts;

    fn deref(&self) -> &Counts {
        &self.counts
    }
}

impl RouteStats {
    pub(super) fn new(name: &'static str, counts: Counts, latency: Option<Latency>) -> Self {
        let Counts { accepted, handled, failed, expired, dropped, dead, queued, .. } = counts;
        Self { name, accepted, handled, failed, expired, dropped, dead, queued, latency }
    }

    /// The counts that never fall, in the order of [`COUNT_NAMES`].
    pub(super) fn totals(&self) -> [u64; 6] {
        [self.accepted, self.handled, self.failed, self.expired, self.dropped, self.dead]
    }

    /// The cells of its row that follow the name and the state.
    fn cells(&self) -> impl Iterator<Item = String> + use<> {
        self.totals().into_iter().chain([self.queued]).map(|count| count.to_string())
    }
}

pub(super) const COUNT_NAMES: [&str; 6] =
    ["accepted", "handled", "failed", "expired", "dropped", "dead"];

impl Stats {
    fn table(&self) -> Vec<Vec<String>> {
        let mut heading = [&["plugin", "state"], &COUNT_NAMES[..]].concat();
        heading.extend(["queued", "refused", "tasks", "peak", "waited", "restarts", "version"]);
        if self.plugins.iter().any(|plugin| plugin.keys.is_some()) {
            heading.extend(["live", "created", "retired"]);
        }
        let plain_columns = heading.len();
        if self.plugins.iter().flat_map(|it| &it.routes).any(|route| route.latency.is_some()) {
            heading.extend(["p50", "p99", "max"]);
        }
        let mut rows = vec![heading.into_iter().map(str::to_owned).collect()];
        for plugin in &self.plugins {
            let mut row = vec![plugin.name.clone(), plugin.state.to_string()];
            row.extend(RouteStats::new("", plugin.counts, None).cells());
            row.extend([plugin.refused, plugin.tasks, plugin.peak].map(|count| count.to_string()));
            row.push(format!("{:.1?}", plugin.waited));
            row.push(plugin.restarts.to_string());
            row.push(escaped(plugin.version).to_string());
            row.extend(
                plugin
                    .keys
                    .iter()
                    .flat_map(|it| [it.live, it.created, it.retired])
                    .map(|it| it.to_string()),
            );
            rows.push(row);
            for route in &plugin.routes {
                let mut row = vec![format!("  {}", escaped(route.name)), String::new()];
                row.extend(route.cells());
                if let Some(Latency { p50, p99, max }) = route.latency {
                    row.resize(plain_columns, String::new());
                    row.extend([p50, p99, max].map(|time| format!("{time:.1?}")));
                }
                rows.push(row);
            }
        }
        rows
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.table();
        let mut widths = vec![0; rows[0].len()];
        for row in &rows {
            for (cell, width) in row.iter().zip(&mut widths) {
                *width = cell.chars().count().max(*width);
            }
        }
        for row in &rows {
            for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
                match column {
                    0 => write!(f, "{cell:width$}")?,
                    1 => write!(f, "  {cell:width$}")?,
                    _ => write!(f, "  {cell:>width$}")?,
                }
            }
            writeln!(f)?;
        }
        writeln!(f, "events with no subscriber: {}", self.unheard)
    }
}
