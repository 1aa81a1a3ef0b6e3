//! Events on their way from the plugin to its connection, gathered into parcels. It is bounded.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde_json::value::RawValue;
use tokio::sync::Notify;

use crate::link::Flag;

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
    patience: Duration,
}

#[derive(Default)]
struct State {
    /// Each with its size.
    parcels: VecDeque<(Vec<Box<RawValue>>, usize)>,
    /// Events that the server has not confirmed, those given up at a close included.
    unconfirmed: usize,
    /// Since when a close has seen nothing stored.
    stalled: Option<Instant>,
    /// After one event is given up all later ones are, so that what arrives has no hole.
    given_up: bool,
}

impl State {
    fn is_hopeless(&mut self, patience: Duration) -> bool {
        self.stalled.get_or_insert_with(Instant::now).elapsed() >= patience
    }
}

impl Outbox {
    pub(super) fn new(patience: Duration) -> Self {
        let (state, stored, filled, closed) = Default::default();
        Self { state, stored, filled, closed, patience }
    }

    /// Blocks while it is full, which in a close is only for as long as the server takes anything.
    pub(super) fn push(&self, event: Box<RawValue>, room: usize, is_closing: impl Fn() -> bool) {
        let (mut state, size) = (self.state.lock(), event.get().len() + 1);
        state.unconfirmed += 1;
        while !state.given_up {
            if let Some((events, bytes)) = state.parcels.back_mut()
                && events.len() < MOST_EVENTS
                && *bytes + size <= room.min(MOST_BYTES)
            {
                *bytes += size;
                return events.push(event);
            }
            if state.parcels.len() < MOST_PARCELS {
                state.parcels.push_back((vec![event], size));
                return self.filled.notify_one();
            }
            self.stored.wait_for(&mut state, LOOK_AGAIN);
            state.given_up = is_closing() && state.is_hopeless(self.patience);
        }
    }

    pub(super) async fn take(&self) -> Vec<Box<RawValue>> {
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

    /// Waits for as long as the server takes anything. Returns how many events it has not confirmed.
    pub(super) fn close(&self) -> usize {
        let mut state = self.state.lock();
        while state.unconfirmed > 0 && !state.is_hopeless(self.patience) {
            self.stored.wait_for(&mut state, LOOK_AGAIN);
        }
        self.closed.set();
        state.unconfirmed
    }
}
