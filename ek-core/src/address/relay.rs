//! Publishing events that came from elsewhere, and learning when they have been handled.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Address, Channel, Hub, SendCall};
use crate::base::sync::locked;
use crate::envelope::{Broadcast, TypeTag};

/// One round of events that a plugin brings in from a queue, and must acknowledge there. From
/// [`PluginContext::relay`](crate::PluginContext::relay).
pub struct Relay<T> {
    hub: Arc<Hub>,
    channel: Arc<Channel>,
    relayer: Arc<Relayer>,
    /// Those that were running when the round began.
    subscribers: Vec<Subscriber>,
    event: PhantomData<fn(T)>,
}

pub(super) struct Relayer {
    pub(super) plugin: u64,
    /// A subscriber's id, for each event that it refused.
    pub(super) passed_by: Mutex<Vec<u64>>,
}

struct Subscriber {
    address: Arc<Address>,
    route: usize,
    dead: u64,
    restarts: u64,
}

/// For one route of one instance.
struct Progress {
    accepted: u64,
    finished: u64,
    dead: u64,
    restarts: u64,
}

fn progress(address: &Address, route: usize) -> impl Iterator<Item = Progress> {
    address.instances.iter().map(move |mailbox| {
        let mut routes = vec![[0; 6]; address.routes.len()];
        let totals = mailbox.add_by_route(&mut routes);
        let [accepted, outcomes @ ..] = routes[route];
        let [.., dead] = outcomes;
        Progress { accepted, finished: outcomes.iter().sum(), dead, restarts: totals.restarts }
    })
}

impl Subscriber {
    fn now(address: Arc<Address>, route: usize) -> Self {
        let sum = |(dead, restarts), it: Progress| (dead + it.dead, restarts + it.restarts);
        let (dead, restarts) = progress(&address, route).fold((0, 0), sum);
        Self { address, route, dead, restarts }
    }
}

impl<T: Broadcast> Relay<T> {
    pub(crate) fn begin(hub: &Arc<Hub>, plugin: u64) -> Option<Self> {
        let (channel, mut all) = (hub.channel(TypeTag::of::<T>()), Vec::new());
        channel.change(|it| all.extend(it.each().map(|(it, route)| (it.clone(), route as usize))));
        let subscribers: Vec<_> = all
            .into_iter()
            .map(|(address, route)| Subscriber::now(address, route))
            .filter(|it| it.address.id() != plugin && !it.address.is_down())
            .collect();
        (!subscribers.is_empty()).then(|| Self {
            hub: hub.clone(),
            channel,
            relayer: Relayer { plugin, passed_by: Mutex::default() }.into(),
            subscribers,
            event: PhantomData,
        })
    }

    /// Broadcasts to every subscriber but the plugin itself, which could only send it back.
    pub fn publish(&self, event: T) -> SendCall {
        self.channel.clone().call_except(self.relayer.clone(), event)
    }

    /// Waits until the subscribers have finished with what has been published. Returns how many of the
    /// last events may have been handled by none of them, because they were quarantined or removed
    /// meanwhile. That is `u64::MAX` if there is no telling.
    pub async fn finish(&self) -> u64 {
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
        let unhandled = |before: &Subscriber| {
            let (now, address) =
                (Subscriber::now(before.address.clone(), before.route), &before.address);
            let refused =
                locked(&self.relayer.passed_by).iter().filter(|&&id| id == address.id()).count();
            // Only one instance that has not come back has missed just the last ones.
            let is_tail = address.instances.len() == 1 && now.restarts == before.restarts;
            Some(now.dead - before.dead + refused as u64).filter(|&missed| missed == 0 || is_tail)
        };
        let staying = self.subscribers.iter().filter(|it| subscribed.contains(&it.address.id()));
        staying.filter_map(unhandled).min().unwrap_or(u64::MAX)
    }
}

impl<T> std::fmt::Debug for Relay<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Relay").field(&self.channel.type_name).finish()
    }
}
