//! A snapshot of every plugin's state and counts.

use std::ops::{Deref, Index};

use super::registry::Entry;
use crate::mailbox::Counts;
use crate::worker::PluginState;

/// Every plugin of an engine. Index it by name: `engine.stats()["risk"].handled`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The plugins, in the order they started.
    pub plugins: Vec<PluginStats>,
}

/// One plugin. It derefs to its [`Counts`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PluginStats {
    /// Its name.
    pub name: String,
    /// Its state. A pool is running while any instance is.
    pub state: PluginState,
    /// The sums over its instances.
    pub counts: Counts,
    /// Each instance's own state and counts.
    pub instances: Vec<(PluginState, Counts)>,
}

impl Stats {
    /// The plugin of this name.
    pub fn get(&self, name: &str) -> Option<&PluginStats> {
        self.plugins.iter().find(|plugin| plugin.name == name)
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

impl Entry {
    pub(super) fn stats(&self) -> PluginStats {
        let instances: Vec<_> =
            self.instances.iter().map(|it| (it.state(), it.mailbox.counts())).collect();
        let counts = instances.iter().map(|&(_, counts)| counts).sum();
        PluginStats { name: self.name().to_string(), state: self.state(), counts, instances }
    }
}
