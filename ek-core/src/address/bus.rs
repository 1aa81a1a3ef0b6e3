//! The named lane: who has which name and topic on an ek-event bus, and mail on its way over it.
//!
//! Named mail takes its place in its mailboxes when it is sent, and its event on the bus is the
//! ticket that lets it through. So it keeps its order with typed mail, nothing on the bus can
//! intercept a request, and a bus that stops takes no accepted mail with it. Every engine on one
//! bus shares one `Bus`.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex, Once, Weak};

use crossbeam_channel::Sender;
use ek_event::{EVENT_TIMER, Event, EventData, EventEngine, HandlerId};
use smallvec::SmallVec;

use super::delivery::{Blocked, Sending};
use super::fanout::{Aftermath, Subscribers};
use super::{Address, Outlet};
use crate::base::guard::discard;
use crate::base::sync::locked;
use crate::base::threads::spawn;
use crate::envelope::{Pulse, Shared};
use crate::error::{PluginError, SendError};
use crate::mailbox::{Mailbox, Site};

/// The supplied buses that have engines, and how many each has.
static SUPPLIED: Mutex<Vec<(Arc<Bus>, usize)>> = Mutex::new(Vec::new());

pub(crate) struct Bus {
    pub(super) events: Arc<EventEngine>,
    /// Made by an engine for itself. Nothing else can reach it, so it starts only when needed.
    pub(super) private: bool,
    pub(super) started: Once,
    forwarder: HandlerId,
    pub(super) board: Mutex<Board>,
}

#[derive(Default)]
pub(super) struct Board {
    pub(super) names: HashMap<Arc<str>, Arc<Address>>,
    pub(super) topics: HashMap<Arc<str>, Subscribers>,
    /// The subscribers to `eTimer`, by plugin. Each instance gets it as it would a timer of its own.
    pub(super) ticks: HashMap<u64, Vec<Outlet>>,
    topics_of: HashMap<u64, HashSet<Arc<str>>>,
    /// Our events on the bus, in the order they will come off it.
    pub(super) transit: VecDeque<Transit>,
    last_ticket: u64,
    /// The bus thread is blocked in one of our calls, so mail cannot wait for it.
    pub(super) stalled: bool,
    pub(super) dead: bool,
    /// The payload of the event being dispatched. Holding it until the next means that its `Drop`
    /// runs under our guard, and not in ek-event, where a panic would end the bus thread.
    pub(super) last_payload: Option<EventData>,
}

pub(super) struct Transit {
    /// The address of the event's topic text, which is its own for as long as it lives. It tells
    /// our event from one with the same topic and payload that other code put.
    pub(super) mark: usize,
    pub(super) ticket: u64,
    pub(super) holding: SmallVec<[Arc<Mailbox>; 1]>,
    /// For a fence: where to say whether the bus was otherwise empty.
    pub(super) fence: Option<Sender<bool>>,
}

impl Transit {
    pub(super) fn let_through(&mut self) {
        self.holding.drain(..).for_each(|mailbox| mailbox.arrive(self.ticket));
    }
}

impl Board {
    /// The ticket that the next mail waits for.
    fn ticket(&mut self) -> u64 {
        self.last_ticket += 1;
        if self.stalled { 0 } else { self.last_ticket }
    }

    /// The bus has stopped and discarded its queue. What was accepted is delivered regardless.
    pub(super) fn give_up(&mut self) {
        self.dead = true;
        self.transit.drain(..).for_each(|mut transit| transit.let_through());
    }
}

impl Bus {
    pub(crate) fn attach(supplied: Option<Arc<EventEngine>>) -> Arc<Self> {
        let Some(events) = supplied else { return Self::new(Arc::default(), true) };
        let mut buses = locked(&SUPPLIED);
        let known = buses.iter().position(|(bus, _)| Arc::ptr_eq(&bus.events, &events));
        let at = known.unwrap_or_else(|| {
            buses.push((Self::new(events, false), 0));
            buses.len() - 1
        });
        buses[at].1 += 1;
        buses[at].0.clone()
    }

