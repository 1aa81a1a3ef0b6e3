//! One payload to many subscribers: to all of them, or to none.
//!
//! A broadcast first looks for room everywhere, and then enters everywhere. It works from a snapshot
//! of the list, so it holds no lock meanwhile. Where it finds no room it gives up, and its sender
//! waits. It reserves nothing while it waits for more, since that would be a wait which deadlock
//! detection cannot see. It overdraws where it has already waited, so that it cannot starve.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::address::Address;
use super::attempt::{Attempt, Blocked};
use super::keys::{Keys, Refused};
use crate::error::Cause;
use crate::mailbox::{Admission, Loss, Mailbox, OnFull, Phase, Refusal};
use crate::message::{Event, Mail, Payload, Trace};
use crate::runtime::Current;
use crate::sync::{EngineId, InstanceId, PluginId, SpinLock, drop_safely, lock};

pub(crate) struct Subscription {
    pub(crate) address: Arc<Address>,
    pub(crate) route: u32,
    /// A pool's next instance.
    cursor: AtomicUsize,
}

/// The subscribers to one type or topic.
pub(crate) struct Subscribers {
    list: Mutex<BTreeMap<(PluginId, u32), Arc<Subscription>>>,
    /// A change only clears it, so that many changes in a row cost no copy each.
    snapshot: SpinLock<Option<Snapshot>>,
}

#[derive(Clone)]
pub(crate) struct Snapshot(pub(crate) Arc<[Arc<Subscription>]>);

/// The mailboxes that one broadcast goes to.
#[derive(Default)]
pub(super) struct Recipients<'a> {
    subscriptions: &'a [Arc<Subscription>],
    except: Option<PluginId>,
    /// The instance chosen in each pool that takes it once, in order.
    chosen: SmallVec<[u32; 4]>,
    /// Whether those were chosen in turn, and not by a key.
    moves_cursors: bool,
}

impl Default for Subscribers {
    fn default() -> Self {
        Self { list: Mutex::default(), snapshot: SpinLock::new(None) }
    }
}

impl Subscribers {
    pub(super) fn is_empty(&self) -> bool {
        lock(&self.list).is_empty()
    }

    pub(super) fn add(&self, address: &Arc<Address>, route: u32) {
        let new = || Subscription { address: address.clone(), route, cursor: AtomicUsize::new(0) };
        let mut list = lock(&self.list);
        list.entry((address.id(), route)).or_insert_with(|| Arc::new(new()));
        let _outdated = self.snapshot.lock().take();
    }

    pub(super) fn remove(&self, plugin: PluginId) {
        let mut list = lock(&self.list);
        list.extract_if((plugin, 0)..=(plugin, u32::MAX), |_, _| true).for_each(drop);
        let _outdated = self.snapshot.lock().take();
    }

    #[inline]
    pub(crate) fn snapshot(&self) -> Snapshot {
        let kept = self.snapshot.lock().clone();
        kept.unwrap_or_else(|| self.take_snapshot())
    }

    #[cold]
    fn take_snapshot(&self) -> Snapshot {
        let list = lock(&self.list);
        let snapshot = Snapshot(list.values().cloned().collect());
        let _outdated = self.snapshot.lock().replace(snapshot.clone());
        snapshot
    }
}

impl Snapshot {
    /// Chooses the mailboxes.
    #[inline]
    pub(super) fn choose(&self, attempt: &Attempt<'_>) -> Recipients<'_> {
        let mut recipients = Recipients {
            subscriptions: &self.0,
            except: attempt.except,
            chosen: SmallVec::new(),
            moves_cursors: attempt.key.is_none(),
        };
        for subscription in self.0.iter().filter(|it| it.takes_one_of_many()) {
            let at = match attempt.key {
                Some(key) => subscription.address.by_key(key),
                None => subscription.next_in_turn(attempt),
            };
            recipients.chosen.push(at as u32);
        }
        recipients
    }
}

impl Subscription {
    /// Whether it is a pool, of which one instance gets each event.
    #[inline]
    fn takes_one_of_many(&self) -> bool {
        self.address.mailboxes.len() > 1 && !self.address.routes[self.route as usize].all
    }

    #[inline(never)]
    fn find_room_for_key(
        &self,
        event: Option<&Payload>,
        attempt: &Attempt<'_>,
    ) -> Result<(), Refused> {
        let route = &self.address.routes[self.route as usize];
        self.address.keys.as_ref().map_or(Ok(()), |keys| keys.find_room(route, event, attempt))
    }

