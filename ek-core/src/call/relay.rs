//! Publishing events that came from elsewhere, and learning when they have been handled.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use super::delivery::{Relayer, Target};
use super::send::SendCall;
use crate::mailbox::{Counts, Mailbox, Owner};
use crate::message::{Broadcast, TypeTag};
use crate::routing::{Address, Channel, Router};
use crate::sync::{PluginId, lock};

/// One round of events that a plugin brings in from a queue, and must acknowledge there. From
/// [`PluginContext::relay`](crate::PluginContext::relay).
pub struct Relay<T> {
    relayer: Arc<Relayer>,
    /// Those that were running when the round began.
    subscribers: Vec<Subscriber>,
    event: PhantomData<fn(T)>,
}

struct Subscriber {
    address: Arc<Address>,
    route: u32,
    /// Its counts when the round began.
    before: Counts,
}

/// The counts of one route of one instance, with the instance's restarts.
fn counts_of(mailbox: &Mailbox, route: u32) -> Counts {
    let mut found = Counts::default();
    let totals = mailbox.counts_by_route(|index, counts| {
        if index == route as usize {
            found = counts;
        }
    });
    Counts { restarts: totals.restarts, ..found }
}

fn total_counts(address: &Address, route: u32) -> Counts {
    address.all_mailboxes().iter().map(|mailbox| counts_of(mailbox, route)).sum()
}

/// Waits until a plugin has finished with the mail that one route has accepted by now. Returns how much of all
/// that route's mail has failed or become dead letters.
pub(super) fn finished_so_far(
    address: &Address,
    route: u32,
) -> impl Future<Output = u64> + Send + use<> {
    let mailboxes = address.all_mailboxes().into_iter();
    let goals: Vec<_> = mailboxes.map(|it| (counts_of(&it, route).accepted, it)).collect();
    async move {
        let mut unhandled = 0;
        for (goal, mailbox) in goals {
            let left = |mailbox: &Mailbox| {
                let counts = counts_of(mailbox, route);
                goal.saturating_sub(counts.accepted - counts.queued)
            };
            let is_done = |mailbox: &Mailbox| (left(mailbox) == 0).then_some(());
            poll_fn(|cx| mailbox.poll_until(cx, left, is_done)).await;
            let counts = counts_of(&mailbox, route);
            unhandled += counts.failed + counts.dead;
        }
        unhandled
    }
}

impl<T: Broadcast> Relay<T> {
    pub(crate) fn begin(router: &Router, publisher: &Address) -> Option<Self> {
        let plugin = publisher.id();
        let channel = router.channels.of_publisher(TypeTag::of::<T>(), &publisher.config.name);
        let mut subscribers = Vec::new();
        for subscription in channel.subscribers().0.iter() {
            let (address, route) = (subscription.address.clone(), subscription.route);
            let before = total_counts(&address, route);
            if address.id() != plugin && !address.is_down() {
                subscribers.push(Subscriber { address, route, before });
            }
        }
        let relayer = Arc::new(Relayer { channel, plugin, missed: Mutex::default() });
        (!subscribers.is_empty()).then_some(Self { relayer, subscribers, event: PhantomData })
    }

    /// Broadcasts to every subscriber but the plugin itself, which could only send it back.
    pub fn publish(&self, event: T) -> SendCall {
        SendCall::broadcast(event, None, |share| Target::Relayed(self.relayer.clone(), share))
    }

    /// Waits until the subscribers have finished with what has been published. Returns how many of the
    /// last events may have been handled by none of them, because they were quarantined or removed
    /// meanwhile. That is `u64::MAX` if there is no telling.
    pub async fn finish(&self) -> u64 {
        if let Some(valve) = self.relayer.channel.valve() {
            valve.until(|it| it.is_down().then_some(())).await;
        }
        let each: Vec<_> =
            self.subscribers.iter().map(|it| finished_so_far(&it.address, it.route)).collect();
        for finished in each {
            finished.await;
        }

        let subscribed = self.relayer.channel.subscribers();
        let has_stayed = |subscriber: &&Subscriber| {
            subscribed.0.iter().any(|it| it.address.id() == subscriber.address.id())
        };
        let unhandled =
            self.subscribers.iter().filter(has_stayed).filter_map(|it| self.unhandled(it));
        unhandled.min().unwrap_or(u64::MAX)
    }

    /// The most events that one subscriber's handler has failed for, since the round began.
    pub fn failed(&self) -> u64 {
        let failed = |it: &Subscriber| {
            total_counts(&it.address, it.route).failed.saturating_sub(it.before.failed)
        };
        self.subscribers.iter().map(failed).max().unwrap_or(0)
    }

    /// How many of the last events this subscriber has missed, if it has missed no others.
    fn unhandled(&self, subscriber: &Subscriber) -> Option<u64> {
        let Subscriber { address, route, before } = subscriber;
        let now = total_counts(address, *route);
        let refused = lock(&self.relayer.missed).iter().filter(|&&id| id == address.id()).count();
        let missed = now.dead.saturating_sub(before.dead) + refused as u64;
        // Only one instance that has not come back has missed just the last ones.
        let is_tail = address.mailboxes.len() == 1
            && address.keys.is_none()
            && now.restarts == before.restarts;
        (missed == 0 || is_tail).then_some(missed)
    }
}

impl SendCall {
    /// A broadcast that passes one plugin by.
    pub(crate) fn publish_past<T: Broadcast>(
        plugin: PluginId,
        channel: &Arc<Channel>,
        event: T,
        owner: Owner,
    ) -> Self {
        let relayer = Relayer { channel: channel.clone(), plugin, missed: Mutex::default() };
        Self::broadcast(event, Some(owner), |share| Target::Relayed(Arc::new(relayer), share))
    }
}

impl<T> std::fmt::Debug for Relay<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Relay").field(&self.relayer.channel.event.name).finish()
    }
}
