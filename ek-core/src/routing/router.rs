//! One engine's subscribers and providers, and its broadcasts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ek_event::{EVENT_TIMER, EventEngine};

use super::address::Address;
use super::attempt::{Attempt, Blocked};
use super::bus::BusLink;
use super::by_name::Query;
use super::channels::Channels;
use super::directory::Directory;
use super::forwarder;
use super::providers::Providers;
use super::reports::Level;
use crate::error::{Cause, PluginError, SendError};
use crate::mailbox::{EngineState, Phase};
use crate::message::{Event, Mail, RouteKind, Share};
use crate::runtime::StopToken;
use crate::sources::Watches;
use crate::sync::{Handle, lock};
use crate::time::Alarm;

/// The period of `eTimer` in an engine without a bus. It is ek-event's default.
const TIMER_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Router {
    pub(crate) engine: Arc<EngineState>,
    pub(crate) directory: Arc<Directory>,
    /// `None` unless a bus was supplied.
    pub(crate) bus: Option<Arc<BusLink>>,
    pub(crate) watches: Watches,
    /// It fires at `request_close`, or when a close begins.
    pub(crate) close_wanted: StopToken,
    /// What `request_reload` calls.
    #[cfg(feature = "config")]
    pub(crate) request_reload: std::sync::OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// What `ctx.inspector` gives. Its type cannot be named here.
    #[cfg(feature = "inspect")]
    pub(crate) inspector: std::sync::OnceLock<Box<dyn std::any::Any + Send + Sync>>,
    pub(crate) channels: Channels,
    pub(crate) providers: Providers,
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
            channels: Channels::new(engine.clone()),
            engine,
            bus,
            watches: Watches::default(),
            close_wanted: StopToken::new(),
            #[cfg(feature = "config")]
            request_reload: std::sync::OnceLock::new(),
            #[cfg(feature = "inspect")]
            inspector: std::sync::OnceLock::new(),
            providers: Providers::default(),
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

    /// The plugin and the route that a name means.
    pub(crate) fn resolve(&self, query: &Query<'_>) -> Result<(Handle<Address>, u32), SendError> {
        if self.engine.has_reached(Phase::Closed) {
            return Err(query.gone(Cause::Closing));
        }
        self.directory.resolve(query)
    }

    /// Takes an event on a topic out of `mail`, if it can go to all.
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
        recipients.find_room(mail.payload.as_ref(), attempt, self.bus.is_none())?;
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

/// Subscriptions.
impl Router {
    /// Subscribes a plugin to the topics that its routes declare.
    pub(crate) fn subscribe_to_topics(&self, address: &Arc<Address>) {
        for (index, route) in (0..).zip(address.routes.iter()) {
            if let RouteKind::Topic(topic) = route.kind {
                self.subscribe_to_topic(address, index, topic);
            }
        }
    }

    pub(crate) fn subscribe_to_topic(&self, address: &Arc<Address>, route: u32, topic: &str) {
        self.directory.subscribe(address, route, topic, &self.watches.gate);
        if topic == EVENT_TIMER && self.bus.is_none() && !self.engine.has_reached(Phase::Closing) {
            let directory = self.directory.clone();
            let tick = move |times| directory.tick(times);
            let clock = &self.engine.clock;
            let start = || clock.timer(clock.now() + TIMER_PERIOD, Some(TIMER_PERIOD), None, tick);
            lock(&self.timer).get_or_insert_with(start);
        }
    }

    pub(crate) fn unsubscribe(&self, address: &Address) {
        self.channels.unsubscribe(address.id());
        self.directory.unsubscribe_all(address.id());
    }
}
