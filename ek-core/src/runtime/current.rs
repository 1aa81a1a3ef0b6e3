//! Who is running on this thread: an instance, a producer, or the application.
//!
//! Stubs carry no identity. This is how a send knows that it is addressed to its own sender, that
//! it comes from inside a closing engine, or that it must not block.

use std::cell::{Cell, OnceCell};
use std::num::NonZeroU64;

use super::stop::{Pause, StopToken};
use crate::sync::{EngineId, InstanceId, Part, PluginId, thread_local_const};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Code that no engine runs.
    Outside,
    /// A thread from `ctx.spawn`.
    Producer,
    /// A thread that no engine runs, while it makes a call that came from a plugin's `ctx`.
    Helper {
        /// Whether a hook or handler is known to be waiting for it.
        is_awaited: bool,
    },
    /// An instance that may block, or a task.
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
    /// The mail in hand was set off by a timer, and so is all that it leads to.
    pub(crate) is_background: bool,
    /// The instance, or the part of it that this is.
    pub(crate) instance: Option<InstanceId>,
    /// Tells one task or concurrent handler of an instance from the others.
    pub(crate) member: Option<NonZeroU64>,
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

    /// Whether this is a hook, a handler or a task.
    pub(crate) fn is_instance(self) -> bool {
        !matches!(self, Self::Outside | Self::Producer | Self::Helper { .. })
    }
}

impl Current {
    pub(crate) const OUTSIDE: Self = Self {
        role: Role::Outside,
        worker: None,
        is_background: false,
        instance: None,
        member: None,
        plugin: None,
        engine: None,
    };

    #[inline]
    pub(crate) fn get() -> Self {
        CURRENT.with(Cell::get)
    }

    /// The instance whose hook or handler this is, concurrent or not.
    pub(crate) fn handler(self) -> Option<InstanceId> {
        let whole = self.instance?.whole();
        [whole, whole.part(Part::ConcurrentHandlers)].contains(&self.instance?).then_some(whole)
    }

    /// One field alone, which keeps the making of a call small enough to be inlined.
    #[inline]
    pub(crate) fn in_background() -> bool {
        CURRENT.with(|current| current.get().is_background)
    }

    #[inline]
    pub(crate) fn set(self) {
        CURRENT.with(|current| current.set(self));
    }

    /// Is this for as long as `work` takes.
    #[inline]
    pub(crate) fn during<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Current);
        impl Drop for Restore {
            fn drop(&mut self) {
                self.0.set();
            }
        }
        let _outer = Restore(CURRENT.with(|current| current.replace(self)));
        work()
    }

    /// Makes this thread a producer, which `stop` can cut off.
    pub(crate) fn become_producer(self, stop: StopToken) {
        PRODUCER_STOP.with(|slot| {
            slot.get_or_init(|| stop);
        });
        Self { role: Role::Producer, ..self }.set();
    }

    /// If this is a producer, stops the clock of its grace until the result is dropped.
    pub(crate) fn pause_grace(&self) -> Option<Pause> {
        if self.role != Role::Producer {
            return None;
        }
        PRODUCER_STOP.try_with(|stop| stop.get().map(StopToken::pause_grace)).ok()?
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
