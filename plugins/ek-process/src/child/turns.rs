//! A child may speak only while the host has given it a turn. A thread that has something to say rings for one.

use std::fs::File;
use std::io::{self, Write};

use ek_wire::methods::Outcome;
use parking_lot::{Condvar, Mutex};

use crate::channel::{self, BELL, Broken, Channel, Line, Message, NO_NAME};
use crate::sys;

pub(super) struct Turns {
    /// It is locked after the state, if both are.
    channel: Mutex<Channel>,
    state: Mutex<State>,
    changed: Condvar,
    bell: File,
}

#[derive(Default)]
struct State {
    has_turn: bool,
    has_rung: bool,
    /// How many threads are waiting for a turn. Each speaks before that ends.
    waiting: usize,
}

impl Turns {
    pub(super) fn connect() -> io::Result<Self> {
        let (stream, bell) = sys::connect_to_host()?;
        let channel = Mutex::new(Channel::new(stream, usize::MAX));
        Ok(Self { channel, state: Mutex::default(), changed: Condvar::new(), bell })
    }

    /// Waits for the host's next line, which begins a turn.
    pub(super) fn begin<'a>(&self, line: &'a mut Line) -> Result<Message<'a>, Broken> {
        let message = self.channel.lock().read(line)?;
        let mut state = self.state.lock();
        (state.has_turn, state.has_rung) = (true, false);
        self.changed.notify_all();
        Ok(message)
    }

    /// Has the channel to itself, in a turn.
    pub(super) fn speak<T>(&self, say: impl FnOnce(&mut Channel) -> T) -> T {
        let mut state = self.state.lock();
        if !state.has_turn {
            state.waiting += 1;
            if !std::mem::replace(&mut state.has_rung, true) {
                // If the host has gone, the thread that reads is about to learn that.
                let _ = (&self.bell).write_all(&[BELL]);
            }
            self.changed.wait_while(&mut state, |state| !state.has_turn);
            state.waiting -= 1;
            self.changed.notify_all();
        }
        say(&mut self.channel.lock())
    }

    pub(super) fn end_with(&self, verb: &str, name: &str, body: &[u8]) -> Result<(), Broken> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.waiting > 0);
        state.has_turn = false;
        self.channel.lock().write(verb, name, body)
    }

    pub(super) fn answer(&self, outcome: Outcome) -> Result<(), Broken> {
        self.end_with("answer", NO_NAME, &channel::answer(outcome))
    }
}
