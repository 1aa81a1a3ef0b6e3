//! One payload to many subscribers: to all of them, or to none.
//!
//! A broadcast first looks for room everywhere and then enters everywhere, under the lock of the
//! subscriber list. Where it finds no room it lets go of everything and waits its turn. It keeps
//! no room while it waits for more, since that would be a wait which the graph of waits cannot
//! see; it overdraws where it has already waited, so that it cannot starve.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Address;
use super::delivery::{Blocked, Sending};
use crate::base::guard::discard;
use crate::envelope::{Mail, Run, Shared, Stretch};
use crate::mailbox::{Mailbox, Overflow, Pass, Phase, Refusal, Terms};

struct Subscription {
    address: Arc<Address>,
    route: u32,
    /// A pool's next instance.
    cursor: u32,
}

impl Subscription {
    /// Whether it deals events out, drops them, or takes them in batches.
    fn is_particular(&self) -> bool {
        let Address { instances, owner, routes, .. } = &*self.address;
        instances.len() > 1
            || owner.overflow != Overflow::Wait
            || routes[self.route as usize].batch > 1
    }

    /// The instances that get this broadcast, and how far that moves the cursor.
    #[inline]
    fn instances(&self, sending: &Sending<'_>) -> (&[Arc<Mailbox>], usize) {
        let address = &*self.address;
        let instances = &*address.instances;
        if address.id() == sending.except {
            return (&[], 0);
        }
        if instances.len() == 1 || address.routes[self.route as usize].all {
            return (instances, 0);
        }
        let waited_for = |id: &u64| instances.binary_search_by_key(id, |it| it.id).ok();
        let waited_for = sending.waited.iter().find_map(waited_for);
        let (at, step) = match (sending.key, waited_for.filter(|&at| !instances[at].is_down())) {
            (Some(key), _) => (address.by_key(key), 0),
            (None, Some(at)) => (at, 1),
            (None, None) => {
                let skipped = address.skips_from(self.cursor as usize, |it| !it.is_down());
                ((self.cursor as usize + skipped) % instances.len(), skipped + 1)
            }
        };
        (&instances[at..=at], step)
    }
}

/// What a broadcast leaves to be done once the subscriber list is unlocked.
#[derive(Default)]
pub(super) struct Aftermath {
    dropped: Vec<Mail>,
    /// The plugins that took no mail.
    pub(super) passed_by: Vec<u64>,
    /// Mailboxes at their overdraft limit, each time its count of refusals reaches a power of two.
    pub(super) overdrawn: Vec<(Arc<Mailbox>, u64)>,
    /// Mailboxes that hold the broadcast back until its ticket comes off the bus.
    pub(super) holding: SmallVec<[Arc<Mailbox>; 1]>,
}

impl Drop for Aftermath {
    fn drop(&mut self) {
        self.dropped.drain(..).for_each(discard);
    }
}

/// The subscribers to one type or topic, by plugin id and route.
#[derive(Default)]
pub(super) struct Subscribers {
    list: BTreeMap<(u64, u32), Subscription>,
    /// How many need each event as an entry of its own.
    particular: usize,
}

impl Subscribers {
    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(super) fn add(&mut self, address: &Arc<Address>, route: u32) {
        self.list.entry((address.id(), route)).or_insert_with(|| {
            let subscription = Subscription { address: address.clone(), route, cursor: 0 };
            self.particular += usize::from(subscription.is_particular());
            subscription
        });
    }

    pub(super) fn remove(&mut self, address: &Address) {
        let its = self.list.extract_if((address.id(), 0)..=(address.id(), u32::MAX), |_, _| true);
        self.particular -= its.filter(|(_, subscription)| subscription.is_particular()).count();
    }

    /// Each plugin, with its route.
    pub(super) fn each(&self) -> impl Iterator<Item = (&Arc<Address>, u32)> {
        self.list.values().map(|it| (&it.address, it.route))
    }

    pub(super) fn can_share_runs(&self) -> bool {
        self.particular == 0 && !self.list.is_empty()
    }

    /// Gives every subscriber a run of one event. Returns how long it may grow.
    pub(super) fn deliver_run(&self, run: &Arc<dyn Run>) -> u64 {
        let deliver = |subscription: &Subscription| {
            let mailbox = &subscription.address.instances[0];
            let mut mail =
                Mail::new(subscription.route, Stretch { run: run.clone(), next: 0, end: 1 });
            mailbox.offer_run(&mut mail).unwrap_or_else(|| {
                run.seal();
                let terms =
                    Terms { pass: Pass::Overdraw, ticket: 0, priority: false, broadcast: true };
                if mailbox.offer(&mut mail, terms).is_err() {
                    mailbox.count_refused();
                }
                1
            })
        };
        self.list.values().map(deliver).min().unwrap_or(1)
    }

    /// Whether every subscriber has room.
    #[inline]
    pub(super) fn check(&self, sending: &Sending<'_>) -> Result<(), Blocked> {
        for mailbox in self.list.values().flat_map(|it| it.instances(sending).0) {
            let pass = sending.pass_for(mailbox);
            match mailbox.probe(Terms { pass, ticket: 0, priority: false, broadcast: true }) {
                Ok(()) | Err(Refusal::Gone(_)) => {}
                Err(refusal) => return Err(Blocked::by(mailbox, refusal)),
            }
        }
        Ok(())
    }

    /// Gives the payload to every subscriber. `from` is the id of the engine that sent it.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        shared: &Shared,
        sending: &Sending<'_>,
        from: u64,
        ticket: u64,
        after: &mut Aftermath,
    ) {
        let terms = Terms { pass: Pass::Overdraw, ticket, priority: false, broadcast: true };
        for subscription in self.list.values_mut() {
            let (instances, step) = subscription.instances(sending);
            for mailbox in instances {
                let site = &mailbox.owner.site;
                if site.id != from && site.has_reached(Phase::Deaf) {
                    mailbox.count_refused();
                    continue;
                }
                let mut mail = Mail::new(subscription.route, shared.clone());
                match mailbox.offer(&mut mail, terms) {
                    Ok(()) if ticket != 0 => after.holding.push(mailbox.clone()),
                    Ok(()) => {}
                    Err(refusal) => {
                        after.passed_by.push(mailbox.owner.plugin);
                        let count = mailbox.count_refused();
                        if matches!(refusal, Refusal::Overdrawn) && count.is_power_of_two() {
                            after.overdrawn.push((mailbox.clone(), count));
                        }
                    }
                }
                if mail.payload.is_some() {
                    after.dropped.push(mail);
                }
            }
            if step > 0 {
                let size = subscription.address.instances.len();
                subscription.cursor = ((subscription.cursor as usize + step) % size) as u32;
            }
        }
    }
}
