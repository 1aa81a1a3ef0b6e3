//! One engine's directory of subscribers and providers, and its voice on the bus.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::delivery::{Delivery, Target};
use super::event_thread::EventThread;
use super::{Address, Bus, Channel, DeadLetter, Level, Link, LogRecord, PluginEvent, SendCall};
use crate::base::guard::discard;
use crate::base::stop::StopToken;
use crate::base::sync::locked;
use crate::envelope::slot::gone;
use crate::envelope::{Broadcast, Kind, LOG_TOPIC, Mail, Shared, TypeTag, is_reserved};
use crate::error::{Cause, SendError};
use crate::mailbox::{Mailbox, Phase, Site};

pub(crate) struct Hub {
    pub(crate) site: Arc<Site>,
    pub(crate) bus: Arc<Bus>,
    pub(crate) events: EventThread,
    /// Fires at `request_close`, or when a close begins.
    pub(crate) close_wanted: StopToken,
    /// Sorted. A program has only so many types.
    channels: Mutex<Vec<(TypeId, Arc<Channel>)>>,
    /// By service, then in the order of the providers' names.
    providers: Mutex<HashMap<TypeId, Vec<Link>>>,
}

impl Hub {
    pub(crate) fn new(site: Arc<Site>, bus: Arc<Bus>) -> Arc<Self> {
        let (events, channels, providers) = Default::default();
        Arc::new(Self { site, bus, events, close_wanted: StopToken::new(), channels, providers })
    }

    pub(crate) fn channel(&self, event: TypeTag) -> Arc<Channel> {
        let mut channels = locked(&self.channels);
        let at = channels.binary_search_by_key(&event.id, |(id, _)| *id).unwrap_or_else(|at| {
            channels.insert(at, (event.id, Channel::new(event.name, &self.site)));
            at
        });
        channels[at].1.clone()
    }

    pub(crate) fn put<T: Broadcast>(self: &Arc<Self>, topic: &str, payload: T) -> SendCall {
        let target = match is_reserved(topic) {
            true => Target::Nowhere(Box::new(SendError::ReservedTopic(topic.to_owned()))),
            false => Target::Topic(self.clone()),
        };
        let shared = Shared { data: Arc::new(payload), topic: Some(topic.into()) };
        SendCall::new(Delivery::new(target, Mail::new(0, shared)))
    }

    /// Makes the subscriptions that the plugin's routes declare.
    pub(crate) fn subscribe(&self, address: &Arc<Address>) {
        for (index, route) in (0..).zip(address.routes.iter()) {
            match route.kind {
                Kind::Event => self.channel(route.payload).subscribe(address, index),
                Kind::Topic(topic) => self.bus.subscribe(address, index, topic),
                _ => {}
            }
        }
    }

    /// Once this returns, no broadcast is on its way into the plugin's mailboxes.
    pub(crate) fn unsubscribe(&self, address: &Address) {
        for route in address.routes.iter().filter(|route| route.kind == Kind::Event) {
            self.channel(route.payload).unsubscribe(address);
        }
        self.bus.unsubscribe_all(address);
    }

    pub(crate) fn provide(&self, service: TypeId, link: Link) {
        let mut providers = locked(&self.providers);
        let links = providers.entry(service).or_default();
        links.insert(links.partition_point(|it| it.address.name() < link.address.name()), link);
    }

    pub(crate) fn withdraw(&self, service: TypeId, address: &Address) {
        if let Some(links) = locked(&self.providers).get_mut(&service)
            && let Ok(at) = links.binary_search_by_key(&address.name(), |it| it.address.name())
        {
            links.remove(at);
        }
    }

    pub(crate) fn providers(&self, service: TypeId) -> Vec<Link> {
        locked(&self.providers).get(&service).cloned().unwrap_or_default()
    }

    /// Once this returns, no broadcast that the earlier phase let through is still under way.
    pub(crate) fn enter(&self, phase: Phase) {
        self.site.enter(phase);
        locked(&self.channels).iter().for_each(|(_, channel)| channel.change(|_| ()));
        drop(locked(&self.bus.board));
    }

    pub(crate) fn log(&self, level: Level, plugin: &str, text: String) {
        self.log_record(LogRecord::new(level, plugin, text));
    }

    pub(crate) fn log_record(&self, record: LogRecord) {
        self.bus.report(self.site.id, LOG_TOPIC, Arc::new(record));
    }

    /// Broadcasts on `topic` and on `topic.<name>`.
    pub(crate) fn announce(&self, topic: &str, name: &str, cause: Option<Cause>) {
        let event = Arc::new(PluginEvent { name: name.to_owned(), cause });
        self.bus.report(self.site.id, topic, event.clone());
        self.bus.report(self.site.id, &format!("{topic}.{name}"), event);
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
        let text = format!(
            "{} messages became dead letters: {cause}",
            mails.iter().map(Mail::count).sum::<u64>()
        );
        self.log(Level::Error, address.name(), text);
        let letters = TypeTag::of::<DeadLetter>();
        let channel = self.channel(letters);
        for mail in mails {
            let (index, count, replier) = (mail.route, mail.count(), mail.replier);
            let route = &address.routes[index as usize];
            discard(mail);
            for _ in 0..count {
                // A dead letter about a dead letter could go round for ever.
                if route.payload.id != letters.id {
                    let letter = DeadLetter {
                        target: address.name().to_owned(),
                        route: route.name,
                        reason: cause.clone(),
                    };
                    channel.report(&Shared { data: Arc::new(letter), topic: None });
                }
                mailbox.count_dead(index);
            }
            if let Some(replier) = replier {
                replier.answer(&mut gone(cause.clone()));
            }
        }
    }
}
