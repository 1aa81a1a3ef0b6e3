//! Mail for one key, or for all that are live.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use hashlink::linked_hash_map::RawEntryMut;

use super::table::{Entry, Keys, Place, Shard};
use crate::error::Cause;
use crate::mailbox::{Admission, Mailbox, OWN_ROOM, OnFull, Origin, Overflow, Refusal, is_key};
use crate::message::{AnyKey, Event, Mail, Payload, Route};
use crate::routing::attempt::Attempt;
use crate::runtime::Current;
use crate::sync::{drop_safely, lock};

/// With this many keys that have mail and no slot, plugins wait at the gate as others do. The plugin's own keys may
/// go further, since each holds a slot while it waits. So may a sender that cannot wait.
const MOST_DUE: usize = 1 << 10;
const MOST_DUE_WITHOUT_WAITING: usize = 1 << 16;

/// The mailbox that has refused, and why.
pub(crate) type Refused = (Arc<Mailbox>, Refusal);

impl Keys {
    /// Takes a request or notice. Returns the mailbox that its asker is to wait for.
    pub(crate) fn send(
        self: &Arc<Self>,
        key: &AnyKey,
        mail: &mut Mail,
        attempt: &Attempt<'_>,
    ) -> Result<Arc<Mailbox>, Refused> {
        let has_priority = self.front.config.routes[mail.route() as usize].priority;
        let admission =
            |to: &Mailbox| Admission { has_priority, ..Admission::direct(attempt.on_full_at(to)) };
        self.front
            .check(admission(&self.front))
            .map_err(|refusal| (self.front.clone(), refusal))?;
        if !has_priority {
            self.pass_pressure_gate(attempt, mail.reply_to.is_some())?;
        }
        self.push(key, mail, admission)
    }

    fn push(
        self: &Arc<Self>,
        key: &AnyKey,
        mail: &mut Mail,
        admission: impl Fn(&Mailbox) -> Admission,
    ) -> Result<Arc<Mailbox>, Refused> {
        loop {
            let mut shard = self.shard(key);
            if let Some(Entry { place: Place::Bound(slot), .. }) = shard.get(key) {
                let slot = slot.clone();
                slot.push(mail, admission(&slot)).map_err(|refusal| (slot.clone(), refusal))?;
                if self.limits.keeps_order() {
                    self.note_use(shard.to_back(key).expect("it has an entry"));
                }
                drop(shard);
                self.after_use();
                return Ok(slot);
            }
            let is_frozen = self.is_frozen.load(SeqCst);
            let is_crowded = self.is_crowded();
            let becomes_due = is_frozen
                || (is_crowded
                    && self.may_be_due(shard.get(key), mail, admission(&self.front).on_full));
            if is_frozen || (is_crowded && !becomes_due) {
                self.pass_gate_for_key(admission(&self.gate.mailbox), shard.get(key))?;
            }
            let slot = if becomes_due { None } else { self.slots.take_free() };
            if slot.is_none() && !becomes_due {
                drop(shard);
                self.slots.grow().map_err(|cause| self.gone(cause))?;
                continue;
            }
            let pushed = match (self.enter(&mut shard, key), slot) {
                (Ok(place), Some(slot)) => {
                    self.bind(key, place, &slot);
                    match slot
                        .push(mail, Admission { on_full: OnFull::Overdraw, ..admission(&slot) })
                    {
                        Ok(()) => Ok(slot),
                        Err(refusal) => {
                            slot.wake_idle();
                            Err((slot, refusal))
                        }
                    }
                }
                (Ok(place), None) => {
                    self.make_due(key, place).push(mail.take());
                    self.list_as_due(key);
                    Ok(self.front.clone())
                }
                (Err(cause), slot) => {
                    if let Some(slot) = slot {
                        self.slots.give_back(slot);
                    }
                    Err(self.gone(cause))
                }
            };
            drop(shard);
            if is_frozen || (becomes_due && !self.is_crowded()) {
                // It may have thawed meanwhile, or the slots may all have begun.
                self.pump();
            }
            self.after_use();
            return pushed;
        }
    }

