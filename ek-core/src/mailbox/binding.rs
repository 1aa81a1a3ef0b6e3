//! Which key a mailbox of a keyed plugin is serving. This is plain data, behind a lock of its own.

use std::any::Any;

use crate::message::AnyKey;
use crate::sync::SpinLock;

pub(super) type BindingCell = Option<Box<SpinLock<Binding>>>;

#[derive(Default)]
pub(super) struct Binding {
    pub(super) key: Option<AnyKey>,
    /// What the key has brought, until the actor takes it.
    pub(super) arrival: Option<Arrival>,
    pub(super) is_retiring: bool,
    /// The stored state is to go with the instance.
    pub(super) erases: bool,
}

/// An instance that is live, and has no mailbox.
pub(crate) struct Dormant {
    pub(crate) value: Box<dyn Any + Send>,
    /// The store's group that its state is on disk with.
    pub(crate) saved_in: u64,
}

/// It holds the key's instance, unless that has yet to be made.
pub(crate) struct Arrival(pub(crate) Option<Dormant>);