    /// The instance that the sender has waited for, or else the next that is not down.
    fn next_in_turn(&self, attempt: &Attempt<'_>) -> usize {
        let mailboxes = &self.address.mailboxes;
        let place_of = |id: &InstanceId| mailboxes.binary_search_by_key(id, |it| it.id).ok();
        let waited_for = attempt.waited.iter().find_map(place_of);
        waited_for.filter(|&at| !mailboxes[at].is_down()).unwrap_or_else(|| {
            let cursor = self.cursor.load(Relaxed);
            (cursor + self.address.count_unfit(cursor, |it| !it.is_down())) % mailboxes.len()
        })
    }
}

/// A subscriber that a broadcast did not reach.
pub(crate) struct Missed<'a> {
    pub(crate) mailbox: &'a Arc<Mailbox>,
    pub(crate) refusal: Refusal,
    /// How many it has refused so far.
    pub(crate) count: u64,
}

impl Missed<'_> {
    pub(super) fn count_loss(&self) {
        count_loss(self.mailbox, &self.refusal);
    }
}

/// Notes, for `close` to report, that mail from this thread was refused and its sender not told.
pub(super) fn count_loss(mailbox: &Mailbox, refusal: &Refusal) {
    let engine = &mailbox.config.engine;
    match refusal {
        Refusal::Overdrawn => engine.count_loss(mailbox.name(), Loss::Overdrawn),
        Refusal::Gone(Cause::TooManyKeys(_) | Cause::StartFailed(_)) => {
            engine.count_loss(mailbox.name(), Loss::Overdrawn)
        }
        Refusal::Gone(Cause::Quarantined(_)) => mailbox.count_lost_to_quarantine(1),
        Refusal::Gone(cause) if is_missed(mailbox, cause) && engine.is_closing_on_sender() => {
            engine.count_loss(mailbox.name(), Loss::Refused);
        }
        Refusal::Gone(_) | Refusal::Full => {}
    }
}

/// Whether a subscriber that refuses a broadcast for this cause was meant to have it. One that has been
/// removed was not, nor is a plugin meant to hear what it says as it stops.
fn is_missed(mailbox: &Mailbox, cause: &Cause) -> bool {
    match cause {
        Cause::Quarantined(_) => true,
        Cause::Closing => Current::get().plugin != Some(mailbox.config.plugin),
        _ => false,
    }
}