    /// Whether a plugin may leave this mail without a slot. If it waited instead, it might hold a slot itself.
    fn may_be_due(&self, entry: Option<&Entry>, mail: &Mail, on_full: OnFull) -> bool {
        let Some(sender) = Current::get().plugin else { return false };
        let can_wait = sender != self.front.config.plugin && on_full != OnFull::Fail;
        let is_over_limit = self.live.load(Relaxed) > self.limits.live;
        self.has_room_to_be_due(entry, can_wait) && !is_over_limit && mail.reply_to.is_none()
    }

    fn has_room_to_be_due(&self, entry: Option<&Entry>, can_wait: bool) -> bool {
        let queued = match entry {
            Some(Entry { place: Place::Due(due), .. }) => due.mail.len() as u64,
            _ => 0,
        };
        let capacity = self.front.config.capacity();
        let (most_queued, most_due) = if can_wait {
            (capacity.min(OWN_ROOM), MOST_DUE)
        } else {
            (capacity, MOST_DUE_WITHOUT_WAITING)
        };
        queued < most_queued && lock(&self.due).len() < most_due
    }

    /// Fails if mail must wait, since many keys are waiting for room. The plugin's own mail never does. Askers
    /// limit themselves, unless they are the keys of another plugin.
    fn pass_pressure_gate(&self, attempt: &Attempt<'_>, is_request: bool) -> Result<(), Refused> {
        let (config, gate) = (&self.front.config, &self.pressure_gate);
        let is_backed_up = || config.key_room.as_ref().is_some_and(|it| it.is_backed_up());
        let must_wait = is_backed_up()
            && !gate.mailbox.is_down()
            && attempt.on_full_at(&gate.mailbox) != OnFull::Overdraw
            && Current::get().plugin != Some(config.plugin)
            && (!is_request || Current::get().instance.is_some_and(is_key))
            && gate.shut_if(is_backed_up);
        if must_wait { Err((gate.mailbox.clone(), Refusal::Full)) } else { Ok(()) }
    }

    /// Has those who are waiting behind its keys try again, now and from now on, as the plugin is leaving.
    pub(crate) fn release_senders(&self) {
        self.pressure_gate.mailbox.abandon(Cause::Closing);
    }

    fn gone(&self, cause: Cause) -> Refused {
        (self.front.clone(), Refusal::Gone(cause))
    }

    /// Fails if the sender must wait before it needs a slot, or before it makes all entries due.
    fn pass_gate(&self, admission: Admission, is_for_all: bool) -> Result<(), Refused> {
        if self.gate.mailbox.is_down() {
            return Err(self.gone(self.front.why_closed().unwrap_or(Cause::Closing)));
        }
        let must_wait = || match self.is_frozen.load(SeqCst) {
            // Whoever has frozen it may be waiting for a plugin.
            true => Current::get().plugin.is_none(),
            false => self.is_crowded() || (is_for_all && self.has_due.load(SeqCst)),
        };
        let can_wait = admission.on_full != OnFull::Overdraw && !admission.has_priority;
        if can_wait && must_wait() && self.gate.shut_if(must_wait) {
            return Err((self.gate.mailbox.clone(), Refusal::Full));
        }
        Ok(())
    }

    /// The same, for one key. A pause is no reason to refuse a sender that cannot wait, unless others are waiting.
    fn pass_gate_for_key(
        &self,
        mut admission: Admission,
        entry: Option<&Entry>,
    ) -> Result<(), Refused> {
        if admission.on_full == OnFull::Fail
            && self.is_frozen.load(SeqCst)
            && !self.gate.is_shut()
            && self.has_room_to_be_due(entry, false)
        {
            admission.on_full = OnFull::Overdraw;
        }
        self.pass_gate(admission, false)
    }

