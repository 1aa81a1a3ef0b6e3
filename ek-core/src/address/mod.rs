//! How mail finds a mailbox: by stub, by type, by name and by topic. Nothing here knows how a
//! plugin is built or run.

mod ask;
mod bus;
mod call;
mod channel;
mod delivery;
mod event_thread;
mod fanout;
mod forwarder;
mod handle;
mod hub;
mod link;
mod named;
mod pause;
mod relay;
mod reports;

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

pub(crate) use bus::Bus;
pub use call::{AskCall, SendCall};
pub(crate) use channel::Channel;
pub(crate) use event_thread::{Outlet, WatchKey};
pub(crate) use handle::{Handle, Spares};
pub(crate) use hub::Hub;
pub use link::{Link, Stub};
pub use relay::Relay;
pub(crate) use reports::escaped;
pub use reports::{DeadLetter, Level, LogRecord, PluginEvent};

use crate::base::caller::{Caller, Role};
use crate::base::sync::locked;
use crate::envelope::{Kind, Route};
use crate::mailbox::{Mailbox, Owner};

/// One plugin: its routes, and the mailbox of each instance.
#[repr(C)] // What each send reads comes first.
pub(crate) struct Address {
    pub(crate) instances: Instances,
    /// Addresses made one after another have numbers in a row.
    serial: u32,
    /// A bit for each of the first routes that is plain mail.
    simple: u32,
    pub(crate) owner: Arc<Owner>,
    pub(crate) routes: Arc<[Route]>,
    /// Instance `i` lives on shared worker `i`.
    per_core: bool,
    next_request: AtomicUsize,
    next_notice: AtomicUsize,
    pub(crate) seat: Arc<Seat>,
}

/// A single one is held in place, which saves each send a cache miss.
pub(crate) enum Instances {
    One([Arc<Mailbox>; 1]),
    Pool(Box<[Arc<Mailbox>]>),
}

impl std::ops::Deref for Instances {
    type Target = [Arc<Mailbox>];

    #[inline(always)]
    fn deref(&self) -> &[Arc<Mailbox>] {
        match self {
            Self::One(only) => only,
            Self::Pool(all) => all,
        }
    }
}

/// A name in one engine, and the plugin that has it now. It is how the stubs of a removed plugin
/// find the one added in its place.
#[derive(Default)]
pub(crate) struct Seat(Mutex<Weak<Address>>);

impl Address {
    pub(crate) fn new(
        owner: Owner,
        routes: Arc<[Route]>,
        size: usize,
        per_core: bool,
        seat: Arc<Seat>,
    ) -> Arc<Self> {
        let owner = Arc::new(owner);
        let mailbox = |_| Mailbox::new(owner.clone());
        let instances = match size {
            1 => Instances::One([mailbox(0)]),
            _ => Instances::Pool((0..size).map(mailbox).collect()),
        };
        let (next_request, next_notice) = (AtomicUsize::new(0), AtomicUsize::new(0));
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let serial = SERIAL.fetch_add(1, Relaxed);
        let plain = (0..u32::BITS).zip(routes.iter()).filter(|(_, route)| !route.priority);
        let simple = plain.fold(0, |bits, (index, _)| bits | 1 << index);
        Arc::new(Self {
            owner,
            routes,
            instances,
            per_core,
            serial,
            simple,
            next_request,
            next_notice,
            seat,
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.owner.name
    }

    pub(crate) fn id(&self) -> u64 {
        self.owner.plugin
    }

    pub(crate) fn take_seat(self: &Arc<Self>) {
        *locked(&self.seat.0) = Arc::downgrade(self);
    }

    /// The plugin that has taken this one's seat, and where it has the same route: it must be of
    /// the same type, or provide the same service.
    fn successor(&self, route: u32) -> Option<(Arc<Self>, u32)> {
        let current = locked(&self.seat.0).upgrade().filter(|current| current.id() != self.id())?;
        let origin = self.routes[route as usize].origin;
        let route = current.routes.iter().position(|it| it.origin == origin)?;
        Some((current, route as u32))
    }

    pub(crate) fn is_down(&self) -> bool {
        self.instances.iter().all(|mailbox| mailbox.is_down())
    }

    /// The mailbox for this route, if there is nothing to decide about it.
    #[inline(always)]
    fn simple(&self, route: u32) -> Option<&Mailbox> {
        match &self.instances {
            Instances::One([only]) if self.simple.unbounded_shr(route) & 1 == 1 => Some(only),
            _ => None,
        }
    }

    /// The instance for the next request or notice.
    #[inline]
    fn pick(&self, kind: Kind, key: Option<u64>) -> usize {
        if self.instances.len() == 1 { 0 } else { self.pick_from_pool(kind, key) }
    }

    fn pick_from_pool(&self, kind: Kind, key: Option<u64>) -> usize {
        if let Some(key) = key {
            return self.by_key(key);
        }
        let caller = Caller::current();
        // An instance that asked itself would only be told of a deadlock.
        let fits =
            |it: &Mailbox| !it.is_down() && (kind != Kind::Request || it.id != caller.instance);
        if let (Kind::Request, Role::Shared(worker)) = (kind, caller.role)
            && self.per_core
            && caller.engine == self.owner.site.id
            && fits(&self.instances[worker as usize])
        {
            return worker as usize;
        }
        let cursor = if kind == Kind::Request { &self.next_request } else { &self.next_notice };
        let from = cursor.fetch_add(1, Relaxed);
        let skipped = self.skips_from(from, fits);
        if skipped > 0 {
            cursor.fetch_add(skipped, Relaxed);
        }
        from.wrapping_add(skipped) % self.instances.len()
    }

    fn by_key(&self, key: u64) -> usize {
        (key % self.instances.len() as u64) as usize
    }

    /// How many instances stand between `cursor` and one that `fits`. If none does, one that is up
    /// will do.
    fn skips_from(&self, cursor: usize, fits: impl Fn(&Mailbox) -> bool) -> usize {
        let size = self.instances.len();
        let at = |step: &usize| &*self.instances[cursor.wrapping_add(*step) % size];
        let any_up = || (0..size).find(|step| !at(step).is_down());
        (0..size).find(|step| fits(at(step))).or_else(any_up).unwrap_or(0)
    }
}
