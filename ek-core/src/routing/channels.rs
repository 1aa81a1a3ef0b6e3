//! One engine's channels, and which of them each plugin subscribes to.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, RwLock, Weak};

use foldhash::fast::RandomState;

use super::address::Address;
use super::channel::Channel;
use super::reports::DeadLetter;
use crate::mailbox::EngineState;
use crate::message::{Route, RouteKind, TypeTag};
use crate::sync::{Handle, PluginId, lock, read, write};

/// A type, and the name of a plugin that publishes it.
type Publisher = (TypeId, Arc<str>);

pub(crate) struct Channels {
    engine: Arc<EngineState>,
    main: RwLock<HashMap<TypeId, Arc<Channel>, RandomState>>,
    /// By the publisher's name, so that `inputs` follow a name to the next plugin that has it.
    by_publisher: Mutex<HashMap<Publisher, Weak<Channel>>>,
    /// It is locked for the whole of a change.
    subscribed: Mutex<HashMap<PluginId, Vec<Arc<Channel>>>>,
}

/// The publishers that a route takes its events from, out of its plugin's `inputs`. `None` for anyone.
/// Dead letters come from the engine, which no input could name.
pub(crate) fn inputs_of<'a>(
    route: &Route,
    inputs: Option<&'a [Arc<str>]>,
) -> Option<&'a [Arc<str>]> {
    inputs.filter(|_| route.payload.id != TypeId::of::<DeadLetter>())
}

impl Channels {
    pub(super) fn new(engine: Arc<EngineState>) -> Self {
        let (main, by_publisher, subscribed) = Default::default();
        Self { engine, main, by_publisher, subscribed }
    }

    /// The main channel of a type, where the application publishes.
    pub(crate) fn of_type(&self, event: TypeTag) -> Handle<Channel> {
        if let Some(channel) = read(&self.main).get(&event.id) {
            return Handle::new(channel);
        }
        let new = Channel::new(event, &self.engine, None);
        Handle::new(write(&self.main).entry(event.id).or_insert(new))
    }

    /// Where the plugin of this name publishes a type.
    pub(crate) fn of_publisher(&self, event: TypeTag, publisher: &Arc<str>) -> Arc<Channel> {
        let main = Arc::clone(&self.of_type(event));
        let mut channels = lock(&self.by_publisher);
        // Sweeping only when the table would grow keeps both its size and the cost in proportion.
        if channels.len() == channels.capacity() {
            channels.retain(|_, channel| channel.strong_count() > 0);
            let left = channels.len();
            channels.reserve(left);
        }
        let known = channels.entry((event.id, publisher.clone())).or_default();
        known.upgrade().unwrap_or_else(|| {
            let new = Channel::new(event, &self.engine, Some(main));
            *known = Arc::downgrade(&new);
            new
        })
    }

    /// Subscribes a plugin to the types that its routes declare, from these publishers or else from
    /// anyone. Of its earlier subscriptions, those that are still wanted go on without a gap.
    pub(crate) fn subscribe(&self, address: &Arc<Address>, inputs: Option<&[Arc<str>]>) {
        let mut wanted = Vec::new();
        let routes = (0..).zip(address.routes.iter());
        for (index, route) in routes.filter(|(_, route)| route.kind == RouteKind::Event) {
            match inputs_of(route, inputs) {
                Some(inputs) => wanted
                    .extend(inputs.iter().map(|it| (self.of_publisher(route.payload, it), index))),
                None => wanted.push((Arc::clone(&self.of_type(route.payload)), index)),
            }
        }
        if wanted.is_empty() && inputs.is_none() {
            return;
        }
        let mut subscribed = lock(&self.subscribed);
        for (channel, route) in &wanted {
            channel.own.add(address, *route);
            channel.changed();
        }
        let mut wanted: Vec<_> = wanted.into_iter().map(|(channel, _)| channel).collect();
        wanted.sort_unstable_by_key(Arc::as_ptr);
        for earlier in subscribed.remove(&address.id()).unwrap_or_default() {
            if wanted.binary_search_by_key(&Arc::as_ptr(&earlier), Arc::as_ptr).is_err() {
                leave(&earlier, address.id());
            }
        }
        subscribed.insert(address.id(), wanted);
    }

    pub(super) fn unsubscribe(&self, plugin: PluginId) {
        let mut subscribed = lock(&self.subscribed);
        for channel in subscribed.remove(&plugin).unwrap_or_default() {
            leave(&channel, plugin);
        }
    }
}

fn leave(channel: &Channel, plugin: PluginId) {
    channel.own.remove(plugin);
    channel.changed();
}
