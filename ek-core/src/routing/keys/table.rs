//! The entries, and how an instance goes between the table and a slot.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use foldhash::fast::FixedState;
use hashlink::LinkedHashMap;

use super::gate::Gate;
use super::slots::{Launch, Slots};
use crate::error::{Cause, Fault};
use crate::mailbox::{Admission, Arrival, Dormant, Mailbox};
use crate::message::{AnyKey, Mail};
use crate::runtime::{Current, cores};
use crate::sync::{InstanceId, PluginId, drop_safely, lock};
use crate::time::Alarm;

/// With this many slots that have yet to begin, senders who need another wait.
const MOST_STARTING: usize = 128;
/// While no more instances than this are live, they keep their slots, which makes their mail cheaper.
const FEW: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct KeyLimits {
    pub(crate) live: usize,
    pub(crate) idle: Option<Duration>,
    /// Past `live`, the least recently used is retired. Otherwise the send fails.
    pub(crate) evicts: bool,
    /// Whether an instance may leave its slot's thread.
    pub(crate) may_sleep: bool,
}

impl KeyLimits {
    /// Whether it matters when each instance was last used.
    #[inline]
    pub(super) fn keeps_order(&self) -> bool {
        self.idle.is_some() || self.evicts
    }

    /// With this many live, a new key is refused. Those that are busy cannot be evicted, so that allows for some.
    pub(super) fn refuses_at(&self) -> usize {
        if self.evicts { self.live.saturating_add(self.live.max(1024)) } else { self.live }
    }
}

pub(crate) struct Keys {
    /// The mailbox that stands for the plugin as a whole. It has its life cycle, and gets no mail.
    pub(super) front: Arc<Mailbox>,
    pub(crate) limits: KeyLimits,
    pub(crate) slots: Slots,
    /// Whether the instance in this slot has a one-off timer.
    pub(crate) has_one_off: OnceLock<Box<dyn Fn(InstanceId) -> bool + Send + Sync>>,
    pub(super) shards: Box<[CachePadded<Mutex<Shard>>]>,
    /// Where senders wait while too many instances have yet to begin. No handler can keep it shut.
    pub(super) gate: Gate,
    /// Where senders wait while too many keys are waiting for room.
    pub(super) pressure_gate: Gate,
    /// The keys that are due, or have been.
    pub(super) due: Mutex<VecDeque<AnyKey>>,
    pub(super) has_due: AtomicBool,
    /// How many slots have been bound, and have yet to begin.
    starting: AtomicUsize,
    /// No slot is bound or freed, since the plugin is starting, being changed or stopped.
    pub(super) is_frozen: AtomicBool,
    /// How many entries there are, not counting those that are being evicted.
    pub(super) live: AtomicUsize,
    pub(crate) created: AtomicU64,
    pub(crate) retired: AtomicU64,
    /// It fires when the next instance has been idle for too long.
    pub(super) alarm: Mutex<Option<Alarm>>,
    pub(super) is_alarm_set: AtomicBool,
    /// The first `on_stop` or `Drop` that has failed while the plugin was leaving.
    pub(crate) stop_failure: Mutex<Option<Fault>>,
}

/// The least recently used comes first, if the limits call for that order.
pub(super) type Shard = LinkedHashMap<AnyKey, Entry, FixedState>;

pub(super) struct Entry {
    pub(super) place: Place,
    /// When it last had mail, if the limits call for that.
    pub(super) used: Option<Instant>,
    /// Whether it counts as live, which it does not while it is being retired from outside.
    pub(super) is_counted: bool,
}

pub(super) enum Place {
    Dormant(Dormant),
    Bound(Arc<Mailbox>),
    Due(Box<Due>),
}

#[derive(Default)]
pub(super) struct Due {
    /// `None` if it has yet to be made.
    pub(super) instance: Option<Dormant>,
    /// It retires before it gets the mail.
    pub(super) retires: bool,
    pub(super) mail: Vec<Mail>,
    /// Who sent the last of it. A meter counts it all as theirs.
    pub(super) sender: Option<PluginId>,
}

impl Due {
    pub(super) fn push(&mut self, mail: Mail) {
        self.sender = Current::get().plugin;
        self.mail.push(mail);
    }
}

