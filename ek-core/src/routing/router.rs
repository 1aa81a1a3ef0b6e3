//! One engine's subscribers and providers, and its broadcasts, its own reports among them.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, RwLock};
use std::thread::LocalKey;
use std::time::Duration;

use ek_event::{EVENT_TIMER, EventData, EventEngine};
use foldhash::fast::RandomState;

use super::address::{Address, Endpoint};
use super::bus::BusLink;
use super::by_name::Query;
use super::directory::Directory;
use super::forwarder;
use super::reports::{DeadLetter, Level, LogRecord, PluginEvent};
use super::subscribers::{Attempt, Blocked, Snapshot, Subscribers};
use crate::error::{Cause, PluginError, SendError};
use crate::mailbox::{EngineState, Mailbox, Phase};
use crate::message::{Event, LOG_TOPIC, Mail, RouteKind, Share, TypeTag};
use crate::runtime::StopToken;
use crate::sources::Watches;
use crate::sync::{Cached, Handle, HandleCache, PluginId, drop_safely, lock, read, write};
use crate::time::Alarm;

/// The period of `eTimer` in an engine without a bus. It is ek-event's default.
const TIMER_PERIOD: Duration = Duration::from_secs(1);

/// One event type in one engine.
pub(crate) struct Channel {
    pub(crate) type_name: &'static str,
    pub(crate) subscribers: Subscribers,
    engine: Arc<EngineState>,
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
        recipients.find_room(attempt)?;
        let from = Some(self.engine.id);
        let share = |payload: &mut _| Event { data: share(payload), topic: None };
        recipients.deliver_own(mail, share, from, |it| missed(it.mailbox.config.plugin));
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
}

impl Router {
    pub(crate) fn new(engine: Arc<EngineState>, bus: Option<Arc<EventEngine>>) -> Arc<Self> {
        let bus = bus.map(|events| forwarder::attach(events, &engine));
        Arc::new(Self {
            directory: bus.as_ref().map(|link| link.bus.directory.clone()).unwrap_or_default(),
            engine,
            bus,
            watches: Watches::default(),
            close_wanted: StopToken::new(),
            channels: RwLock::default(),
            providers: Mutex::default(),
            timer: Mutex::default(),
        })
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
        recipients.find_room(attempt)?;
        let from = Some(self.engine.id);
        let share = |payload: &mut _| Event { data: share(payload), topic: Some(topic.clone()) };
        let Some(bus) = &self.bus else {
            recipients.deliver_own(mail, share, from, |_| ());
            return Ok(());
        };
        if !bus.is_running() {
            return Err(SendError::BusStopped.into());
        }
        bus.find_room(attempt)?;
        let event = share(&mut mail.payload);
        bus.mirror(topic.to_string(), event.data.clone());
        recipients.deliver(event, from, |_| ());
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

/// The engine's own reports. They neither wait nor fail, since they may be about a wait or a failure.
impl Router {
    pub(crate) fn log(&self, level: Level, plugin: &str, text: String) {
        self.log_record(LogRecord::new(level, plugin, text));
    }

    pub(crate) fn log_record(&self, record: LogRecord) {
        self.report_on_topic(LOG_TOPIC, Arc::new(record));
    }

    /// Broadcasts on `topic` and on `topic.<name>`.
    pub(crate) fn announce(&self, topic: &str, name: &str, cause: Option<Cause>) {
        let event = PluginEvent { name: name.to_owned(), cause };
        self.report_on_topic(topic, Arc::new(event.clone()));
        self.report_on_topic(&format!("{topic}.{name}"), Arc::new(event));
    }

    fn report_on_topic(&self, topic: &str, data: EventData) {
        if let Some(bus) = &self.bus {
            bus.mirror(topic.to_owned(), data.clone());
        }
        if let Some(subscribers) = self.directory.subscribers(topic) {
            self.report(&subscribers, Event { data, topic: Some(topic.into()) });
        }
    }

    fn report(&self, subscribers: &Snapshot, event: Event) {
        subscribers.choose(&Attempt::AT_ONCE).deliver(event, Some(self.engine.id), |_| ());
    }

    /// Disposes of accepted mail that will not be handled: askers hear, and so do subscribers to
    /// [`DeadLetter`].
    pub(crate) fn dead_letter(
        &self,
        address: &Address,
        mailbox: &Mailbox,
        mails: Vec<Mail>,
        cause: &Cause,
    ) {
        if mails.is_empty() {
            return;
        }
        let text = format!("{} messages became dead letters: {cause}", mails.len());
        self.log(Level::Error, address.name(), text);
        let letters = TypeTag::of::<DeadLetter>();
        let subscribers = self.channel(letters).subscribers.snapshot();
        for mail in mails {
            let Mail { route: index, reply_to, .. } = mail;
            let route = &address.routes[index as usize];
            drop_safely(mail);
            // A dead letter about a dead letter could go round for ever.
            if route.payload.id != letters.id {
                let target = address.name().to_owned();
                let letter = DeadLetter { target, route: route.name, reason: cause.clone() };
                self.report(&subscribers, Event { data: Arc::new(letter), topic: None });
            }
            mailbox.count_dead(index);
            if let Some(asker) = reply_to {
                asker.fail(cause.clone());
            }
        }
    }
}