    fn new(events: Arc<EventEngine>, private: bool) -> Arc<Self> {
        Arc::new_cyclic(|bus: &Weak<Self>| {
            let bus = bus.clone();
            // One handler for all topics: ek-event scans every topic to remove a handler.
            let forwarder = events.register_general(Arc::new(move |event| {
                if let Some(bus) = bus.upgrade() {
                    bus.forward(event);
                }
            }));
            Self { events, private, started: Once::new(), forwarder, board: Mutex::default() }
        })
    }

    /// Starts a supplied bus.
    pub(crate) fn start(self: &Arc<Self>) -> Result<(), PluginError> {
        if !self.private {
            self.started.call_once(|| self.events.start());
            // The fence also lets the bus thread learn who it is before it can call us.
            if self.put_fence(&mut locked(&self.board)).is_none() {
                return Err(PluginError::BusStopped);
            }
        }
        Ok(())
    }

    /// Takes an engine off the bus. The last one takes the forwarder with it.
    pub(crate) fn detach(self: &Arc<Self>) {
        if !self.private {
            let mut buses = locked(&SUPPLIED);
            let Some(at) = buses.iter().position(|(bus, _)| Arc::ptr_eq(bus, self)) else { return };
            buses[at].1 -= 1;
            if buses[at].1 > 0 {
                return;
            }
            buses.swap_remove(at);
        }
        self.events.unregister_general(self.forwarder);
        let mut board = locked(&self.board);
        board.give_up();
        let payload = board.last_payload.take();
        drop(board);
        discard(payload);
        if self.private {
            self.stop();
        }
    }

    /// Stops the bus. ek-event's `stop` sleeps out its timer, so another thread waits for that.
    pub(crate) fn stop(&self) {
        if self.events.is_active() {
            let events = self.events.clone();

            if spawn("ek-bus-stop", move || events.stop()).is_err() {
                self.events.stop();
            }
            while !self.private && self.events.is_active() {
                std::thread::yield_now();
            }
        }
    }

    pub(crate) fn claim_name(&self, address: &Arc<Address>) -> Result<(), PluginError> {
        let mut board = locked(&self.board);
        if board.names.contains_key(address.name()) {
            return Err(PluginError::Duplicate {
                name: address.name().to_owned(),
                plugins: "one of them in another engine on this bus".into(),
            });
        }
        board.names.insert(address.owner.name.clone(), address.clone());
        Ok(())
    }

    pub(super) fn find(&self, name: &str) -> Option<Arc<Address>> {
        locked(&self.board).names.get(name).cloned()
    }

    /// Frees a plugin's name, and ends any subscription it still has.
    pub(crate) fn forget(&self, address: &Address) {
        self.unsubscribe_all(address);
        let mut board = locked(&self.board);
        if board.names.get(address.name()).is_some_and(|named| named.id() == address.id()) {
            board.names.remove(address.name());
        }
    }

    pub(crate) fn subscribe(&self, address: &Arc<Address>, route: u32, topic: &str) {
        let mut board = locked(&self.board);
        // A plugin left behind may call this long after it was forgotten.
        if !address.is_down() {
            let topic: Arc<str> = topic.into();
            if &*topic == EVENT_TIMER {
                let outlet = |it: &Arc<Mailbox>| Outlet {
                    pulse: Pulse::new(None),
                    mailbox: it.clone(),
                    route,
                };
                let outlets = board.ticks.entry(address.id()).or_default();
                if outlets.iter().all(|it| it.route != route) {
                    outlets.extend(address.instances.iter().map(outlet));
                }
            } else {
                board.topics.entry(topic.clone()).or_default().add(address, route);
            }
            board.topics_of.entry(address.id()).or_default().insert(topic);
        }
        if topic == EVENT_TIMER && self.private && !board.dead {
            self.started.call_once(|| self.events.start());
        }
    }

    pub(crate) fn unsubscribe(&self, address: &Address, topic: &str) {
        let mut board = locked(&self.board);
        if board.topics_of.get_mut(&address.id()).is_some_and(|topics| topics.remove(topic)) {
            board.leave(address, topic);
        }
    }