impl Keys {
    /// It is frozen until it is [thawed](Self::thaw).
    pub(crate) fn new(front: &Arc<Mailbox>, limits: KeyLimits) -> Arc<Self> {
        // Which shard a key is in differs from one process to the next, and so would the order of a broadcast.
        let is_virtual = front.config.engine.clock.is_virtual();
        let shards = if is_virtual { 1 } else { (4 * cores()).next_power_of_two() };
        let room = front.config.key_room.as_ref().expect("its plugin is keyed");
        let keys = Arc::new(Self {
            front: front.clone(),
            limits,
            slots: Slots::new(),
            has_one_off: OnceLock::new(),
            shards: std::iter::repeat_with(Default::default).take(shards).collect(),
            gate: Gate::new(InstanceId::new(), front.name(), &front.config.engine),
            pressure_gate: Gate::new(room.gate, front.name(), &front.config.engine),
            due: Mutex::default(),
            has_due: AtomicBool::new(false),
            starting: AtomicUsize::new(0),
            is_frozen: AtomicBool::new(true),
            live: AtomicUsize::new(0),
            created: AtomicU64::new(0),
            retired: AtomicU64::new(0),
            alarm: Mutex::default(),
            is_alarm_set: AtomicBool::new(false),
            stop_failure: Mutex::default(),
        });
        let weak = Arc::downgrade(&keys);
        let open_gate = move || {
            if let Some(keys) = weak.upgrade() {
                keys.pressure_gate.open_if(|| true);
            }
        };
        room.open_gate.get_or_init(|| Box::new(open_gate));
        keys
    }

