//! Brings in what other code puts on a supplied bus. It runs on the bus thread, where it runs no
//! plugin's code and waits for no mailbox.

use std::sync::{Arc, Mutex};

use ek_event::{EVENT_TIMER, Event, EventEngine, HandlerId};
use ek_names::{NOTICE_PREFIX, REQUEST_PREFIX};

use super::attempt::Attempt;
use super::bus::{Bus, BusLink, Fence};
use super::inbound;
use super::reports::{Level, LogRecord};
use super::subscribers::Missed;
use crate::error::{PluginError, describe};
use crate::mailbox::{EngineState, Mailbox, Refusal};
use crate::message::{self, LOG_TOPIC, Payload};
use crate::runtime::Current;
use crate::sync::{catch_panic, lock};

/// The buses that have engines.
static ATTACHED: Mutex<Vec<Attached>> = Mutex::new(Vec::new());

struct Attached {
    bus: Arc<Bus>,
    forwarder: HandlerId,
    engines: usize,
}

/// Puts an engine on a bus. The first brings the forwarder.
pub(super) fn attach(events: Arc<EventEngine>, engine: &Arc<EngineState>) -> Arc<BusLink> {
    let mut attached = lock(&ATTACHED);
    if let Some(known) = attached.iter_mut().find(|it| Arc::ptr_eq(&it.bus.events, &events)) {
        known.engines += 1;
        return BusLink::new(known.bus.clone(), engine);
    }
    let bus = Arc::new(Bus::new(events));
    let weak = Arc::downgrade(&bus);
    // One handler serves all topics, since ek-event scans every topic to remove a handler.
    let forwarder = bus.events.register_general(Arc::new(move |event| {
        if let Some(bus) = weak.upgrade() {
            forward(&bus, event);
        }
    }));
    attached.push(Attached { bus: bus.clone(), forwarder, engines: 1 });
    BusLink::new(bus, engine)
}

/// Starts the bus, if nobody has.
pub(super) fn start(link: &BusLink) -> Result<(), PluginError> {
    // ek-event panics if it cannot start its threads.
    catch_panic(|| link.bus.events.start())
        .map_err(|reason| PluginError::start_failed("the bus", reason))?;
    // The probe also tells the bus thread who it is, before it can call a plugin.
    if link.probe() { Err(PluginError::BusStopped) } else { Ok(()) }
}

/// Takes an engine off its bus. The last takes the forwarder with it.
pub(super) fn detach(link: &BusLink) {
    let mut attached = lock(&ATTACHED);
    let Some(at) = attached.iter().position(|it| Arc::ptr_eq(&it.bus, &link.bus)) else { return };
    attached[at].engines -= 1;
    if attached[at].engines == 0 {
        let Attached { bus, forwarder, .. } = attached.swap_remove(at);
        drop(attached);
        bus.events.unregister_general(forwarder);
        bus.give_up();
    }
}

fn forward(bus: &Bus, event: &Event) {
    Current { instance: Some(bus.thread), ..Current::OUTSIDE }.set();
    let topic = event.event_type.as_str();
    let is_mirrored = bus.is_mirrored(event);
    if topic == EVENT_TIMER {
        bus.directory.tick(1);
    }
    if is_mirrored {
        bus.outlive(event);
    } else if let Some(Fence(waiter)) = event.data.downcast_ref() {
        waiter.send(Payload::new(bus.events.pending_events() == 0));
    } else if let Some(subscribers) = bus.directory.subscribers(topic) {
        let shared = message::Event { data: event.data.clone(), topic: Some(topic.into()) };
        subscribers.choose(&Attempt::AT_ONCE).deliver(shared, None, |missed| {
            missed.count_loss();
            let Missed { mailbox, refusal, count } = missed;
            if matches!(refusal, Refusal::Overdrawn) && count.is_power_of_two() {
                let what = format!("refused {topic:?} from the bus ({count} refused so far)");
                alarm(bus, mailbox, format!("is overdrawn to its limit, and {what}"));
            }
        });
        bus.outlive(event);
    } else {
        forward_direct(bus, event);
    }
}

/// Delivers a request or a notice, if the event is one.
fn forward_direct(bus: &Bus, event: &Event) {
    let topic = event.event_type.as_str();
    let (target, outcome) = if let Some(target) = topic.strip_prefix(REQUEST_PREFIX) {
        (target, inbound::request(&bus.directory, target, &event.data))
    } else if let Some(target) = topic.strip_prefix(NOTICE_PREFIX) {
        (target, inbound::notice(&bus.directory, target, &event.data))
    } else {
        return;
    };
    let name = target.split('.').next().unwrap_or(target);
    // A name that no plugin has may be one that other code on the bus listens for.
    if let Err(error) = outcome
        && let Some(mailbox) = bus.directory.find(name, |address| address.mailboxes[0].clone())
    {
        mailbox.count_refused();
        alarm(bus, &mailbox, format!("refused {topic:?} from the bus: {}", describe(&*error)));
    }
}

/// Puts a line on `eLog`, by way of the bus so that all its readers have it.
fn alarm(bus: &Bus, about: &Mailbox, text: String) {
    bus.put(LOG_TOPIC.to_owned(), Arc::new(LogRecord::new(Level::Error, about.name(), text)));
}
