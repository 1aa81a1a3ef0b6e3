//! One plugin as its senders see it: its routes, and which of its mailboxes a message goes to.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::thread::LocalKey;

use smallvec::SmallVec;

use super::keys::{KeyLimits, Keys};
use crate::mailbox::{Admission, Mailbox, MailboxConfig, OnFull};
use crate::message::{Route, RouteKind};
use crate::runtime::Current;
use crate::sync::{Cached, HandleCache, PluginId, lock};

/// How many busy instances a request looks at, before it takes the least busy of those.
const LONGEST_SEARCH: usize = 64;

pub(crate) struct Address {
    /// One for each instance, in the order of their ids.
    pub(crate) mailboxes: SmallVec<[Arc<Mailbox>; 1]>,
    pub(crate) routes: Arc<[Route]>,
    pub(crate) config: Arc<MailboxConfig>,
    pub(crate) spread: Spread,
    /// If it is keyed, its one mailbox stands for it as a whole, and mail goes here.
    pub(crate) keys: Option<Arc<Keys>>,
    pub(crate) name_slot: Arc<NameSlot>,
    next_request: AtomicUsize,
    next_notice: AtomicUsize,
}

/// What a sender needs to know of where a plugin runs.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    /// Instance `i` is pinned to shared worker `i`.
    pub(crate) per_core: bool,
    /// An instance may be pinned to a shared worker, and so be held up by another plugin.
    pub(crate) may_share_thread: bool,
    /// An asker may run its `inline` requests.
    pub(crate) runs_in_place: bool,
}

/// A plugin, and where in its routes those of one stub begin.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) address: Arc<Address>,
    pub(crate) base: u32,
}

/// A name in one engine, and the plugin that has it now. It is how the stubs of a removed plugin
/// find the one added in its place.
#[derive(Default)]
pub(crate) struct NameSlot(Mutex<Weak<Address>>);

thread_local!(static HANDLES: HandleCache<Address> = const { HandleCache::new() });

impl Cached for Address {
    const CACHE: &'static LocalKey<HandleCache<Self>> = &HANDLES;

    #[inline]
    fn is_light(&self) -> bool {
        self.mailboxes.len() == 1 && self.keys.is_none() && !self.config.engine.clock.is_virtual()
    }
}

