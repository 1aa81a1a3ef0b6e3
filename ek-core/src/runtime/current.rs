//! Who is running on this thread: an instance, a producer, or the application.
//!
//! Stubs carry no identity. This is how a send knows that it is addressed to its own sender, that
//! it comes from inside a closing engine, or that it must not block.

use std::cell::{Cell, OnceCell};

use super::stop::StopToken;
use crate::sync::{EngineId, InstanceId, PluginId, thread_local_const};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Code that no engine runs.
    Outside,
    /// A thread from `ctx.spawn`.
    Producer,
    /// An instance that may block.
    Blocking,
    /// A `shared` instance, which may not.
    Shared,
    /// An `inline` handler without `ctx`, which may not either.
    Leaf,
}

#[derive(Clone, Copy)]
pub(crate) struct Current {
    pub(crate) role: Role,
    /// The index of the shared worker that the instance is pinned to.
    pub(crate) worker: Option<u16>,
    pub(crate) instance: Option<InstanceId>,
    pub(crate) plugin: Option<PluginId>,
    pub(crate) engine: Option<EngineId>,
}

thread_local_const! {
    static CURRENT: Cell<Current> = Cell::new(Current::OUTSIDE);
}

thread_local!(static PRODUCER_STOP: OnceCell<StopToken> = const { OnceCell::new() });

impl Role {
    #[inline]
    pub(crate) fn may_block(self) -> bool {
        !matches!(self, Self::Shared | Self::Leaf)
    }

    /// Whether this is a hook or a handler.
    pub(crate) fn is_instance(self) -> bool {
        !matches!(self, Self::Outside | Self::Producer)
    }
}

impl Current {
    pub(crate) const OUTSIDE: Self =
        Self { role: Role::Outside, worker: None, instance: None, plugin: None, engine: None };

    #[inline]
    pub(crate) fn get() -> Self {
        CURRENT.with(Cell::get)
    }

    #[inline]
    pub(crate) fn set(self) {
        CURRENT.with(|current| current.set(self));
    }

    /// Makes this thread a producer, which `stop` can cut off.
    pub(crate) fn become_producer(plugin: PluginId, engine: EngineId, stop: StopToken) {
        PRODUCER_STOP.with(|slot| {
            slot.get_or_init(|| stop);
        });
        Self { role: Role::Producer, plugin: Some(plugin), engine: Some(engine), ..Self::OUTSIDE }
            .set();
    }

    /// Whether this is a producer that may no longer send.
    #[inline]
    pub(crate) fn is_cut_off(&self) -> bool {
        self.role == Role::Producer && is_producer_cut_off()
    }
}

#[inline(never)]
fn is_producer_cut_off() -> bool {
    PRODUCER_STOP.try_with(|stop| stop.get().is_some_and(StopToken::is_cut_off)).unwrap_or(true)
}
