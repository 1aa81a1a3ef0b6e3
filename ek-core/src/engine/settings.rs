//! What the application has said on the builder, apart from which plugins there are.

use std::any::TypeId;
use std::collections::HashMap;
use std::time::Duration;

use crate::config::ConfigFile;
use crate::mailbox::Limits;
use crate::plugin::Placement;
use crate::runtime::cores;

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) measure_latency: bool,
    pub(super) under_test: bool,
    pub(super) limits: Limits,
    pub(super) start_timeout: Duration,
    pub(super) settle_timeout: Duration,
    pub(super) close_timeout: Duration,
    pub(super) alarm_after: Duration,
    pub(super) workers: usize,
    pub(super) overrides: HashMap<String, Override>,
    pub(super) file: Option<ConfigFile>,
    /// The plugins that the file has taken out, sorted.
    pub(super) switched_off: Vec<String>,
    /// The plugin chosen for a type or service that several have.
    pub(super) chosen: HashMap<TypeId, (&'static str, String)>,
}

/// What the application has said about one plugin, over what its type says.
#[derive(Clone, Default)]
pub(super) struct Override {
    pub(super) mailbox: Option<usize>,
    pub(super) pool: Option<usize>,
    pub(super) placement: Option<Placement>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            measure_latency: false,
            under_test: false,
            limits: Limits::default(),
            start_timeout: Duration::from_secs(30),
            settle_timeout: Duration::from_secs(30),
            close_timeout: Duration::from_secs(30),
            alarm_after: Duration::from_secs(5),
            workers: cores(),
            overrides: HashMap::new(),
            file: None,
            switched_off: Vec::new(),
            chosen: HashMap::new(),
        }
    }
}