impl Address {
    pub(crate) fn new(
        config: MailboxConfig,
        spread: Spread,
        limits: Option<KeyLimits>,
        name_slot: Arc<NameSlot>,
    ) -> Arc<Self> {
        let config = Arc::new(config);
        let mailbox = |id| Mailbox::new(id, config.clone());
        let mailboxes: SmallVec<[_; 1]> = config.instances.iter().map(mailbox).collect();
        Arc::new(Self {
            keys: mailboxes.first().zip(limits).map(|(front, limits)| Keys::new(front, limits)),
            mailboxes,
            routes: config.routes.clone(),
            config,
            spread,
            name_slot,
            next_request: AtomicUsize::new(0),
            next_notice: AtomicUsize::new(0),
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.config.name
    }

    pub(crate) fn id(&self) -> PluginId {
        self.config.plugin
    }

    /// Its mailboxes, with those of its slots if it is keyed.
    pub(crate) fn all_mailboxes(&self) -> Vec<Arc<Mailbox>> {
        let slots = self.keys.iter().flat_map(|keys| keys.slots.all()).map(|slot| slot.mailbox);
        self.mailboxes.iter().cloned().chain(slots).collect()
    }

    /// Whether no instance handles mail.
    pub(crate) fn is_down(&self) -> bool {
        self.mailboxes.iter().all(|mailbox| mailbox.is_down())
    }

    pub(crate) fn take_name_slot(self: &Arc<Self>) {
        *lock(&self.name_slot.0) = Arc::downgrade(self);
    }

    /// The plugin that has taken this one's name, and where it has the same route. It must be of the
    /// same type, or provide the same service.
    pub(crate) fn successor(&self, route: u32) -> Option<(Arc<Self>, u32)> {
        let current = lock(&self.name_slot.0).upgrade().filter(|it| it.id() != self.id())?;
        let origin = self.routes[route as usize].origin;
        let route = current.routes.iter().position(|route| route.origin == origin)?;
        Some((current, route as u32))
    }

    /// The instance for the next request or notice.
    #[inline]
    pub(crate) fn pick(&self, route: u32, key: Option<u64>) -> usize {
        if self.mailboxes.len() == 1 { 0 } else { self.pick_from_pool(route, key) }
    }

    fn pick_from_pool(&self, route: u32, key: Option<u64>) -> usize {
        if let Some(key) = key {
            return self.by_key(key);
        }
        let is_request = self.routes[route as usize].kind == RouteKind::Request;
        let sender = Current::get();
        // An instance that asked itself would only be told of a deadlock.
        let is_asker = |it: &Mailbox| sender.handler() == Some(it.id);
        let fits = |it: &Mailbox| !(it.is_down() || (is_request && is_asker(it)));
        if let Some(worker) = sender.worker.map(usize::from)
            && is_request
            && self.spread.per_core
            && sender.engine == Some(self.config.engine.id)
            && fits(&self.mailboxes[worker])
        {
            return worker;
        }
        let cursor = if is_request { &self.next_request } else { &self.next_notice };
        let from = cursor.fetch_add(1, Relaxed);
        let least_busy = if is_request { self.least_busy(from, fits) } else { None };
        let skipped = least_busy.unwrap_or_else(|| self.count_unfit(from, fits));
        if skipped > 0 {
            cursor.fetch_add(skipped, Relaxed);
        }
        from.wrapping_add(skipped) % self.mailboxes.len()
    }

    /// How many instances stand between `cursor` and the first that `fits` and is idle, or else the
    /// least busy.
    fn least_busy(&self, cursor: usize, fits: impl Fn(&Mailbox) -> bool) -> Option<usize> {
        let size = self.mailboxes.len();
        let at = |step: usize| &*self.mailboxes[cursor.wrapping_add(step) % size];
        let mut best: Option<(usize, u64)> = None;
        for step in (0..size).filter(|&step| fits(at(step))).take(LONGEST_SEARCH) {
            let load = at(step).load();
            if load == 0 {
                return Some(step);
            }
            if best.is_none_or(|(_, least)| load < least) {
                best = Some((step, load));
            }
        }
        best.map(|(step, _)| step)
    }

    /// An instance that would begin a request at once.
    pub(crate) fn find_idle(&self) -> Option<usize> {
        self.mailboxes.iter().position(|it| it.load() == 0 && it.takes_own_mail())
    }

    /// The same, for a request that has yet to be accepted. An idle instance may be keeping all its room for others.
    pub(crate) fn find_idle_with_room(&self) -> Option<usize> {
        let has_room = |it: &Mailbox| it.check(Admission::direct(OnFull::Fail)).is_ok();
        self.mailboxes.iter().position(|it| it.load() == 0 && has_room(it))
    }

    /// Tells every queued request of an idle instance. The one that was told may have been set aside.
    pub(crate) fn repeat_vacancy(&self) {
        if let Some(vacancies) = &self.config.vacancies
            && self.find_idle().is_some()
        {
            vacancies.announce_to_all();
        }
    }

    /// The first other instance after this one that takes mail.
    pub(crate) fn next_after(&self, instance: usize) -> Option<usize> {
        let size = self.mailboxes.len();
        let mut others = (1..size).map(|step| (instance + step) % size);
        others.find(|&other| self.mailboxes[other].takes_own_mail())
    }

    pub(super) fn by_key(&self, key: u64) -> usize {
        (key % self.mailboxes.len() as u64) as usize
    }

    /// How many instances stand between `cursor` and one that `fits`. If none does, one that is not
    /// down will do.
    pub(super) fn count_unfit(&self, cursor: usize, fits: impl Fn(&Mailbox) -> bool) -> usize {
        let size = self.mailboxes.len();
        let at = |step: &usize| &*self.mailboxes[cursor.wrapping_add(*step) % size];
        let any_up = || (0..size).find(|step| !at(step).is_down());
        (0..size).find(|step| fits(at(step))).or_else(any_up).unwrap_or(0)
    }
}
