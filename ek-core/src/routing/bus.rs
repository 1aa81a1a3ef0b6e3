//! What an engine shows on a supplied ek-event bus. No mail travels there: it goes straight into its
//! mailboxes, and a copy is *mirrored* on the bus for other code to read.
//!
//! ek-event's queue has no bound, so each engine keeps a mailbox of its own with an empty message for
//! each mirrored event. A sender waits for room in that as in any other, and deadlock detection sees
//! the bus thread as its actor.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ek_event::{Event, EventData, EventEngine};

use super::attempt::{Attempt, Blocked};
use super::directory::Directory;
use crate::error::Cause;
use crate::mailbox::deadlock::Wait;
use crate::mailbox::{Admission, EngineState, Mailbox, OnFull};
use crate::mailbox::{Outcome, Received, Receiver, Refusal};
use crate::message::{Mail, Payload, oneshot};
use crate::runtime::{Current, spawn};
use crate::sync::{InstanceId, drop_safely, lock};
use crate::time::Deadline;

pub(super) const FENCE_TOPIC: &str = "eFence";

/// How many of an engine's events may wait on the bus.
const BACKLOG: u64 = 1024;

/// What the engines on one bus share.
pub(super) struct Bus {
    pub(super) events: Arc<EventEngine>,
    pub(super) directory: Arc<Directory>,
    /// The bus thread, as one that can wait and be waited for.
    pub(super) thread: InstanceId,
    /// It has stopped, or its thread has died.
    is_dead: AtomicBool,
    held: Mutex<Held>,
}

/// Payloads that we keep a reference to. Their `Drop` then runs under our guard, and not in
/// ek-event, where a panic would end the bus thread.
#[derive(Default)]
struct Held {
    /// Our events on the bus, by the address of the payload. Holding it keeps that address its own.
    mirrored: HashMap<usize, (EventData, Arc<Backlog>)>,
    /// That of the last event, which ek-event has let go of by the next.
    last: Option<EventData>,
}

struct Backlog {
    mailbox: Arc<Mailbox>,
    receiver: Mutex<Receiver>,
}

/// The payload of a fence. It is told whether the bus is otherwise empty.
pub(super) struct Fence(pub(super) oneshot::Sender);

impl Drop for Fence {
    /// A bus that stops discards its queue, and so leaves nothing to wait for.
    fn drop(&mut self) {
        self.0.send(Payload::new(true));
    }
}

fn address_of(data: &EventData) -> usize {
    Arc::as_ptr(data).addr()
}

impl Bus {
    pub(super) fn new(events: Arc<EventEngine>) -> Self {
        Self {
            events,
            directory: Arc::default(),
            thread: InstanceId::new(),
            is_dead: AtomicBool::new(false),
            held: Mutex::default(),
        }
    }

    /// Returns whether the bus took it. Only this shows that its thread has died, since ek-event
    /// still calls itself active.
    pub(super) fn put(&self, topic: String, data: EventData) -> bool {
        let is_taken = self.events.put(Event::with_data(topic, data)).is_ok();
        if !is_taken {
            self.give_up();
        }
        is_taken
    }

    /// Lets go of all that is held, and of those who wait for room.
    pub(super) fn give_up(&self) {
        self.is_dead.store(true, Relaxed);
        let Held { mirrored, last } = std::mem::take(&mut *lock(&self.held));
        for (data, backlog) in mirrored.into_values() {
            backlog.mailbox.stop(Cause::Closing);
            backlog.release_one();
            drop_safely(data);
        }
        drop_safely(last);
    }

    /// Begins the dispatch of an event. Returns whether it is one that an engine mirrored.
    pub(super) fn is_mirrored(&self, event: &Event) -> bool {
        let mut held = lock(&self.held);
        let last = held.last.take();
        let mirrored = held.mirrored.remove(&address_of(&event.data));
        drop(held);
        drop_safely(last);
        mirrored.inspect(|(_, backlog)| backlog.release_one()).is_some()
    }

