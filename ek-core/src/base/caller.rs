//! Who is running on this thread: a plugin, a producer, or the application.
//!
//! Stubs carry no identity. This is how a send knows that it is addressed to its own sender, that
//! it comes from inside a closing engine, or that it must not block.

use std::cell::{Cell, OnceCell};

use super::stop::StopToken;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Any thread that no engine owns.
    Outside,
    /// A plugin on a thread of its own.
    Thread,
    /// A plugin on the shared worker with this index.
    Shared(u32),
    Producer,
}

/// The ids of the running instance, its plugin and its engine; zero for what does not apply.
#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub(crate) role: Role,
    pub(crate) instance: u64,
    pub(crate) plugin: u64,
    pub(crate) engine: u64,
}

thread_local! {
    static CALLER: Cell<Caller> = const { Cell::new(Caller::OUTSIDE) };
    static STOP: OnceCell<StopToken> = const { OnceCell::new() };
}

impl Caller {
    const OUTSIDE: Self = Self { role: Role::Outside, instance: 0, plugin: 0, engine: 0 };

    #[inline]
    pub(crate) fn current() -> Self {
        CALLER.get()
    }

    #[inline]
    pub(crate) fn enter(self) {
        CALLER.set(self);
    }

    /// Makes this thread a producer, which `stop` can cut off.
    pub(crate) fn enter_producer(plugin: u64, engine: u64, stop: StopToken) {
        STOP.with(|slot| {
            slot.get_or_init(|| stop);
        });
        Self { role: Role::Producer, instance: 0, plugin, engine }.enter();
    }

    /// Whether a send from this thread is not bound to fail.
    #[inline(always)]
    pub(crate) fn may_send(blocking: bool) -> bool {
        match CALLER.try_with(|it| it.get().role) {
            Ok(Role::Producer) => !Self::current().is_cut_off(),
            role => !(blocking && matches!(role, Ok(Role::Shared(_)))),
        }
    }

    /// Whether this is a producer that may no longer send.
    #[inline]
    pub(crate) fn is_cut_off(self) -> bool {
        let cut = |slot: &OnceCell<StopToken>| slot.get().is_some_and(StopToken::is_cut_off);
        self.role == Role::Producer && STOP.try_with(cut).unwrap_or(true)
    }
}
