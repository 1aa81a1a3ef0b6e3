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

#[cfg(feature = "inspect")]
impl PluginId {
    pub(crate) fn number(self) -> u64 {
        self.0.get()
    }
}

/// One instance, or a [`Part`] of one. A bus thread has one too, and so has a call that starts
/// plugins, since instances can wait for those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct InstanceId(NonZeroU64);

/// What works for an instance, and can wait while the instance itself does not.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Tasks = 1,
    ConcurrentHandlers,
    Producers,
    /// Threads that the engine did not start, and that use the instance's stubs.
    Helpers,
}

/// The ids of one plugin's instances.
#[derive(Clone, Copy)]
pub(crate) struct InstanceIds {
    first: InstanceId,
    count: usize,
}

impl InstanceId {
    /// No id is smaller.
    pub(crate) const MIN: Self = Self(NonZeroU64::MIN);
    /// No id is greater.
    pub(crate) const MAX: Self = Self(NonZeroU64::MAX);

    /// How far apart instances are, to leave room for their parts.
    const STEP: u64 = 8;

    pub(crate) fn new() -> Self {
        InstanceIds::new(1).first
    }

    pub(crate) fn part(self, part: Part) -> Self {
        self.plus(part as u64)
    }

    /// The instance that this is, or is a part of.
    pub(crate) fn whole(self) -> Self {
        Self::MIN.plus((self.0.get() - 1) / Self::STEP * Self::STEP)
    }

    fn plus(self, offset: u64) -> Self {
        Self(self.0.saturating_add(offset))
    }
}

impl InstanceIds {
    pub(crate) fn new(count: usize) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let offset = NEXT.fetch_add(count as u64 * InstanceId::STEP, Relaxed);
        Self { first: InstanceId::MIN.plus(offset), count }
    }

    pub(crate) fn only(first: InstanceId) -> Self {
        Self { first, count: 1 }
    }

    pub(crate) fn is_pool(self) -> bool {
        self.count > 1
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = InstanceId> {
        (0..self.count as u64).map(move |index| self.first.plus(index * InstanceId::STEP))
    }
}
