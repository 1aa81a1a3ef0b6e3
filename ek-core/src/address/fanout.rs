//! One payload to many subscribers: to all of them, or to none.
//!
//! A broadcast first looks for room everywhere and then enters everywhere, under the lock of the
//! subscriber list. Where it finds no room it lets go of everything and waits its turn. It keeps
//! no room while it waits for more, since that would be a wait which the graph of waits cannot
//! see; it overdraws where it has already waited, so that it cannot starve.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Address;
use super::delivery::{Blocked, Sending};
use crate::base::guard::discard;
use crate::base::sync::Lock;
use crate::envelope::{Mail, Shared};
use crate::error::SendError;
use crate::mailbox::{Mailbox, Pass, Phase, Refusal, Site, Terms};

struct Subscription {
    address: Arc<Address>,
    route: u32,
    /// A pool's next instance.
    cursor: usize,
}

impl Subscription {
    /// The instances that get this broadcast, and how far that moves the cursor.
    #[inline]
    fn instances(&self, sending: &Sending<'_>) -> (&[Arc<Mailbox>], usize) {
        let address = &*self.address;
        let instances = &*address.instances;
        if instances.len() == 1 || address.routes[self.route as usize].all {
            return (instances, 0);
        }
        let waited_for = |id: &u64| instances.binary_search_by_key(id, |it| it.id).ok();
        let waited_for = sending.waited.iter().find_map(waited_for);
        let (at, step) = match (sending.key, waited_for.filter(|&at| !instances[at].is_down())) {
            (Some(key), _) => (address.by_key(key), 0),
            (None, Some(at)) => (at, 1),
            (None, None) => {
                let skipped = address.skips_from(self.cursor, |it| !it.is_down());
                (self.cursor.wrapping_add(skipped) % instances.len(), skipped + 1)
            }
        };
        (&instances[at..=at], step)
    }
}

/// What a broadcast leaves to be done once the subscriber list is unlocked.
#[derive(Default)]
pub(super) struct Aftermath {
    dropped: Vec<Mail>,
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

/// The subscribers to one type or topic, in the order of their ids.
#[derive(Default)]
pub(super) struct Subscribers(Vec<Subscription>);

impl Subscribers {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, address: &Arc<Address>, route: u32) {
        let place =
            self.0.binary_search_by_key(&(address.id(), route), |it| (it.address.id(), it.route));
        if let Err(at) = place {
            self.0.insert(at, Subscription { address: address.clone(), route, cursor: 0 });
        }
    }

    pub(super) fn remove(&mut self, address: &Address) {
        let from = self.0.partition_point(|it| it.address.id() < address.id());
        let to = self.0.partition_point(|it| it.address.id() <= address.id());
        self.0.drain(from..to);
    }

    /// Whether every subscriber has room.
    #[inline]
    pub(super) fn check(&self, sending: &Sending<'_>) -> Result<(), Blocked> {
        for mailbox in self.0.iter().flat_map(|it| it.instances(sending).0) {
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
        for subscription in &mut self.0 {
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
            subscription.cursor = subscription.cursor.wrapping_add(step);
        }
    }
}

/// The typed lane for one event type in one engine.
pub(crate) struct Channel {
    pub(super) type_name: &'static str,
    site: Arc<Site>,
    pub(super) subscribers: Lock<Subscribers>,
}

impl Channel {
    pub(super) fn new(type_name: &'static str, site: &Arc<Site>) -> Arc<Self> {
        Arc::new(Self {
            type_name,
            site: site.clone(),
            subscribers: Lock::new(Subscribers::default()),
        })
    }

    #[inline]
    pub(super) fn publish(&self, shared: &Shared, sending: &Sending<'_>) -> Result<(), Blocked> {
        let mut after = Aftermath::default();
        let mut subscribers = self.subscribers.lock();
        if !self.site.admits_caller() {
            return Err(SendError::Stopped.into());
        }
        subscribers.check(sending)?;
        subscribers.deliver(shared, sending, self.site.id, 0, &mut after);
        Ok(())
    }

    /// Publishes one of the engine's own reports, which neither waits nor fails.
    pub(super) fn report(&self, shared: &Shared) {
        let mut after = Aftermath::default();
        self.subscribers.lock().deliver(shared, &Sending::AT_ONCE, self.site.id, 0, &mut after);
    }
}
