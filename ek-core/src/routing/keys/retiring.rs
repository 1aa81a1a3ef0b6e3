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

impl Keys {
    /// Follows each message.
    #[inline]
    pub(super) fn after_use(self: &Arc<Self>) {
        if self.limits.evicts {
            while self.live.load(Relaxed) > self.limits.live && self.evict() {}
        }
        if let Some(idle) = self.limits.idle
            && !self.is_alarm_set.load(Relaxed)
            && !self.is_alarm_set.swap(true, Relaxed)
        {
            self.set_alarm(idle);
        }
    }

    /// Retires the instance that has gone longest without mail. Returns whether there was one.
    fn evict(&self) -> bool {
        let first_use = |shard: &Shard| shard.values().find(|entry| entry.is_counted)?.used;
        let uses = self.shards.iter().filter_map(|shard| Some((first_use(&lock(shard))?, shard)));
        let oldest = uses.min_by_key(|(used, _)| *used);
        let Some((_, shard)) = oldest else { return false };
        let mut shard = lock(shard);
        if let Some((key, entry)) = shard.iter_mut().find(|(_, entry)| entry.is_counted) {
            self.retire(key, entry);
        }
        drop(shard);
        self.pump();
        true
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
        let sweep = move |_| keys.upgrade().iter().for_each(Self::sweep);
        let alarm = self.front.config.engine.clock.timer(delay, None, None, sweep);
        let _earlier = lock(&self.alarm).replace(alarm);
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
                match &entry.place {
                    _ if entry.used.is_some_and(|used| after(used, idle) > now) => {
                        first_left = entry.used;
                        break;
                    }
                    Place::Bound(slot) if slot.foreground() > 0 => busy.push(key.clone()),
                    _ => self.retire(key, entry),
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
