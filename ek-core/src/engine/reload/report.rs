//! What a reload has done.

use std::fmt;

/// The names of the plugins that a [`reload`](crate::MainEngine::reload) has changed, and of those that it has
/// left alone. Each list is sorted. It displays as one line.
///
/// *Needs the `config` feature.*
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reloaded {
    /// They are new, or have been switched on.
    pub added: Vec<String>,
    /// They have gone, or have been switched off.
    pub removed: Vec<String>,
    /// They have been stopped and started anew.
    pub replaced: Vec<String>,
    /// They have taken new settings, a new mailbox size or new `inputs` as they ran.
    pub updated: Vec<String>,
    /// The rest.
    pub unchanged: Vec<String>,
}

impl fmt::Display for Reloaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { added, removed, replaced, updated, unchanged } = self;
        let lists =
            [("added", added), ("removed", removed), ("replaced", replaced), ("updated", updated)];
        for (what, names) in lists.into_iter().filter(|(_, names)| !names.is_empty()) {
            write!(f, "{what} {}; ", names.join(", "))?;
        }
        write!(f, "left {} alone", unchanged.len())
    }
}