    /// Keeps the payload of the event being dispatched until the next, and sees that one comes.
    pub(super) fn outlive(&self, event: &Event) {
        if !event.data.is::<()>() {
            lock(&self.held).last = Some(event.data.clone());
            if self.events.pending_events() == 0 {
                self.put(FENCE_TOPIC.to_owned(), Arc::new(()));
            }
        }
    }
}

impl Backlog {
    fn release_one(&self) {
        if lock(&self.receiver).recv(&mut Mail::default()) == Received::Mail {
            self.mailbox.count(Outcome::Handled, 0, 1);
        }
    }
}

/// One engine's place on a bus.
pub(crate) struct BusLink {
    pub(super) bus: Arc<Bus>,
    backlog: Arc<Backlog>,
}

impl BusLink {
    pub(super) fn new(bus: Arc<Bus>, engine: &Arc<EngineState>) -> Arc<Self> {
        let mailbox = Mailbox::stand_in(bus.thread, "the bus", BACKLOG, engine);
        let receiver = Mutex::new(Receiver::new(mailbox.clone()));
        Arc::new(Self { bus, backlog: Arc::new(Backlog { mailbox, receiver }) })
    }

    /// The mailbox that stands for this engine's events on the bus.
    pub(crate) fn backlog(&self) -> &Arc<Mailbox> {
        &self.backlog.mailbox
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.bus.is_dead.load(Relaxed) && self.bus.events.is_active()
    }

    /// Fails if the sender must wait before it mirrors an event.
    pub(crate) fn find_room(&self, attempt: &Attempt<'_>) -> Result<(), Blocked> {
        let mailbox = self.backlog();
        match mailbox.check(Admission::broadcast(attempt.on_full_at(mailbox))) {
            Err(refusal @ (Refusal::Full | Refusal::Overdrawn)) if self.is_running() => {
                Err(Blocked::by(mailbox, refusal))
            }
            _ => Ok(()),
        }
    }

    /// Puts an event on the bus that the forwarder will pass over. No other may share its payload.
    pub(crate) fn mirror(&self, topic: String, data: EventData) {
        let admission = Admission::broadcast(OnFull::Overdraw);
        let mut blank = Mail::new(0, ());
        blank.set_background(false);
        if self.is_running() && self.backlog().push(&mut blank, admission).is_ok() {
            let held = (data.clone(), self.backlog.clone());
            lock(&self.bus.held).mirrored.insert(address_of(&data), held);
            self.bus.put(topic, data);
            self.backlog().config.engine.note_activity();
        }
    }

    /// Releases senders who wait for a bus that has stopped or died. Returns whether it had gone.
    pub(crate) fn probe(&self) -> bool {
        !self.bus.put(FENCE_TOPIC.to_owned(), Arc::new(()))
    }

    /// Waits until all that is on the bus now has been dispatched. Returns whether nothing more had
    /// been put by then, or `None` at the deadline.
    pub(crate) fn fence(&self, until: &Deadline) -> Option<bool> {
        let waiter = Current::get().instance;
        let wait = waiter.map(|waiter| Wait::for_change(waiter, self.backlog()));
        // The bus thread may be this one, or be waiting for it.
        if matches!(wait, Some(None)) || !self.is_running() {
            return Some(true);
        }
        let answer = oneshot::Receiver::new();
        self.bus.put(FENCE_TOPIC.to_owned(), Arc::new(Fence(answer.sender())));
        until.wait(poll_fn(|cx| answer.poll(cx.waker())))?;
        Payload::take(&mut answer.take())
    }

    /// Stops the bus. ek-event's `stop` sleeps out its timer, so another thread waits for that.
    pub(crate) fn stop(&self) {
        let events = &self.bus.events;
        if !events.is_active() {
            return;
        }
        let stopping = events.clone();
        if spawn("ek-bus-stop", move || stopping.stop()).is_err() {
            events.stop();
        }
        // That is the first thing that `stop` does, and it tells nobody.
        let backoff = crossbeam_utils::Backoff::new();
        while events.is_active() {
            backoff.snooze();
        }
    }
}
