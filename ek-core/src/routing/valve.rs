//! Holds a channel's publishers back while its subscribers change.
//!
//! They wait for room in a sealed mailbox, so their other mail cannot pass their events. Deadlock detection
//! sees whoever holds the valve as that mailbox's actor. The events of those who cannot wait are kept here.
#![cfg_attr(not(feature = "config"), expect(dead_code, reason = "only a reload shuts a channel"))]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::attempt::{Attempt, Blocked};
use super::subscribers::Snapshot;
use crate::error::Cause;
use crate::mailbox::{Admission, EngineState, Handover, Mailbox, OnFull};
use crate::message::{Event, Mail, Share};
use crate::sync::{InstanceId, PluginId, next_serial};

/// How many events it takes from `try_send`. They overdraw their subscribers when it opens.
const ROOM: usize = 64;

pub(super) struct Valve {
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) held: Vec<Held>,
}

/// An event, with the terms that it was published on.
pub(super) struct Held {
    /// Later events have greater ones.
    pub(super) serial: u64,
    event: Event,
    key: Option<u64>,
    except: Option<PluginId>,
}

impl Valve {
    pub(super) fn new(holder: InstanceId, engine: &Arc<EngineState>) -> Self {
        let mailbox = Mailbox::stand_in(holder, "the reload", 1, engine);
        mailbox.set_handover(Handover::Sealed);
        Self { mailbox, held: Vec::new() }
    }

    /// Takes the event out of `mail`, unless its publisher can wait.
    pub(super) fn hold(
        &mut self,
        mail: &mut Mail,
        share: Share,
        attempt: &Attempt<'_>,
    ) -> Result<(), Blocked> {
        let admission = Admission::broadcast(match attempt.on_full_at(&self.mailbox) {
            OnFull::Fail if self.held.len() < ROOM => OnFull::Overdraw,
            on_full => on_full,
        });
        let pushed = self.mailbox.push(&mut Mail::new(0, ()), admission);
        pushed.map_err(|refusal| Blocked::by(&self.mailbox, refusal))?;
        let event = Event { data: (share.share)(&mut mail.payload), topic: None };
        self.held.push(Held {
            serial: next_serial(),
            event,
            key: attempt.key,
            except: attempt.except,
        });
        Ok(())
    }

    /// Has those who are waiting for room try again.
    pub(super) fn release_publishers(self) {
        self.mailbox.abandon(Cause::Removed);
    }
}

impl Held {
    pub(super) fn deliver(self, subscribers: &Snapshot, engine: &EngineState) {
        let Self { event, key, except, .. } = self;
        let recipients = subscribers.choose(&Attempt { key, except, ..Attempt::AT_ONCE });
        if recipients.is_empty() {
            engine.unheard.fetch_add(1, Relaxed);
        }
        recipients.deliver(event, Some(engine.id), |missed| missed.count_loss());
    }
}
