//! One engine's subscribers and providers, and its broadcasts.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};
use std::thread::LocalKey;
use std::time::Duration;

use ek_event::{EVENT_TIMER, EventEngine};
use foldhash::fast::RandomState;

use super::address::{Address, Endpoint};
use super::bus::BusLink;
use super::by_name::Query;
use super::directory::Directory;
use super::forwarder;
use super::reports::Level;
use super::subscribers::{Attempt, Blocked, Subscribers};
use crate::error::{Cause, PluginError, SendError};
use crate::mailbox::{EngineState, Phase};
use crate::message::{Event, Mail, RouteKind, Share, TypeTag};
use crate::runtime::StopToken;
use crate::sources::Watches;
use crate::sync::{Cached, Handle, HandleCache, PluginId, lock, read, write};
use crate::time::Alarm;

/// The period of `eTimer` in an engine without a bus. It is ek-event's default.
const TIMER_PERIOD: Duration = Duration::from_secs(1);

/// One event type in one engine.
pub(crate) struct Channel {
    pub(crate) type_name: &'static str,
    pub(crate) subscribers: Subscribers,
    pub(crate) engine: Arc<EngineState>,
}

thread_local!(static HANDLES: HandleCache<Channel> = const { HandleCache::new() });

impl Cached for Channel {
    const CACHE: &'static LocalKey<HandleCache<Self>> = &HANDLES;
}

impl Channel {
    /// Takes the event out of `mail` if it can go to all. `missed` hears of each plugin that is down.
    #[inline]
    pub(crate) fn publish(
        &self,
        mail: &mut Mail,
        share: Share,
        attempt: &Attempt<'_>,
        mut missed: impl FnMut(PluginId),
    ) -> Result<(), Blocked> {
        let _under_way = self.engine.begin_broadcast().ok_or(SendError::Stopped)?;
        let subscribers = self.subscribers.snapshot();
        let recipients = subscribers.choose(attempt);
        // A relay learns of those that missed an event in its own way.
        recipients.find_room(attempt, attempt.except.is_none())?;
        if recipients.is_empty() {
            self.engine.unheard.fetch_add(1, Relaxed);
        }
        let from = Some(self.engine.id);
        let share = |payload: &mut _| Event { data: (share.share)(payload), topic: None };
        recipients.deliver_own(mail, share, from, |it| {
            it.count_loss();
            missed(it.mailbox.config.plugin);
        });
        Ok(())
    }
}

pub(crate) struct Router {
    pub(crate) engine: Arc<EngineState>,
    pub(crate) directory: Arc<Directory>,
    /// `None` unless a bus was supplied.
    pub(crate) bus: Option<Arc<BusLink>>,
    pub(crate) watches: Watches,
    /// It fires at `request_close`, or when a close begins.
    pub(crate) close_wanted: StopToken,
    channels: RwLock<HashMap<TypeId, Arc<Channel>, RandomState>>,
    /// By service, then in the order of the providers' names.
    providers: Mutex<HashMap<TypeId, Vec<Endpoint>>>,
    /// What stands in for the bus's timer, from the first subscription to it.
    timer: Mutex<Option<Alarm>>,
    /// How many log lines an overdrawn subscriber has refused, since that was last announced.
    pub(super) dropped_lines: AtomicU64,
}

impl Router {
    pub(crate) fn new(engine: Arc<EngineState>, bus: Option<Arc<EventEngine>>) -> Arc<Self> {
        let bus = bus.map(|events| forwarder::attach(events, &engine));
        let router = Arc::new(Self {
            directory: bus.as_ref().map(|link| link.bus.directory.clone()).unwrap_or_default(),
            engine,
            bus,
            watches: Watches::default(),
            close_wanted: StopToken::new(),
            channels: RwLock::default(),
            providers: Mutex::default(),
            timer: Mutex::default(),
            dropped_lines: AtomicU64::new(0),
        });
        let weak = Arc::downgrade(&router);
        router.engine.raise_alarm.get_or_init(|| {
            Box::new(move |plugin, text| {
                if let Some(router) = weak.upgrade() {
                    router.log(Level::Warn, plugin, text);
                }
            })
        });
        router
    }

    pub(crate) fn start_bus(&self) -> Result<(), PluginError> {
        self.bus.as_deref().map_or(Ok(()), forwarder::start)
    }

