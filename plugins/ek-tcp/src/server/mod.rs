//! One source's thread: an event loop over the listener and every connection.
//!
//! Each turn reads each ready connection once, so none waits for another's data. Times are on the
//! [`Outlet`]'s clock, which stands still while subscribers hold the thread up.

mod accept;
mod close;
mod outlet;
mod run;
mod upkeep;

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::io::ErrorKind;
use std::rc::Weak;
use std::time::Duration;

use ek_core::reactor::{AsFd, EventLoop, Interest, Mode, SourceId};

use crate::buffers::Buffers;
use crate::connection::Connection;
use crate::decoder::Decoder;
use crate::listener::Listener;
use crate::{Edge, Reason, Rejected};
use outlet::Outlet;
pub(crate) use run::serve;

/// What a connection may hold even when `max_buffered_bytes` is used up.
const ALLOWANCE: usize = 64 << 10;

struct Server<D: Decoder> {
    me: Weak<RefCell<Self>>,
    listener: Listener,
    /// The listener's place in the loop.
    door: Option<SourceId>,
    /// Since when a sender has been waiting for a place among `max_connections`.
    full_since: Option<Duration>,
    decoder: Box<dyn Fn() -> D>,
    outlet: Outlet<D>,
    buffers: Buffers,
    open: HashMap<u64, Open<D>>,
    last_id: u64,
    /// Connections to read whether or not their sockets are ready.
    again: Vec<u64>,
    /// Followers whose wait is over.
    resumed: Vec<u64>,
    /// What all connections hold.
    held: usize,
    /// The one connection that may grow once `max_buffered_bytes` is used up, and since when.
    leader: Option<(u64, Duration)>,
    /// Those paused until they can grow.
    followers: VecDeque<u64>,
    next_sweep: Option<Duration>,
}

struct Open<D> {
    connection: Connection<D>,
    watch: SourceId,
    /// When it last sent anything or was resumed. `None` while it is paused.
    heard: Option<Duration>,
}

impl<D: Decoder> Open<D> {
    /// Whether it can go on only by taking more than its allowance.
    fn must_grow(&self) -> bool {
        self.connection.unfinished() >= ALLOWANCE || self.connection.decoder.awaits_turn()
    }
}

/// What came of reading a connection.
enum Step {
    Read(usize),
    /// It has nothing now.
    Dry,
    /// It is paused, or has ended.
    Out,
}

impl<D: Decoder> Server<D> {
    /// Has the loop call `ready` whenever `fd` can be read.
    fn watch(
        &self,
        event_loop: &mut EventLoop,
        fd: impl AsFd + 'static,
        ready: impl Fn(&mut Self, &mut EventLoop) + 'static,
    ) -> std::io::Result<SourceId> {
        let me = self.me.clone();
        event_loop.add_fixed_io(fd, Interest::Read, move |event_loop, _, _| {
            ready(&mut me.upgrade().ok_or("the source is gone")?.borrow_mut(), event_loop);
            Ok(())
        })
    }

    /// A connection's turn: one read, and a pause if its subscribers have fallen behind.
    fn take_turn(&mut self, event_loop: &mut EventLoop, id: u64) {
        let step = self.read(event_loop, id);
        let Some(open) = self.open.get(&id).filter(|it| it.heard.is_some()) else { return };
        if let Some(interest) = open.connection.stream.tls_interest() {
            if let Err(error) = event_loop.set_interest(open.watch, interest) {
                return self.fail(event_loop, id, Reason::Io, error);
            }
            self.again.extend(matches!(step, Step::Read(_)).then_some(id));
        }
        if matches!(step, Step::Read(_)) && self.listener.control.flow.pauses(id) {
            self.pause(event_loop, id);
        }
    }

