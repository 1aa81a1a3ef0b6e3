//! A snapshot of every plugin's state and counts, and the table that it prints as.

use std::fmt;
use std::ops::{Deref, Index};
use std::time::Duration;

use super::registry::Entry;
use crate::address::escaped;
use crate::envelope::Kind;
use crate::mailbox::Counts;
use crate::worker::PluginState;

/// Every plugin of an engine. Index it by name: `engine.stats()["risk"].handled`. It displays as a
/// table, and with the `serde` feature it serialises.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// The plugins, in the order they started.
    pub plugins: Vec<PluginStats>,
}

/// One plugin. It derefs to its [`Counts`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PluginStats {
    /// Its name.
    pub name: String,
    /// Its state. A pool is running while any instance is.
    pub state: PluginState,
    /// The sums over its instances.
    pub counts: Counts,
    /// The most messages seen waiting in one of its mailboxes. That is sampled whenever the worker
    /// fetches mail or a sender finds no room, so a brief peak may have been up to twice as high.
    pub peak: u64,
    /// How long senders have waited for room in its mailboxes, over all waits that have ended.
    pub waited: Duration,
    /// Each instance's own state and counts.
    pub instances: Vec<(PluginState, Counts)>,
    /// Its handlers, in the order they are declared.
    pub routes: Vec<RouteStats>,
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

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut heading = "plugin\tstate\taccepted\thandled\tfailed\texpired\tdropped\tdead\tqueued\tpeak\twaited\trestarts".to_owned();
        if self.plugins.iter().any(|plugin| plugin.routes.iter().any(|it| it.latency.is_some())) {
            heading += "\tp50\tp99\tmax";
        }
        let mut rows = vec![heading];
        for PluginStats { name, state, counts, peak, waited, routes, .. } in &self.plugins {
            let Counts {
                accepted, handled, failed, expired, dropped, dead, queued, restarts, ..
            } = counts;
            rows.push(format!("{name}\t{state}\t{accepted}\t{handled}\t{failed}\t{expired}\t{dropped}\t{dead}\t{queued}\t{peak}\t{waited:.1?}\t{restarts}"));
            for RouteStats {
                name,
                accepted,
                handled,
                failed,
                expired,
                dropped,
                dead,
                queued,
                latency,
            } in routes
            {
                let latency = latency.map_or(String::new(), |it| {
                    format!("\t\t\t\t{:.1?}\t{:.1?}\t{:.1?}", it.p50, it.p99, it.max)
                });
                rows.push(format!("  {}\t\t{accepted}\t{handled}\t{failed}\t{expired}\t{dropped}\t{dead}\t{queued}{latency}", escaped(name)));
            }
        }
        let mut widths = [0; 15];
        for row in &rows {
            for (cell, width) in row.split('\t').zip(&mut widths) {
                *width = cell.chars().count().max(*width);
            }
        }
        for row in &rows {
            for (at, cell) in row.split('\t').enumerate() {
                match (at, widths[at]) {
                    (0, width) => write!(f, "{cell:width$}")?,
                    (1, width) => write!(f, "  {cell:width$}")?,
                    (_, width) => write!(f, "  {cell:>width$}")?,
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl Entry {
    /// The sums over its instances.
    pub(super) fn counts(&self) -> Counts {
        self.instances.iter().map(|it| it.mailbox.counts()).sum()
    }

    pub(super) fn stats(&self) -> PluginStats {
        let mut sums = vec![[0; 6]; self.address.routes.len()];
        let (mut instances, mut peak, mut waited) = (Vec::new(), 0, Duration::ZERO);
        for instance in &self.instances {
            let (state, mailbox) = (instance.state(), &instance.mailbox);
            let counts = mailbox.add_by_route(&mut sums);
            (peak, waited) = (peak.max(mailbox.peak()), waited + mailbox.waited());
            instances.push((state, counts));
        }
        let mut routes = Vec::new();
        for (at, [accepted, handled, failed, expired, dropped, dead]) in
            sums.into_iter().enumerate()
        {
            let route = &self.address.routes[at];
            if route.kind != Kind::Watch || accepted > 0 {
                let queued = accepted.saturating_sub(handled + failed + expired + dropped + dead);
                let latency = self.timings.of(at).map(|[p50, p99, max]| Latency { p50, p99, max });
                routes.push(RouteStats {
                    name: route.name,
                    accepted,
                    handled,
                    failed,
                    expired,
                    dropped,
                    dead,
                    queued,
                    latency,
                });
            }
        }
        let counts = instances.iter().map(|&(_, counts)| counts).sum();
        PluginStats {
            name: self.name().to_string(),
            state: self.state(),
            counts,
            peak,
            waited,
            instances,
            routes,
        }
    }
}
