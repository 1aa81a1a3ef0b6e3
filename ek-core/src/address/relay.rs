//! Publishing events that came from elsewhere, and learning when they have been handled.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::{Address, Channel, Hub, SendCall};
use crate::envelope::{Broadcast, TypeTag};

/// One round of events that a plugin brings in from a queue, and must acknowledge there. From
/// [`PluginContext::relay`](crate::PluginContext::relay).
pub struct Relay<T> {
    hub: Arc<Hub>,
    channel: Arc<Channel>,
    plugin: u64,
    /// Those that were running when the round began.
    subscribers: Vec<Subscriber>,
    event: PhantomData<fn(T)>,
}

struct Subscriber {
    address: Arc<Address>,
    route: usize,
    missed: u64,
}

/// For one route of one instance.
struct Progress {
    accepted: u64,
    finished: u64,
    /// Dead letters, and broadcasts of any kind that passed it by.
    missed: u64,
}

fn progress(address: &Address, route: usize) -> impl Iterator<Item = Progress> {
    address.instances.iter().map(move |mailbox| {
        let (totals, mut routes) = (mailbox.counts(), vec![[0; 6]; address.routes.len()]);
        mailbox.add_by_route(&totals, &mut routes);
        let [accepted, outcomes @ ..] = routes[route];
        Progress { accepted, finished: outcomes.iter().sum(), missed: totals.dead + totals.refused }
    })
}

fn missed(address: &Address, route: usize) -> u64 {
    progress(address, route).map(|it| it.missed).sum()
}

impl<T: Broadcast> Relay<T> {
    pub(crate) fn begin(hub: &Arc<Hub>, plugin: u64) -> Option<Self> {
        let (channel, mut all) = (hub.channel(TypeTag::of::<T>()), Vec::new());
        channel.change(|it| all.extend(it.each().map(|(it, route)| (it.clone(), route as usize))));
        let subscribers: Vec<_> = all
            .into_iter()
            .map(|(address, route)| Subscriber { missed: missed(&address, route), address, route })
            .filter(|it| it.address.id() != plugin && !it.address.is_down())
            .collect();
        (!subscribers.is_empty()).then(|| Self {
            hub: hub.clone(),
            channel,
            plugin,
            subscribers,
            event: PhantomData,
        })
    }

    /// Broadcasts to every subscriber but the plugin itself, which could only send it back.
    pub fn publish(&self, event: T) -> SendCall {
        self.channel.clone().call_except(self.plugin, event)
    }

    /// Waits until the subscribers have finished with what has been published. Tells whether any
    /// of them ran its handler for all of it, rather than being quarantined or removed meanwhile.
    pub async fn finish(&self) -> bool {
        let accepted = |it: &Subscriber| -> Vec<_> {
            progress(&it.address, it.route).map(|it| it.accepted).collect()
        };
        let goals: Vec<_> = self.subscribers.iter().map(accepted).collect();
        let mut pause = Duration::from_micros(50);
        for (Subscriber { address, route, .. }, goals) in self.subscribers.iter().zip(goals) {
            while progress(address, *route).zip(&goals).any(|(now, &goal)| now.finished < goal) {
                self.hub.site.clock.sleep(pause).await;
                pause = (pause * 2).min(Duration::from_millis(5));
            }
        }
        let mut subscribed = Vec::new();
        self.channel.change(|all| subscribed.extend(all.each().map(|(it, _)| it.id())));
        self.subscribers.iter().any(|it| {
            subscribed.contains(&it.address.id()) && missed(&it.address, it.route) == it.missed
        })
    }
}

impl<T> std::fmt::Debug for Relay<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Relay").field(&self.channel.type_name).finish()
    }
}
