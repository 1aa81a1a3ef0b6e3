//! A server's end. Only a sender that has ended or fallen silent is taken to have finished its last line.

use std::time::{Duration, Instant};

use ek_core::BoxError;
use ek_core::reactor::EventLoop;

use super::upkeep::{BETWEEN_SWEEPS, PAUSE};
use super::{ALLOWANCE, Server, Step};
use crate::decoder::Decoder;
use crate::listener::BACKLOG;
use crate::{Edge, Reason};

/// For how long a close reads on from senders that keep sending.
const LINGER: Duration = Duration::from_secs(1);
/// How much it reads meanwhile, when nothing holds it back.
const UNCHECKED: u64 = 64 << 20;
/// What it then reads beyond what has arrived, in all. A sender that has finished may have left 4 MiB
/// with its kernel, behind a slow subscriber.
const BEYOND: usize = 16 << 20;

/// Serves on until every sender has ended or fallen silent, or their time is up. Then drains.
pub(super) fn close<D: Decoder>(
    server: &std::cell::RefCell<Server<D>>,
    event_loop: &mut EventLoop,
) -> Result<(), BoxError> {
    let (monitor, flow) = {
        let listener = &server.borrow().listener;
        (listener.monitor.clone(), listener.control.flow.clone())
    };
    let read = || monitor.count(|it| it.bytes);
    let most = if flow.is_lifted() { read() + UNCHECKED } else { u64::MAX };
    let until = Instant::now() + LINGER;
    server.borrow_mut().sweep_within(Duration::ZERO);
    while Instant::now() < until && read() < most {
        let mut serving = server.borrow_mut();
        let wait = serving.tend(event_loop).unwrap_or(BETWEEN_SWEEPS).min(BETWEEN_SWEEPS);
        if serving.outlet.has_failed() || (serving.open.is_empty() && !serving.accept(event_loop)) {
            break;
        }
        drop(serving);
        event_loop.run(Some(wait))?;
    }
    let mut server = server.borrow_mut();
    server.drain(event_loop);
    server.outlet.check()
}

impl<D: Decoder> Server<D> {
    /// Delivers what has arrived, on connections yet to be accepted too, and ends them all.
    fn drain(&mut self, event_loop: &mut EventLoop) {
        // One is read at a time now, so memory needs no turns.
        self.listener.settings.max_buffered_bytes = usize::MAX;
        let mut ids: Vec<_> = self.open.keys().copied().collect();
        ids.sort_unstable();
        let mut beyond = BEYOND;
        ids.into_iter().for_each(|id| self.drain_one(event_loop, id, true, &mut beyond));
        for _ in 0..=BACKLOG {
            if self.outlet.has_failed() || !self.accept(event_loop) {
                break;
            }
            self.drain_one(event_loop, self.last_id, false, &mut beyond);
        }
    }

    fn drain_one(&mut self, event_loop: &mut EventLoop, id: u64, served: bool, beyond: &mut usize) {
        // Of one that was paused or not accepted, there is no telling when its data came.
        let heard = self.open.get(&id).and_then(|it| it.heard).filter(|_| served);
        let mut silent = heard.is_some_and(|at| self.outlet.now().saturating_sub(at) >= PAUSE);
        self.resume(event_loop, id);
        let Some(open) = self.open.get(&id) else { return };
        // No more than its receive buffer can have arrived, and a few TLS records in hand.
        let buffer = socket2::SockRef::from(&*open.connection.stream.socket).recv_buffer_size();
        let mut owed = buffer.unwrap_or_default() + ALLOWANCE;
        while !self.outlet.has_failed() && owed + *beyond > 0 {
            match self.read(event_loop, id) {
                Step::Read(count) => {
                    let budget = if owed > 0 { &mut owed } else { &mut *beyond };
                    *budget = budget.saturating_sub(if count == 0 { ALLOWANCE } else { count });
                    silent = false;
                }
                Step::Dry if silent => return self.end(event_loop, id, Edge::End),
                Step::Dry if heard.is_none() => return self.end(event_loop, id, Edge::Cut),
                Step::Dry => break,
                Step::Out => return,
            }
        }
        self.fail(event_loop, id, Reason::Closing, "it had not finished when the source closed");
    }
}
