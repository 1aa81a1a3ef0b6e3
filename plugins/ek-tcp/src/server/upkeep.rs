//! What a server does between turns: resuming, and timing out.

use std::time::Duration;

use ek_core::reactor::{EventLoop, Mode};

use super::{Server, Step};
use crate::connection::Connection;
use crate::decoder::Decoder;
use crate::framing::LONGEST_FRAME;
use crate::listener::Listener;
use crate::{Edge, Reason};

/// The silence that `auto` and a close take for a pause. It is longer than TCP takes to resend a segment once.
pub(super) const PAUSE: Duration = Duration::from_millis(500);
/// How long the leader may keep others waiting for memory, unless `idle_timeout` is shorter. It has as
/// long again for each [`LONGEST_FRAME`] that it has sent.
const LONGEST_LEAD: Duration = Duration::from_secs(10);
pub(super) const BETWEEN_SWEEPS: Duration = Duration::from_millis(20);

impl<D: Decoder> Server<D> {
    /// The silence after which a connection needs attention.
    pub(super) fn patience(listener: &Listener, connection: &Connection<D>) -> Option<Duration> {
        let idle = Some(listener.settings.idle_timeout).filter(|it| !it.is_zero());
        let awaits_pause = connection.decoder.awaits_pause() || listener.control.is_stopped();
        idle.into_iter().chain(awaits_pause.then_some(PAUSE)).min()
    }

    pub(super) fn sweep_within(&mut self, wait: Duration) {
        let at = self.outlet.now().saturating_add(wait.max(BETWEEN_SWEEPS));
        self.next_sweep = Some(self.next_sweep.map_or(at, |next| next.min(at)));
    }

    /// Returns how long the loop may wait.
    pub(super) fn tend(&mut self, event_loop: &mut EventLoop) -> Option<Duration> {
        let mut again = std::mem::take(&mut self.again);
        // One that has been paused since it was listed stays so, until it is resumed in its own right.
        again.retain(|id| self.open.get(id).is_some_and(|it| it.heard.is_some()));
        again.append(&mut self.resumed);
        again.extend(self.listener.control.flow.resumed());
        again.sort_unstable();
        again.dedup();
        for id in again {
            self.resume(event_loop, id);
            self.take_turn(event_loop, id);
        }
        if self.next_sweep.take_if(|at| *at <= self.outlet.now()).is_some() {
            self.sweep(event_loop);
        }
        match self.again.is_empty() && self.resumed.is_empty() {
            true => self.next_sweep.map(|at| at.saturating_sub(self.outlet.now())),
            false => Some(Duration::ZERO),
        }
    }

    pub(super) fn resume(&mut self, event_loop: &mut EventLoop, id: u64) {
        let Some(open) = self.open.get_mut(&id).filter(|it| it.heard.is_none()) else { return };
        open.heard = Some(self.outlet.now());
        let patience = Self::patience(&self.listener, &open.connection);
        match event_loop.set_mode(open.watch, Mode::On) {
            Ok(()) => {
                if let Some(patience) = patience {
                    self.sweep_within(patience);
                }
            }
            Err(error) => self.fail(event_loop, id, Reason::Io, error),
        }
    }

    fn sweep(&mut self, event_loop: &mut EventLoop) {
        self.open_door(event_loop);
        let (now, idle) = (self.outlet.now(), self.listener.settings.idle_timeout);
        let left = |(&id, open): (&u64, &super::Open<D>)| {
            Some((
                Self::patience(&self.listener, &open.connection)?.saturating_sub(now - open.heard?),
                id,
            ))
        };
        for (left, id) in self.open.iter().filter_map(left).collect::<Vec<_>>() {
            match left {
                Duration::ZERO => self.note_silence(event_loop, id),
                left => self.sweep_within(left),
            }
        }
        if let Some((leader, since)) = &mut self.leader
            && !self.followers.is_empty()
        {
            if self.open.get(leader).is_some_and(|it| it.heard.is_none()) {
                *since = now;
            }
            let (leader, longest) =
                (*leader, if idle.is_zero() { LONGEST_LEAD } else { idle.min(LONGEST_LEAD) });
            let sent = self.open.get(&leader).map_or(0, |it| it.connection.unfinished());
            let allowed = longest * (1 + sent / LONGEST_FRAME) as u32;
            if now.saturating_sub(*since) >= allowed {
                let detail = format!(
                    "it did not finish a large frame, or a stream with large dictionaries, in {allowed:?}, while others waited for memory under `max_buffered_bytes`"
                );
                self.fail(event_loop, leader, Reason::TooSlow, detail);
            }
            self.sweep_within(longest / 10);
        }
    }

    fn note_silence(&mut self, event_loop: &mut EventLoop, id: u64) {
        // Its data may have come since the turn began.
        match self.read(event_loop, id) {
            Step::Dry => {}
            Step::Read(_) => {
                self.again.push(id);
                return self.sweep_within(Duration::ZERO);
            }
            Step::Out => return,
        }
        if self.listener.control.is_stopped() {
            return self.end(event_loop, id, Edge::End);
        }
        let Some(open) = self.open.get_mut(&id) else { return };
        if !open.connection.decoder.awaits_pause() {
            let idle = self.listener.settings.idle_timeout;
            return self.fail(
                event_loop,
                id,
                Reason::Idle,
                format_args!("it sent nothing for {idle:?}, which is `idle_timeout`"),
            );
        }
        let before = open.connection.held();
        open.connection.scan_pending(Edge::Pause, &mut |output| self.outlet.send(output));
        let after = open.connection.held();
        self.note_held(before, after);
        self.sweep_within(Duration::ZERO);
    }
}