    fn read(&mut self, event_loop: &mut EventLoop, id: u64) -> Step {
        let Some(open) = self.open.get_mut(&id).filter(|it| it.heard.is_some()) else {
            return Step::Out;
        };
        let before = open.connection.held();
        let mut most = usize::MAX;
        if self.held >= self.listener.settings.max_buffered_bytes {
            if !open.must_grow() {
                most = ALLOWANCE - open.connection.unfinished();
            } else if self.leader.get_or_insert((id, self.outlet.now())).0 != id {
                self.followers.push_back(id);
                self.pause(event_loop, id);
                self.sweep_within(Duration::ZERO);
                return Step::Out;
            }
        }
        let out = &mut |output| self.outlet.send(output);
        let is_deferred = open.connection.decoder.awaits_turn();
        let read = if is_deferred {
            open.connection.scan_pending(Edge::More, out);
            // It goes on as after a short read.
            Ok(1)
        } else {
            open.connection.read(&mut self.buffers, most, out)
        };
        let (after, broken) = (open.connection.held(), open.connection.decoder.is_broken());
        if open.connection.decoder.awaits_turn() {
            self.again.push(id);
        }
        match read {
            Ok(count @ 1..) => {
                open.heard = Some(self.outlet.now());
                let patience = Self::patience(&self.listener, &open.connection);
                if let Some(patience) = patience {
                    self.sweep_within(patience);
                }
                if !is_deferred {
                    self.listener.monitor.count(|it| it.bytes += count as u64);
                }
                self.note_held(before, after);
                if !broken {
                    return Step::Read(count);
                }
                self.end(event_loop, id, Edge::Cut);
            }
            Ok(0) => self.end(event_loop, id, Edge::End),
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock => return Step::Dry,
                ErrorKind::Interrupted => return Step::Read(0),
                ErrorKind::UnexpectedEof => self.end(event_loop, id, Edge::Cut),
                ErrorKind::InvalidData => self.fail(event_loop, id, Reason::Tls, error),
                _ => self.fail(event_loop, id, Reason::Io, error),
            },
        }
        Step::Out
    }

    /// A leader gives way once there is memory for all, or it need grow no more. If it leaves
    /// dictionaries behind, there must also be room for the next one to.
    fn note_held(&mut self, before: usize, after: usize) {
        self.held = self.held - before + after;
        self.listener.monitor.count(|it| it.buffered = self.held as u64);
        let settings = &self.listener.settings;
        let is_done = |(leader, _)| {
            let Some(open) = self.open.get(&leader) else { return true };
            let has_room =
                self.held < settings.max_buffered_bytes.saturating_add(settings.longest_frame());
            !open.must_grow() && (has_room || open.connection.held() < ALLOWANCE)
        };
        if self.held < settings.max_buffered_bytes {
            self.leader = None;
            self.resumed.extend(self.followers.drain(..));
        } else if self.leader.is_some_and(is_done) {
            self.leader = self.followers.pop_front().map(|next| (next, self.outlet.now()));
            self.resumed.extend(self.leader.map(|(next, _)| next));
        }
    }

    fn pause(&mut self, event_loop: &mut EventLoop, id: u64) {
        if let Some(open) = self.open.get_mut(&id) {
            open.heard = None;
            // Taking an open descriptor out of the poll cannot fail.
            let _ = event_loop.set_mode(open.watch, Mode::Off);
            self.listener.monitor.count(|it| it.pauses += 1);
        }
    }

    /// Ends a connection, and delivers or rejects what it holds.
    fn end(&mut self, event_loop: &mut EventLoop, id: u64, edge: Edge) {
        let Some(Open { mut connection, watch, .. }) = self.open.remove(&id) else { return };
        event_loop.remove(watch);
        let held = connection.held();
        connection.scan_pending(edge, &mut |output| self.outlet.send(output));
        drop(connection);
        self.note_held(held, 0);
        self.listener.monitor.count(|it| it.open -= 1);
        self.full_since = None;
        self.open_door(event_loop);
    }

    fn fail(
        &mut self,
        event_loop: &mut EventLoop,
        id: u64,
        reason: Reason,
        detail: impl std::fmt::Display,
    ) {
        let Some(open) = self.open.get(&id) else { return };
        let rejected = Rejected::new(&open.connection.origin, reason, detail, &[]);
        // An idle sender has sent all that it has, so its last line needs no newline.
        self.end(event_loop, id, if reason == Reason::Idle { Edge::End } else { Edge::Cut });
        self.outlet.send(Err(rejected));
    }
}
