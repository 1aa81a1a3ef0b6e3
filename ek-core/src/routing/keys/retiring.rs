//! Ending instances: those that have been idle for too long, those past the limit, and all at the end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::table::{Entry, Keys, Place, Shard};
use crate::mailbox::Dormant;
use crate::message::AnyKey;
use crate::sync::lock;
use crate::time::after;

/// Idle instances are looked for no more often than this.
const BETWEEN_SWEEPS: Duration = Duration::from_millis(10);

/// How many instances one send looks at, to get back under the limit.
const EVICTIONS_AT_ONCE: usize = 8;

impl Keys {
    /// Follows each message.
    #[inline]
    pub(super) fn after_use(self: &Arc<Self>) {
        if self.limits.evicts {
            for _ in 0..EVICTIONS_AT_ONCE {
                if self.live.load(Relaxed) <= self.limits.live {
                    break;
                }
                self.evict();
            }
        }
        if let Some(idle) = self.limits.idle
            && !self.is_alarm_set.load(Relaxed)
            && !self.is_alarm_set.swap(true, Relaxed)
        {
            self.set_alarm(idle);
        }
    }

    /// Retires the instance that has gone longest without mail. If that is busy, it counts as used instead.
    fn evict(&self) {
        let first_use = |shard: &Shard| shard.values().find(|entry| entry.is_counted)?.used;
        let uses = self.shards.iter().filter_map(|shard| Some((first_use(&lock(shard))?, shard)));
        let Some((_, shard)) = uses.min_by_key(|(used, _)| *used) else { return };
        let mut shard = lock(shard);
        let first = shard.iter().find(|(_, entry)| entry.is_counted).map(|(key, _)| key.clone());
        if let Some(key) = &first {
            // Either way, the next look need not pass over it.
            let entry = shard.to_back(key).expect("it has an entry");
            entry.used = Some(self.front.config.engine.clock.now());
            if !self.is_busy(entry) {
                self.retire(key, entry);
            }
        }
        drop(shard);
        self.pump();
    }

    /// Whether it has mail or a task, or its retirement would lose a one-off timer or a `Reply`.
    fn is_busy(&self, entry: &Entry) -> bool {
        match &entry.place {
            Place::Dormant(_) => false,
            Place::Due(due) => !due.mail.is_empty(),
            Place::Bound(slot) => {
                slot.foreground() > 0
                    || slot.tasks() > 0
                    || slot.owed_reply().is_some()
                    || self.has_one_off.get().is_some_and(|has_one_off| has_one_off(slot.id))
            }
        }
    }

    /// From now on it does not count as live, unless it gets more mail.
    fn retire(&self, key: &AnyKey, entry: &mut Entry) {
        match &mut entry.place {
            // It stays until it is revived, so that it is not forgotten why.
            Place::Bound(slot) if slot.is_down() => {}
            Place::Bound(slot) => slot.retire(false),
            place => self.make_due(key, place).retires = true,
        }
        self.live.fetch_sub(std::mem::take(&mut entry.is_counted).into(), Relaxed);
    }

    fn set_alarm(self: &Arc<Self>, delay: Duration) {
        let keys = Arc::downgrade(self);
        let sweep = move |_| {
            if let Some(keys) = keys.upgrade() {
                keys.sweep();
            }
        };
        let clock = &self.front.config.engine.clock;
        // Locked first, or it could fire and set the next before it is stored, and then cancel that one.
        let mut alarm = lock(&self.alarm);
        let earlier = alarm.replace(clock.timer(after(clock.now(), delay), None, None, sweep));
        drop((alarm, earlier));
    }

    /// Retires those that have been idle for too long, and sets the alarm for the next.
    fn sweep(self: &Arc<Self>) {
        let Some(idle) = self.limits.idle else { return };
        let now = self.front.config.engine.clock.now();
        // Mail that comes after its shard has been looked at sets the alarm itself.
        self.is_alarm_set.store(false, Relaxed);
        let mut next: Option<Instant> = None;
        for shard in &self.shards {
            let mut shard = lock(shard);
            let mut busy = Vec::new();
            let mut first_left = None;
            for (key, entry) in shard.iter_mut().filter(|(_, entry)| entry.is_counted) {
                if entry.used.is_some_and(|used| after(used, idle) > now) {
                    first_left = entry.used;
                    break;
                } else if self.is_busy(entry) {
                    busy.push(key.clone());
                } else {
                    self.retire(key, entry);
                }
            }
            for key in &busy {
                shard.to_back(key).expect("it has an entry").used = Some(now);
            }
            next = [next, first_left, busy.first().map(|_| now)].into_iter().flatten().min();
        }
        if let Some(used) = next {
            self.is_alarm_set.store(true, Relaxed);
            self.set_alarm(after(used, idle).saturating_duration_since(now).max(BETWEEN_SWEEPS));
        }
        self.pump();
    }

    /// Retires every instance. With `have_hooks` false, it takes the dormant ones out and returns them, since
    /// those need only be dropped.
    pub(crate) fn retire_all(&self, have_hooks: bool) -> Vec<Dormant> {
        let mut taken = Vec::new();
        for shard in &self.shards {
            let mut shard = lock(shard);
            for (key, mut entry) in std::mem::take(&mut *shard) {
                if !have_hooks && let Place::Dormant(instance) = entry.place {
                    self.live.fetch_sub(entry.is_counted.into(), Relaxed);
                    taken.push(instance);
                    continue;
                }
                self.retire(&key, &mut entry);
                shard.insert(key, entry);
            }
        }
        self.pump();
        taken
    }
}
