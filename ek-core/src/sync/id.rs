//! Ids that are unique in the process. Later ones are greater.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A number that nothing else in this process has had.
pub(crate) fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(NonZeroU64);

        impl $name {
            pub(crate) fn new() -> Self {
                Self(NonZeroU64::MIN.saturating_add(next_serial()))
            }
        }
    };
}

id! {
    /// One engine.
    EngineId
}

id! {
    /// One plugin. The instances of a pool share it.
    PluginId
}

id! {
    /// One instance. A bus thread has one too, and so has a call that starts plugins, since
    /// instances can wait for those.
    InstanceId
}

impl InstanceId {
    /// No id is smaller.
    pub(crate) const MIN: Self = Self(NonZeroU64::MIN);
}
