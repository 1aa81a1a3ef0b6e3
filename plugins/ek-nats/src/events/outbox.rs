//! Events on their way from the plugin to its connection, gathered into parcels. It is bounded.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::link::Flag;
use crate::wire::Json;

const MOST_PARCELS: usize = 8;
const MOST_EVENTS: usize = 256;
/// A parcel with more has only one event.
const MOST_BYTES: usize = 64 << 10;
const LOOK_AGAIN: Duration = Duration::from_millis(50);

pub(super) struct Outbox {
    state: Mutex<State>,
    stored: Condvar,
    filled: Notify,
    pub(super) closed: Flag,
    /// An event has been refused for a limit that may have been raised since it was read.
    pub(super) room_doubted: Notify,
    patience: Duration,
}

#[derive(Default)]
struct State {
    /// Each with its size.
    parcels: VecDeque<(Vec<Json>, usize)>,
    /// Events that the server has not confirmed, those given up at a close included.
    unconfirmed: usize,
    /// Since when a close has seen nothing stored.
    stalled: Option<Instant>,
    /// After one event is given up all later ones are, so that what arrives has no hole.
    given_up: bool,
    /// What the server and the stream leave for the events of one message.
    room: usize,
    /// Events that were let in, and then did not fit.
    too_long: usize,
}

fn too_long(event: &Json, room: usize) -> String {
    format!(
        "it has {} bytes as JSON, and the stream's `max_msg_size` and the server's `max_payload` leave room for {room}",
        event.size()
    )
}

impl State {
    fn is_hopeless(&mut self, patience: Duration) -> bool {
        self.stalled.get_or_insert_with(Instant::now).elapsed() >= patience
    }
}

impl Outbox {
    pub(super) fn new(patience: Duration) -> Self {
        let (state, stored, filled, closed, room_doubted) = Default::default();
        Self { state, stored, filled, closed, room_doubted, patience }
    }

    pub(super) fn set_room(&self, room: usize) {
        self.state.lock().room = room;
    }

    /// How many of the first events fit in one message.
    pub(super) fn count_fitting(&self, events: &[Json]) -> usize {
        // All but the first have a comma before them.
        let mut left = self.state.lock().room + 1;
        let mut fits = |size: usize| left.checked_sub(size + 1).map(|rest| left = rest).is_some();
        events.iter().take_while(|event| fits(event.size())).count()
    }

    /// Notes that an event which was let in does not fit, and says why.
    pub(super) fn count_too_long(&self, event: &Json) -> String {
        let mut state = self.state.lock();
        state.too_long += 1;
        too_long(event, state.room)
    }

    /// Blocks while it is full, which in a close is only for as long as the server takes anything.
    pub(super) fn push(&self, event: Json, is_closing: impl Fn() -> bool) -> Result<(), String> {
        let (mut state, size) = (self.state.lock(), event.size() + 1);
        if event.size() > state.room {
            self.room_doubted.notify_one();
            return Err(too_long(&event, state.room));
        }
        state.unconfirmed += 1;
        while !state.given_up {
            if let Some((events, bytes)) = state.parcels.back_mut()
                && events.len() < MOST_EVENTS
                && *bytes + size <= MOST_BYTES
            {
                *bytes += size;
                events.push(event);
                break;
            }
            if state.parcels.len() < MOST_PARCELS {
                state.parcels.push_back((vec![event], size));
                self.filled.notify_one();
                break;
            }
            self.stored.wait_for(&mut state, LOOK_AGAIN);
            state.given_up = is_closing() && state.is_hopeless(self.patience);
        }
        Ok(())
    }

    pub(super) async fn take(&self) -> Vec<Json> {
        loop {
            if let Some((events, _)) = self.state.lock().parcels.pop_front() {
                return events;
            }
            self.filled.notified().await;
        }
    }

    pub(super) fn confirm(&self, events: usize) {
        let mut state = self.state.lock();
        (state.unconfirmed, state.stalled) = (state.unconfirmed - events, None);
        self.stored.notify_one();
    }

    /// Waits for as long as the server takes anything. Fails if any event has not been stored.
    pub(super) fn close(&self) -> Result<(), String> {
        let mut state = self.state.lock();
        while state.unconfirmed > 0 && !state.is_hopeless(self.patience) {
            self.stored.wait_for(&mut state, LOOK_AGAIN);
        }
        self.closed.set();
        let State { unconfirmed, too_long, .. } = *state;
        let mut losses = Vec::new();
        if unconfirmed > 0 {
            losses.push(format!("the NATS server has not confirmed the last {unconfirmed} events"));
        }
        if too_long > 0 {
            losses.push(format!("{too_long} events were too long for the stream"));
        }
        if losses.is_empty() { Ok(()) } else { Err(losses.join(", and ")) }
    }
}