    pub(super) fn unsubscribe_all(&self, address: &Address) {
        let mut board = locked(&self.board);
        for topic in board.topics_of.remove(&address.id()).unwrap_or_default() {
            board.leave(address, &topic);
        }
    }

    /// Broadcasts on a topic.
    pub(super) fn put(
        &self,
        site: &Site,
        shared: &Shared,
        sending: &Sending<'_>,
    ) -> Result<(), Blocked> {
        let topic = shared.topic.as_deref().unwrap_or_default();
        let mut after = Aftermath::default();
        let mut board = locked(&self.board);
        if !site.admits_caller() {
            return Err(SendError::Stopped.into());
        }
        self.check_running(&mut board)?;
        let ticket = board.ticket();
        if let Some(subscribers) = board.topics.get_mut(topic) {
            subscribers.check(sending)?;
            subscribers.deliver(shared, sending, site.id, ticket, &mut after);
        }
        let holding = std::mem::take(&mut after.holding);
        self.launch(
            &mut board,
            &[topic],
            shared.data.clone(),
            Transit { mark: 0, ticket, holding, fence: None },
        );
        site.note_activity();
        Ok(())
    }

    /// Broadcasts one of the engine's own reports. It waits neither for room nor for the bus, since
    /// it may be about either.
    pub(super) fn report(&self, from: u64, topic: &str, data: EventData) {
        let shared = Shared { data, topic: Some(topic.into()) };
        let mut after = Aftermath::default();
        let mut board = locked(&self.board);
        if let Some(subscribers) = board.topics.get_mut(topic) {
            subscribers.deliver(&shared, &Sending::AT_ONCE, from, 0, &mut after);
        }
        if !self.private && !board.dead {
            let transit = Transit { mark: 0, ticket: 0, holding: SmallVec::new(), fence: None };
            self.launch(&mut board, &[topic], shared.data.clone(), transit);
        }
    }

    /// Sends a request or notice by name. `offer` puts it in a mailbox, under the ticket given.
    pub(super) fn send(
        &self,
        prefix: &str,
        mailbox: &Arc<Mailbox>,
        offer: impl FnOnce(u64) -> Result<(), Blocked>,
    ) -> Result<(), Blocked> {
        let mut board = locked(&self.board);
        let ticket = board.ticket();
        if !mailbox.is_down() {
            self.check_running(&mut board)?;
        }
        offer(ticket)?;
        let holding = SmallVec::from_buf([mailbox.clone()]);
        self.launch(
            &mut board,
            &[prefix, mailbox.name()],
            Arc::new(()),
            Transit { mark: 0, ticket, holding, fence: None },
        );
        mailbox.owner.site.note_activity();
        Ok(())
    }

    fn check_running(&self, board: &mut Board) -> Result<(), SendError> {
        if !board.dead && self.started.is_completed() && !self.events.is_active() {
            board.give_up();
        }
        if board.dead { Err(SendError::BusStopped) } else { Ok(()) }
    }

    /// Puts an event of ours on the bus. The caller keeps a clone of `data`, so that its `Drop`
    /// cannot run under the lock.
    pub(super) fn launch(
        &self,
        board: &mut Board,
        topic: &[&str],
        data: EventData,
        mut transit: Transit,
    ) {
        // An empty string has no address of its own, hence the spare byte.
        let mut text =
            String::with_capacity(topic.iter().map(|part| part.len()).sum::<usize>() + 1);
        text.extend(topic.iter().copied());
        transit.mark = text.as_ptr().addr();
        board.transit.push_back(transit);
        if self.private && !board.dead {
            self.started.call_once(|| self.events.start());
        }
        if board.dead || self.events.put(Event::with_data(text, data)).is_err() {
            board.give_up();
        }
    }
}

impl Board {
    fn leave(&mut self, address: &Address, topic: &str) {
        if topic == EVENT_TIMER {
            self.ticks.remove(&address.id());
        }
        if let Some(subscribers) = self.topics.get_mut(topic) {
            subscribers.remove(address);
            if subscribers.is_empty() {
                self.topics.remove(topic);
            }
        }
    }
}
