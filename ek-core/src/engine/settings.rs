//! What the application has said on the builder, apart from which plugins there are.

use std::any::TypeId;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use crate::config::Given;
use crate::mailbox::Limits;
use crate::plugin::Placement;
use crate::runtime::cores;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) measure_latency: bool,
    pub(super) under_test: bool,
    pub(super) has_store: bool,
    pub(super) limits: Limits,
    pub(super) start_timeout: Duration,
    pub(super) settle_timeout: Duration,
    pub(super) close_timeout: Duration,
    pub(super) alarm_after: Duration,
    pub(super) workers: usize,
    pub(super) overrides: HashMap<String, Override>,
    /// The plugins that are to be added while the engine runs.
    pub(super) later: BTreeSet<String>,
    /// The plugin chosen for a type or service that several have.
    pub(super) chosen: HashMap<TypeId, (&'static str, String)>,
}

/// What the application has said about one plugin, over what its type says.
#[derive(Clone, Default)]
pub(super) struct Override {
    pub(super) mailbox: Option<usize>,
    pub(super) pool: Option<usize>,
    pub(super) live: Option<usize>,
    pub(super) placement: Option<Placement>,
    /// `None` if it takes events from anyone.
    pub(super) inputs: Option<Names>,
    pub(super) uses: Option<Names>,
    pub(super) config: Option<Given>,
}

pub(super) type Names = Arc<[Arc<str>]>;

pub(super) fn names(names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<Names> {
    Some(names.into_iter().map(|name| name.as_ref().into()).collect())
}

impl Override {
    /// This, and `other` where this is silent.
    pub(super) fn or(self, other: Option<&Self>) -> Self {
        let other = other.cloned().unwrap_or_default();
        Self {
            mailbox: self.mailbox.or(other.mailbox),
            pool: self.pool.or(other.pool),
            live: self.live.or(other.live),
            placement: self.placement.or(other.placement),
            inputs: self.inputs.or(other.inputs),
            uses: self.uses.or(other.uses),
            config: self.config.or(other.config),
        }
    }
}

impl Settings {
    /// How often the watchdog looks.
    pub(super) fn watchdog_tick(&self) -> Duration {
        (self.alarm_after / 5).clamp(Duration::from_millis(1), Duration::from_secs(1))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            measure_latency: false,
            under_test: false,
            has_store: false,
            limits: Limits::default(),
            start_timeout: Duration::from_secs(30),
            settle_timeout: Duration::from_secs(30),
            close_timeout: Duration::from_secs(30),
            alarm_after: Duration::from_secs(5),
            workers: cores(),
            overrides: HashMap::new(),
            later: BTreeSet::new(),
            chosen: HashMap::new(),
        }
    }
}