impl<'a> Recipients<'a> {
    /// Each subscription that gets the event, with the indices of its instances that do.
    #[inline]
    fn iter(&self) -> impl Iterator<Item = (&'a Subscription, Range<usize>)> {
        let mut chosen = self.chosen.iter().map(|&at| at as usize);
        self.subscriptions.iter().filter_map(move |subscription| {
            let address = &subscription.address;
            let one = if subscription.takes_one_of_many() { chosen.next() } else { None };
            let instances = one.map_or(0..address.mailboxes.len(), |at| at..at + 1);
            let is_passed_by = self.except.is_some_and(|except| except == address.id());
            (!is_passed_by).then_some((&**subscription, instances))
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.subscriptions.is_empty()
    }

    /// Fails if a mailbox has no room. If `must_arrive`, it also fails if there are subscribers and
    /// none takes mail.
    #[inline]
    pub(super) fn find_room(
        &self,
        event: Option<&Payload>,
        attempt: &Attempt<'_>,
        must_arrive: bool,
    ) -> Result<(), Blocked> {
        let mut will_arrive = false;
        let mut gone = None;
        for (subscription, instances) in self.iter() {
            for mailbox in &subscription.address.mailboxes[instances] {
                match mailbox.check(Admission::broadcast(attempt.on_full_at(mailbox))) {
                    Ok(()) if subscription.address.keys.is_some() => {
                        match subscription.find_room_for_key(event, attempt) {
                            Ok(()) => will_arrive = true,
                            Err((_, Refusal::Gone(cause @ Cause::Quarantined(_)))) => {
                                _ = gone.get_or_insert((mailbox, cause))
                            }
                            Err((slot, refusal)) => return Err(Blocked::by(&slot, refusal)),
                        }
                    }
                    Ok(()) => will_arrive = true,
                    Err(Refusal::Gone(cause)) if is_missed(mailbox, &cause) => {
                        gone.get_or_insert((mailbox, cause));
                    }
                    Err(Refusal::Gone(_)) => {}
                    Err(refusal) => return Err(Blocked::by(mailbox, refusal)),
                }
            }
        }
        match gone.filter(|_| must_arrive && !will_arrive) {
            Some((mailbox, cause)) => Err(Blocked::by(mailbox, Refusal::Gone(cause))),
            None => Ok(()),
        }
    }

    /// [`deliver`](Self::deliver), for an event that is still its sender's own. It is shared only if
    /// it has to be.
    #[inline]
    pub(super) fn deliver_own(
        &self,
        mail: &mut Mail,
        share: impl FnOnce(&mut Option<Payload>) -> Event,
        from: Option<EngineId>,
        mut missed: impl FnMut(Missed<'_>),
    ) {
        if self.subscriptions.len() == 1
            && let Some((only, instances)) = self.iter().next()
            && instances.len() == 1
            && let route = &only.address.routes[only.route as usize]
            && route.borrows_event
            && mail.payload.as_ref().is_some_and(|payload| payload.type_id() == route.payload.id)
        {
            self.move_cursor(only, &instances);
            mail.set_route(only.route);
            mail.trace = Trace::current();
            return offer(&only.address.mailboxes[instances.start], mail, from, &mut missed);
        }
        self.deliver(share(&mut mail.payload), from, missed);
    }

    /// Gives the event to each. `from` is the engine that sent it, if one did.
    #[inline]
    pub(super) fn deliver(
        &self,
        event: Event,
        from: Option<EngineId>,
        mut missed: impl FnMut(Missed<'_>),
    ) {
        let mut left: usize = self.iter().map(|(_, instances)| instances.len()).sum();
        let mut event = Some(event);
        for (subscription, instances) in self.iter() {
            self.move_cursor(subscription, &instances);
            for mailbox in &subscription.address.mailboxes[instances] {
                left -= 1;
                // The last gets the sender's own reference, so that none outlives the handling.
                let Some(share) = (if left == 0 { event.take() } else { event.clone() }) else {
                    break;
                };
                match &subscription.address.keys {
                    Some(keys) => {
                        offer_to_keys(keys, mailbox, subscription.route, share, from, &mut missed)
                    }
                    None => {
                        offer(mailbox, &mut Mail::new(subscription.route, share), from, &mut missed)
                    }
                }
            }
        }
        // Its `Drop` is not the sender's fault.
        drop_safely(event);
    }

    #[inline]
    fn move_cursor(&self, subscription: &Subscription, instances: &Range<usize>) {
        if self.moves_cursors && subscription.takes_one_of_many() {
            subscription.cursor.store(instances.end, Relaxed);
        }
    }
}

#[inline]
fn offer(
    mailbox: &Arc<Mailbox>,
    mail: &mut Mail,
    from: Option<EngineId>,
    missed: &mut impl FnMut(Missed<'_>),
) {
    if mailbox.try_push(mail) {
        return;
    }
    let pushed = if is_too_late(mailbox, from) {
        Err(Refusal::Gone(Cause::Closing))
    } else {
        mailbox.push(mail, Admission::broadcast(OnFull::Overdraw))
    };
    if let Err(refusal) = pushed {
        missed(Missed { mailbox, refusal, count: mailbox.count_refused() });
    }
    drop_safely(mail.take());
}

#[inline(never)]
fn offer_to_keys(
    keys: &Arc<Keys>,
    front: &Arc<Mailbox>,
    route: u32,
    event: Event,
    from: Option<EngineId>,
    missed: &mut dyn FnMut(Missed<'_>),
) {
    let mut refused = |(mailbox, refusal): Refused| {
        missed(Missed { mailbox: &mailbox, refusal, count: mailbox.count_refused() })
    };
    if is_too_late(front, from) {
        refused((front.clone(), Refusal::Gone(Cause::Closing)));
        return drop_safely(event);
    }
    keys.deliver(route, event, &mut refused);
}

/// Whether the event is from outside the mailbox's engine, which has left its bus.
fn is_too_late(mailbox: &Mailbox, from: Option<EngineId>) -> bool {
    let engine = &mailbox.config.engine;
    from != Some(engine.id) && engine.has_reached(Phase::OffTheBus)
}
