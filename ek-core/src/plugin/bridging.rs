//! The part of a plugin's context that is for hand-written plugins, and for those that stand for another process.

use std::any::TypeId;
use std::sync::Arc;

use super::bounds::Service;
use super::context::PluginContext;
use super::wiring::Filled;
use crate::call::{Link, Relay, SendCall, Stub};
use crate::message::{Broadcast, Reply};
use crate::routing::{Channel, Endpoint};
use crate::sync::{Handle, lock};

/// For [hand-written plugins](crate::by_hand) and [bridges](crate::bridge). Other plugins need none of these.
impl PluginContext {
    /// For a hand-written plugin: the stub of a service, if its `deps` have [`Dep::service`](crate::Dep::service) for that.
    pub fn service<S: ?Sized + Service>(&self) -> Option<S::Ref> {
        let first_route = Some((TypeId::of::<S>(), 0));
        let origin = |dep: &Endpoint| dep.address.routes.get(dep.base as usize)?.origin;
        self.wiring.deps.iter().find_map(|filled| match filled {
            Filled::One(dep) if origin(dep) == first_route => {
                Some(Stub::__from_link(Link::to(dep, Some(self.owner()))))
            }
            _ => None,
        })
    }

    /// For a hand-written plugin: broadcasts an event, if its options say that it [`publishes`](crate::Options::publishes) the type.
    pub fn publish_listed<T: Broadcast>(&self, event: T) -> Option<SendCall> {
        let channel = self.listed_channel::<T>()?;
        Some(SendCall::publish(Handle::new(channel), event, Some(self.owner())))
    }

    /// [`publish_listed`](Self::publish_listed), to every subscriber but this plugin.
    pub fn publish_to_others<T: Broadcast>(&self, event: T) -> Option<SendCall> {
        let channel = self.listed_channel::<T>()?;
        Some(SendCall::publish_past(self.wiring.address.id(), channel, event, self.owner()))
    }

    fn listed_channel<T: Broadcast>(&self) -> Option<&Arc<Channel>> {
        self.wiring.channels.iter().find(|it| it.event.id == TypeId::of::<T>())
    }

    /// Says what to do if the engine gives up on this instance, as at the deadline of a start or a close. Use it to
    /// end what a stuck handler is waiting for. It runs on the thread that gives up, and must not block. It takes the
    /// place of any earlier one, and runs at once if the engine has given up already.
    pub fn on_abandon(&self, end: impl FnOnce() + Send + 'static) {
        let _earlier = lock(&self.instance.on_abandon).replace(Box::new(end));
        if self.instance.mailbox.is_abandoned() {
            let end = lock(&self.instance.on_abandon).take();
            if let Some(end) = end {
                end();
            }
        }
    }

    /// Whether the engine is a simulation, which a plugin that deals with the outside should refuse to start in.
    pub fn is_simulated(&self) -> bool {
        self.wiring.router.engine.clock.is_simulation()
    }

    /// Begins a round of events from a queue outside the engine. `None` while no other plugin that
    /// handles `T` is running, when they are better left in that queue.
    pub fn relay<T: Broadcast>(&self) -> Option<Relay<T>> {
        Relay::begin(&self.wiring.router, &self.wiring.address)
    }

    /// How long the asker of a request to this plugin will go on waiting.
    pub fn time_left<T>(&self, reply: &Reply<T>) -> std::time::Duration {
        let engine = &self.wiring.router.engine;
        reply.time_left(engine.limits.ask_timeout, engine.clock.now())
    }
}