    /// Leaves the bus, and ends every timer and watch.
    pub(crate) fn close(&self) {
        if let Some(bus) = &self.bus {
            forwarder::detach(bus);
        }
        let _timer = lock(&self.timer).take();
        self.watches.close();
    }

    pub(crate) fn channel(&self, event: TypeTag) -> Handle<Channel> {
        if let Some(channel) = read(&self.channels).get(&event.id) {
            return Handle::new(channel);
        }
        let engine = self.engine.clone();
        let new = Channel { type_name: event.name, subscribers: Subscribers::default(), engine };
        Handle::new(write(&self.channels).entry(event.id).or_insert(Arc::new(new)))
    }

    /// The plugin and the route that a name means.
    pub(crate) fn resolve(&self, query: &Query<'_>) -> Result<(Handle<Address>, u32), SendError> {
        if self.engine.has_reached(Phase::Closed) {
            return Err(query.gone(Cause::Closing));
        }
        self.directory.resolve(query)
    }

    /// [`Channel::publish`], for an event on a topic.
    pub(crate) fn put(
        &self,
        topic: &Arc<str>,
        mail: &mut Mail,
        share: Share,
        attempt: &Attempt<'_>,
    ) -> Result<(), Blocked> {
        let _under_way = self.engine.begin_broadcast().ok_or(SendError::Stopped)?;
        let subscribers = self.directory.subscribers(topic);
        let recipients = subscribers.as_ref().map(|it| it.choose(attempt)).unwrap_or_default();
        // On a bus, other code may hear it.
        recipients.find_room(attempt, self.bus.is_none())?;
        let from = Some(self.engine.id);
        let share =
            |payload: &mut _| Event { data: (share.share)(payload), topic: Some(topic.clone()) };
        let Some(bus) = &self.bus else {
            if recipients.is_empty() {
                self.engine.unheard.fetch_add(1, Relaxed);
            }
            recipients.deliver_own(mail, share, from, |missed| missed.count_loss());
            return Ok(());
        };
        if !bus.is_running() {
            return Err(SendError::BusStopped.into());
        }
        bus.find_room(attempt)?;
        let event = share(&mut mail.payload);
        bus.mirror(topic.to_string(), event.data.clone());
        recipients.deliver(event, from, |missed| missed.count_loss());
        Ok(())
    }
}

/// Subscriptions and services.
impl Router {
    /// Makes the subscriptions that the plugin's routes declare.
    pub(crate) fn subscribe(&self, address: &Arc<Address>) {
        for (index, route) in (0..).zip(address.routes.iter()) {
            match route.kind {
                RouteKind::Event => self.channel(route.payload).subscribers.add(address, index),
                RouteKind::Topic(topic) => self.subscribe_to_topic(address, index, topic),
                _ => {}
            }
        }
    }

    pub(crate) fn subscribe_to_topic(&self, address: &Arc<Address>, route: u32, topic: &str) {
        self.directory.subscribe(address, route, topic, &self.watches.gate);
        if topic == EVENT_TIMER && self.bus.is_none() && !self.engine.has_reached(Phase::Closing) {
            let directory = self.directory.clone();
            let tick = move |times| directory.tick(times);
            let start = || self.engine.clock.timer(TIMER_PERIOD, Some(TIMER_PERIOD), None, tick);
            lock(&self.timer).get_or_insert_with(start);
        }
    }

    pub(crate) fn unsubscribe(&self, address: &Address) {
        for route in address.routes.iter().filter(|route| route.kind == RouteKind::Event) {
            self.channel(route.payload).subscribers.remove(address.id());
        }
        self.directory.unsubscribe_all(address.id());
    }

    pub(crate) fn provide(&self, service: TypeId, provider: Endpoint) {
        let mut providers = lock(&self.providers);
        let list = providers.entry(service).or_default();
        let at = list.partition_point(|other| other.address.name() < provider.address.name());
        list.insert(at, provider);
    }

    pub(crate) fn withdraw(&self, service: TypeId, address: &Address) {
        if let Some(list) = lock(&self.providers).get_mut(&service)
            && let Ok(at) = list.binary_search_by_key(&address.name(), |it| it.address.name())
        {
            list.remove(at);
        }
    }

    pub(crate) fn providers(&self, service: TypeId) -> Vec<Endpoint> {
        lock(&self.providers).get(&service).cloned().unwrap_or_default()
    }
}