    /// The place of a key that is getting mail. A new one has no instance yet.
    fn enter<'a>(&self, shard: &'a mut Shard, key: &AnyKey) -> Result<&'a mut Place, Cause> {
        let entry = match shard.raw_entry_mut().from_key(key) {
            RawEntryMut::Occupied(mut known) => {
                if self.limits.keeps_order() {
                    known.to_back();
                }
                known.into_mut()
            }
            RawEntryMut::Vacant(vacant) => {
                if self.live.fetch_add(1, Relaxed) >= self.limits.refuses_at() {
                    self.live.fetch_sub(1, Relaxed);
                    return Err(Cause::TooManyKeys(self.limits.live));
                }
                let new = Entry { place: Place::Due(Box::default()), used: None, is_counted: true };
                vacant.insert(key.clone(), new).1
            }
        };
        self.note_use(entry);
        Ok(&mut entry.place)
    }

    #[inline]
    fn note_use(&self, entry: &mut Entry) {
        if !self.limits.keeps_order() {
            return;
        }
        entry.used = Some(self.front.config.engine.clock.now());
        if !std::mem::replace(&mut entry.is_counted, true) {
            self.live.fetch_add(1, Relaxed);
        }
    }

    /// Fails if an event must wait, or would be refused for the limit of live instances.
    pub(in crate::routing) fn find_room(
        &self,
        route: &Route,
        event: Option<&Payload>,
        attempt: &Attempt<'_>,
    ) -> Result<(), Refused> {
        let admission = |to: &Mailbox| Admission::broadcast(attempt.on_full_at(to));
        let check = |slot: &Arc<Mailbox>| {
            slot.check(admission(slot)).map_err(|refusal| (slot.clone(), refusal))
        };
        if self.front.config.overflow == Overflow::Wait {
            self.pass_pressure_gate(attempt, false)?;
        }
        let Some(key_of) = &route.key_of else {
            self.pass_gate(admission(&self.gate.mailbox), true)?;
            let slots = self.slots.all();
            return slots
                .iter()
                .filter(|slot| slot.mailbox.takes_own_mail())
                .try_for_each(|slot| check(&slot.mailbox));
        };
        let Some(key) = key_of.find(event) else { return Ok(()) };
        match self.shard(&key).get(&key) {
            Some(Entry { place: Place::Bound(slot), .. }) => check(slot),
            None if self.live.load(Relaxed) >= self.limits.refuses_at() => {
                Err(self.gone(Cause::TooManyKeys(self.limits.live)))
            }
            entry => self.pass_gate_for_key(admission(&self.gate.mailbox), entry),
        }
    }

    /// Gives an event to its key's instance, or to all that are live. `missed` hears of each refusal.
    pub(in crate::routing) fn deliver(
        self: &Arc<Self>,
        route: u32,
        event: Event,
        missed: &mut dyn FnMut(Refused),
    ) {
        let admission =
            Admission { origin: Origin::Broadcast, ..Admission::direct(OnFull::Overdraw) };
        if let Err(refusal) = self.front.check(admission) {
            missed((self.front.clone(), refusal));
            return drop_safely(event);
        }
        let Some(key_of) = &self.front.config.routes[route as usize].key_of else {
            return self.deliver_to_all(route, event, missed);
        };
        let mut mail = Mail::new(route, event);
        let pushed =
            match key_of.find(mail.payload.as_ref()) {
                Some(key) => self.push(&key, &mut mail, |_| admission).map(drop),
                None => Err(self
                    .gone(Cause::Failed("the event is of another type, so it has no key".into()))),
            };
        pushed.unwrap_or_else(missed);
        drop_safely(mail);
    }

    /// It does not count as their use, so it keeps none from being retired.
    fn deliver_to_all(&self, route: u32, event: Event, missed: &mut dyn FnMut(Refused)) {
        let mut refusals = Vec::new();
        let mut left = Vec::new();
        for shard in &self.shards {
            for (key, entry) in lock(shard).iter_mut().filter(|(_, entry)| entry.is_counted) {
                let mut mail = Mail::new(route, event.clone());
                match &mut entry.place {
                    Place::Bound(slot) => {
                        let pushed = slot.push(&mut mail, Admission::broadcast(OnFull::Overdraw));
                        refusals.extend(pushed.err().map(|refusal| (slot.clone(), refusal)));
                        left.extend(mail.payload);
                    }
                    place => self.make_due(key, place).push(mail),
                }
            }
        }
        self.pump();
        refusals.into_iter().for_each(missed);
        left.into_iter().for_each(drop_safely);
        drop_safely(event);
    }
}
