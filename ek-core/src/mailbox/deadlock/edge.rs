//! One wait, as an edge of the graph.

use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::mailbox::Front;
use crate::mailbox::shared::Mailbox;
use crate::mailbox::waiters::WaiterId;
use crate::message::oneshot;
use crate::sync::InstanceId;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub(super) waiter: InstanceId,
    pub(super) target: InstanceId,
    pub(super) kind: Kind,
    pub(super) serial: u64,
}

/// What can end a wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// The target, or an overdraft.
    Room,
    /// Only the target, or another instance of its pool.
    Certain,
    /// Something that the engine cannot see, such as a thread that has been given the `Reply`.
    Uncertain,
}

pub(super) struct Edge {
    /// Which task or concurrent handler is waiting, if the waiter is made of those.
    pub(super) member: Option<NonZeroU64>,
    pub(super) awaited: Awaited,
}

pub(super) enum Awaited {
    Room(Arc<Mailbox>, WaiterId),
    Reply(Arc<Mailbox>, Request),
    /// A handler that the waiter is running in place.
    InPlace(Arc<Mailbox>),
    /// An instance's start or stop, or the draining of a bus.
    Change(Arc<Mailbox>),
    /// Whoever is starting plugins.
    Starter,
    /// The tasks, handlers or producers that the target is made of. The wait can never end if this
    /// many of them never do.
    Members(usize),
    /// The same, for an instance whose next message must wait for its concurrent handlers. It lasts only
    /// while that message is there and wanted.
    Handlers(usize, Arc<Mailbox>, Front),
    /// The same, for an instance that is at its limit of tasks.
    FewerTasks(usize),
    /// Nothing. This leads a search on from an instance to its concurrent handlers.
    Owned,
    /// Room that a key is waiting for, as the gate of its plugin waits for it. It is the key's own wait that ends it.
    RoomForKey(Arc<Mailbox>),
    /// A part that the waiter may be waiting for, until it has made more than this progress.
    Suspected(Arc<Mailbox>, u64),
}

/// A request that has been accepted.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) asker: oneshot::Sender,
    pub(crate) has_priority: bool,
    /// It may yet be moved to another instance of its pool.
    pub(crate) is_movable: bool,
    /// Whether the waiter is known to be held up by it. A helper thread may not be holding up anyone.
    pub(crate) is_certain: bool,
}

impl Key {
    pub(super) fn first_of(waiter: InstanceId, target: InstanceId) -> Self {
        Self { waiter, target, kind: Kind::Room, serial: 0 }
    }

    /// All the keys of one waiter.
    pub(super) fn all_of(waiter: InstanceId) -> RangeInclusive<Self> {
        let last =
            Self { waiter, target: InstanceId::MAX, kind: Kind::Uncertain, serial: u64::MAX };
        Self::first_of(waiter, InstanceId::MIN)..=last
    }

    /// The key that follows all with the same waiter, target and kind.
    pub(super) fn after_group(self) -> Self {
        Self { serial: u64::MAX, ..self }
    }

    pub(super) fn uncertain(self) -> Self {
        Self { kind: Kind::Uncertain, ..self }
    }
}

impl Awaited {
    /// The mailbox that is waited for.
    pub(super) fn mailbox(&self) -> Option<&Arc<Mailbox>> {
        match self {
            Self::Room(mailbox, _)
            | Self::Reply(mailbox, _)
            | Self::InPlace(mailbox)
            | Self::Change(mailbox) => Some(mailbox),
            _ => None,
        }
    }

    pub(super) fn is_live(&self) -> bool {
        match self {
            Self::Room(mailbox, waiter) => mailbox.is_waiting(*waiter),
            Self::Reply(_, request) => request.asker.is_wanted(),
            Self::Handlers(_, mailbox, Front { asker: Some(asker), .. }) => {
                let can_move = mailbox.config.instances.is_pool();
                asker.is_wanted() && (!can_move || mailbox.can_withdraw(*asker))
            }
            Self::Suspected(mailbox, progress) => mailbox.progress() == *progress,
            _ => true,
        }
    }

    /// Whether the waiter takes priority mail meanwhile.
    pub(super) fn lets_priority_pass(&self) -> bool {
        match self {
            Self::FewerTasks(_) => true,
            Self::Handlers(.., next) => !next.is_urgent,
            _ => false,
        }
    }

    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Room(..) => Kind::Room,
            Self::Reply(_, it) if !it.is_certain || it.asker.is_deferred() => Kind::Uncertain,
            Self::Suspected(..) => Kind::Uncertain,
            _ => Kind::Certain,
        }
    }
}
