//! Publishes received events in rounds, each of which is handled before the next begins.
//!
//! A round is sized to take a second or so, so that a close has little to wait for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ek_core::{BoxError, Broadcast, Level, PluginContext, Relay};

use super::seen::Seen;
use crate::link::Flag;

const MOST_EVENTS: usize = 1024;
const AIM: Duration = Duration::from_secs(1);
const LOOK_FOR_SUBSCRIBERS: Duration = Duration::from_millis(100);

/// It outlasts a connection, as the events in the mailboxes do.
pub(super) struct Rounds<T> {
    ctx: PluginContext,
    stop: Flag,
    pub(super) seen: Seen,
    current: Option<(Relay<T>, Instant)>,
    /// The origin and number of each of its events.
    events: Vec<(Arc<str>, u64)>,
    size: usize,
    /// A subscriber that takes batches may need this long for a round of any size.
    quickest: Duration,
}

impl<T: Broadcast> Rounds<T> {
    pub(super) fn new(ctx: PluginContext, stop: Flag) -> Self {
        let (seen, current, events) = Default::default();
        Self { ctx, stop, seen, current, events, size: 1, quickest: Duration::MAX }
    }

    pub(super) fn is_full(&self) -> bool {
        self.events.len() >= self.size
    }

    /// Waits until there is anyone to handle it. `false` if told to stop first.
    pub(super) async fn publish(
        &mut self,
        origin: &Arc<str>,
        number: u64,
        event: T,
    ) -> Result<bool, BoxError> {
        let mut told = false;
        while !self.stop.is_set() {
            self.current =
                self.current.take().or_else(|| Some((self.ctx.relay()?, Instant::now())));
            if let Some((relay, _)) = &self.current {
                relay.publish(event).await?;
                self.events.push((origin.clone(), number));
                self.seen.set_next(origin, number + 1);
                return Ok(true);
            }
            if !std::mem::replace(&mut told, true) {
                let text =
                    "leaves events in the stream until a plugin that handles them is running";
                self.ctx.log(Level::Warn, text);
            }
            tokio::time::sleep(LOOK_FOR_SUBSCRIBERS).await;
        }
        Ok(false)
    }

    /// Waits until the round has been handled. Its events that were not are new again, and the
    /// error has the receiver go back to its last acknowledgement.
    pub(super) async fn end(&mut self) -> Result<(), BoxError> {
        let Some((relay, begun)) = &self.current else { return Ok(()) };
        let unhandled = relay.finish().await.min(self.events.len() as u64) as usize;
        let took = begun.elapsed();
        self.quickest = self.quickest.min(took);
        match AIM.max(2 * self.quickest) {
            aim if took > 3 * aim => self.size = self.size.div_ceil(4),
            aim if took < aim && self.is_full() => self.size = MOST_EVENTS.min(2 * self.size),
            _ => {}
        }
        self.current = None;
        for (origin, number) in self.events.drain(..).rev().take(unhandled) {
            self.seen.set_next(&origin, number);
        }
        match unhandled {
            0 => Ok(()),
            _ => Err("its subscribers stopped, so their events stay in the stream".into()),
        }
    }
}
