//! One random send: any kind of mail, by any way, in any manner.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use ek_core::prelude::*;
use ek_core::{AskCall, SendCall};
use fastrand::Rng;

use super::ledger::Ledger;
use super::node::{Peer, Quick};
use super::plan::{self, ANNOTATED, NODES};

impl Ledger {
    /// Sends from a node, or with `None` from outside.
    pub(super) async fn send(
        self: &Arc<Self>,
        from: Option<usize>,
        stream: usize,
        rng: &mut Rng,
        hops: u8,
    ) {
        self.send_as(from, stream, true, rng, hops).await;
    }

    /// [`send`](Self::send), which blocks only if it `may`.
    pub(super) async fn send_as(
        self: &Arc<Self>,
        from: Option<usize>,
        stream: usize,
        may: bool,
        rng: &mut Rng,
        hops: u8,
    ) {
        let Some(engine) = self.engine.read().unwrap().clone() else { return };
        let mut letter = self.letter(stream, rng.u64(..), hops);
        let (number, anyone) = (letter.number, rng.usize(..NODES));
        let (may_block, asked) = match from {
            None => (true, Some(anyone)),
            Some(at) => {
                let shape = &self.plan.nodes[at];
                (
                    !shape.shared,
                    if self.plan.asks_anyone {
                        Some(anyone)
                    } else {
                        rng.choice(&shape.deps).copied()
                    },
                )
            }
        };
        let blocks = may && may_block && rng.bool();
        let hurried = (rng.u8(..16) == 0).then(|| Duration::from_micros(rng.u64(..200)));
        let (name, typed) = (plan::name(anyone), rng.bool());
        let stub = |name| engine.get_named::<dyn Peer>(name).ok().filter(|_| typed);
        let (call, count) = match (rng.u8(..16), asked) {
            (0..4, Some(asked)) => {
                let name = plan::name(asked);
                let quick = engine.get_named::<dyn Quick>(name).ok().filter(|_| rng.bool());
                // A shared node must not block, as `relay` does while its letter sets mail off.
                let may_relay = !self.plan.nodes[asked].shared && rng.bool();
                let ask = match (quick, stub(name)) {
                    (Some(quick), _) if may_relay => quick.relay(letter),
                    (Some(quick), _) => {
                        letter.hops = 0;
                        quick.peek(letter)
                    }
                    (None, _) if asked < ANNOTATED && rng.bool() => {
                        engine.ask(&format!("{name}.overlap"), letter)
                    }
                    (None, Some(stub)) => stub.ask(letter),
                    (None, None) => engine.ask(&format!("{name}.ask"), letter),
                };
                let ask = hurried.into_iter().fold(ask, AskCall::timeout);
                return self.note_reply(
                    if blocks { ask.wait() } else { ask.await },
                    number,
                    hurried.is_some(),
                );
            }
            (4..6, _) => (
                if typed { engine.publish(letter) } else { engine.put("eLetter", letter) },
                Some(&self.broadcasts_sent),
            ),
            (6, _) => (engine.notify("sink", letter), None),
            (7, _) => (engine.notify(&format!("{name}.urgent"), letter), Some(&self.direct_sent)),
            _ => match stub(name) {
                Some(stub) => (stub.tell(letter), Some(&self.direct_sent)),
                None => (engine.notify(&format!("{name}.tell"), letter), Some(&self.direct_sent)),
            },
        };
        let call = hurried.into_iter().fold(call, SendCall::timeout);
        let sent = match rng.u8(..8) {
            0 => call.try_send(),
            1 => call.key(stream).await,
            _ if blocks => call.send(),
            _ => call.await,
        };
        self.note_sent(sent, count);
    }

    /// Sends a burst of events or of notices from outside, as fast as it can.
    pub(super) fn flood(self: &Arc<Self>, stream: usize, rng: &mut Rng) {
        let Some(engine) = self.engine.read().unwrap().clone() else { return };
        let stub = engine.get_named::<dyn Peer>(plan::name(rng.usize(..NODES))).ok();
        for _ in 0..rng.usize(..1_000) {
            let letter = self.letter(stream, rng.u64(..), 0);
            match &stub {
                Some(stub) => self.note_sent(stub.tell(letter).send(), Some(&self.direct_sent)),
                None => self.note_sent(engine.publish(letter).send(), Some(&self.broadcasts_sent)),
            }
        }
    }

    pub(super) fn note_sent(&self, sent: Result<(), SendError>, count: Option<&AtomicU64>) {
        match sent {
            Ok(()) => {
                if let Some(count) = count {
                    count.fetch_add(1, Relaxed);
                }
            }
            Err(
                SendError::Full { .. }
                | SendError::Timeout { .. }
                | SendError::TargetGone { .. }
                | SendError::Stopped,
            ) => {}
            Err(error) => self.require(false, &format!("a send failed: {error}")),
        }
    }

    fn note_reply(&self, reply: Result<u64, AskError>, number: u64, hurried: bool) {
        if reply.as_ref().map_or_else(AskError::was_delivered, |_| true) {
            self.direct_sent.fetch_add(1, Relaxed);
        }
        match reply {
            Ok(reply) => self.require(reply == number, "an ask got another's reply"),
            Err(error @ AskError::Timeout { .. }) => {
                self.require(hurried, &format!("promise 5: {error}"))
            }
            Err(AskError::Deadlock { cycle, .. }) if !self.plan.asks_anyone => {
                self.require(false, &format!("promise 5: {cycle:?} is no cycle of asks"));
            }
            Err(AskError::Deadlock { .. } | AskError::TargetGone { .. } | AskError::Stopped) => {}
            Err(error) => self.require(false, &format!("an ask failed: {error}")),
        }
    }
}