    #[inline]
    pub(super) fn shard(&self, key: &AnyKey) -> MutexGuard<'_, Shard> {
        lock(&self.shards[key.hash_code() as usize & (self.shards.len() - 1)])
    }

    /// The mailboxes where senders wait for the plugin as a whole.
    pub(crate) fn gates(&self) -> [&Mailbox; 2] {
        [&self.gate.mailbox, &self.pressure_gate.mailbox]
    }

    /// How many count against the limit.
    pub(crate) fn counted(&self) -> usize {
        self.live.load(Relaxed)
    }

    /// Whether an idle instance should give up its slot.
    #[inline]
    pub(crate) fn wants_slots_back(&self) -> bool {
        self.limits.may_sleep && self.live.load(Relaxed) > FEW
    }

    #[inline]
    pub(super) fn is_crowded(&self) -> bool {
        self.starting.load(SeqCst) >= MOST_STARTING
    }

    /// Gives an entry that has no slot this one, with whatever is due.
    pub(super) fn bind(&self, key: &AnyKey, place: &mut Place, slot: &Arc<Mailbox>) {
        self.starting.fetch_add(1, SeqCst);
        match std::mem::replace(place, Place::Bound(slot.clone())) {
            Place::Dormant(instance) => slot.bind(key.clone(), Some(instance)),
            Place::Due(due) => {
                slot.bind(key.clone(), due.instance);
                if due.retires {
                    slot.retire(false);
                }
                let sender = Current { plugin: due.sender, ..Current::get() };
                for mut mail in due.mail {
                    let has_priority = slot.config.routes[mail.route() as usize].priority;
                    let pushed = sender.during(|| {
                        slot.push(&mut mail, Admission { has_priority, ..Admission::OWN })
                    });
                    debug_assert!(pushed.is_ok(), "a free slot is running");
                }
            }
            Place::Bound(_) => unreachable!("it has no slot"),
        }
    }

    /// The entry's work, which waits for a slot. The caller must [pump](Self::pump) afterwards.
    pub(super) fn make_due<'a>(&self, key: &AnyKey, place: &'a mut Place) -> &'a mut Due {
        if let Place::Dormant(_) = place
            && let Place::Dormant(instance) = std::mem::replace(place, Place::Due(Box::default()))
        {
            *place = Place::Due(Box::new(Due { instance: Some(instance), ..Due::default() }));
            self.list_as_due(key);
        }
        let Place::Due(due) = place else { unreachable!("it has no slot") };
        due
    }

    pub(super) fn list_as_due(&self, key: &AnyKey) {
        let mut due = lock(&self.due);
        due.push_back(key.clone());
        self.has_due.store(true, SeqCst);
    }

    /// Binds the next entry that is due.
    pub(crate) fn pump(&self) {
        while self.has_due.load(SeqCst) && !self.is_frozen.load(SeqCst) {
            let mut due = lock(&self.due);
            let Some(key) = due.pop_front() else {
                self.has_due.store(false, SeqCst);
                *due = VecDeque::new();
                break;
            };
            drop(due);
            match self.bind_idle(&key, false) {
                Ok(true) => return,
                Ok(false) => {}
                // The watchdog tries again.
                Err(_) => return self.list_as_due(&key),
            }
        }
        self.open_gate();
    }

    /// Binds an entry that is due, or with `for_freeze` any that has no slot. Returns whether it did.
    fn bind_idle(&self, key: &AnyKey, for_freeze: bool) -> Result<bool, Cause> {
        loop {
            let mut shard = self.shard(key);
            let is_wanted = |place: &&mut Place| match place {
                Place::Due(_) => true,
                Place::Dormant(_) => for_freeze,
                Place::Bound(_) => false,
            };
            let Some(place) = shard.get_mut(key).map(|entry| &mut entry.place).filter(is_wanted)
            else {
                return Ok(false);
            };
            if !for_freeze && self.is_frozen.load(SeqCst) {
                return Err(Cause::Restarted);
            }
            if let Some(slot) = self.slots.take_free() {
                self.bind(key, place, &slot);
                slot.wake_idle();
                return Ok(true);
            }
            drop(shard);
            self.slots.grow()?;
        }
    }

    fn open_gate(&self) {
        self.gate.open_if(|| {
            self.starting.load(SeqCst) <= MOST_STARTING / 2 && !self.is_frozen.load(SeqCst)
        });
    }

    /// For a slot's actor. Takes what its new key has brought, if it has a new key.
    #[inline]
    pub(crate) fn take_arrival(&self, slot: &Mailbox) -> Option<Arrival> {
        let arrival = slot.take_arrival()?;
        self.starting.fetch_sub(1, SeqCst);
        self.pump();
        Some(arrival)
    }

    /// For a slot's actor. Unless there is more to do, it takes the key away, and keeps the `instance` that is
    /// left. A slot that `is_reusable` is then free, and any other stops.
    #[inline]
    pub(crate) fn release(
        &self,
        slot: &Arc<Mailbox>,
        key: &AnyKey,
        is_reusable: bool,
        instance: impl FnOnce() -> Option<Dormant>,
    ) -> bool {
        let mut shard = self.shard(key);
        if self.is_frozen.load(SeqCst) || !slot.unbind() {
            return false;
        }
        let mut gone = None;
        match instance() {
            Some(instance) => shard[key].place = Place::Dormant(instance),
            None => gone = shard.remove_entry(key),
        }
        if is_reusable {
            self.slots.give_back(slot.clone());
        } else {
            slot.abandon(Cause::Removed);
        }
        drop(shard);
        if let Some((key, entry)) = gone {
            self.live.fetch_sub(entry.is_counted.into(), Relaxed);
            drop_safely(key);
        }
        true
    }

    /// Lets slots be bound and freed. New ones are started by `launch`.
    pub(crate) fn thaw(&self, launch: Launch) {
        self.slots.set_launch(Some(launch));
        self.is_frozen.store(false, SeqCst);
        self.slots.all().iter().for_each(|slot| slot.mailbox.wake_idle());
        self.gate.open_if(|| true);
        self.pump();
    }

    /// Gives every live instance a slot, and keeps it there. Returns how slots were started, for the thaw.
    pub(crate) fn freeze(&self) -> (Option<Launch>, Result<(), Cause>) {
        if self.is_frozen.swap(true, SeqCst) {
            return (None, Ok(()));
        }
        let keys =
            self.shards.iter().flat_map(|shard| lock(shard).keys().cloned().collect::<Vec<_>>());
        let bound = keys.into_iter().try_for_each(|key| self.bind_idle(&key, true).map(drop));
        (self.slots.set_launch(None), bound)
    }

    /// Freezes it for good. Returns the mail that was due, and the instances that have no slot.
    pub(crate) fn close(&self) -> (Vec<Mail>, Vec<Dormant>) {
        self.is_frozen.store(true, SeqCst);
        // First, so that no mail enters a shard that has been emptied.
        for gate in self.gates() {
            gate.abandon(Cause::Closing);
        }
        self.slots.set_launch(None);
        let _alarm = lock(&self.alarm).take();
        let (mut mail, mut instances) = (Vec::new(), Vec::new());
        for shard in &self.shards {
            let entries = std::mem::take(&mut *lock(shard));
            for (key, entry) in entries {
                match entry.place {
                    Place::Dormant(instance) => instances.push(instance),
                    Place::Due(due) => {
                        instances.extend(due.instance);
                        mail.extend(due.mail);
                    }
                    Place::Bound(_) => {}
                }
                drop_safely(key);
            }
        }
        self.live.store(0, Relaxed);
        (mail, instances)
    }

    pub(crate) fn has_due(&self) -> bool {
        self.has_due.load(SeqCst) && !self.is_frozen.load(SeqCst)
    }
}
