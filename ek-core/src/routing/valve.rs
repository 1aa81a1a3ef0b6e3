//! The events that a channel holds back while its subscribers change.
//!
//! A mailbox with an empty message for each event bounds them. So a publisher waits for room as it would
//! anywhere, and deadlock detection sees whoever holds the valve as that mailbox's actor.
#![cfg_attr(not(feature = "config"), expect(dead_code, reason = "only a reload shuts a channel"))]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::subscribers::{Attempt, Blocked, Snapshot};
use crate::error::Cause;
use crate::mailbox::{Admission, EngineState, Mailbox};
use crate::message::{Event, Mail, Share};
use crate::sync::{InstanceId, PluginId};

/// How many events it takes before publishers wait. They overdraw their subscribers when it opens.
const ROOM: u64 = 64;

pub(super) struct Valve {
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) held: Vec<Held>,
}

/// An event, with the terms that it was published on.
pub(super) struct Held {
    event: Event,
    key: Option<u64>,
    except: Option<PluginId>,
}

impl Valve {
    pub(super) fn new(holder: InstanceId, engine: &Arc<EngineState>) -> Self {
        Self { mailbox: Mailbox::stand_in(holder, "the reload", ROOM, engine), held: Vec::new() }
    }

    /// Takes the event out of `mail`, if there is room.
    pub(super) fn hold(
        &mut self,
        mail: &mut Mail,
        share: Share,
        attempt: &Attempt<'_>,
    ) -> Result<(), Blocked> {
        let admission = Admission::broadcast(attempt.on_full_at(&self.mailbox));
        let pushed = self.mailbox.push(&mut Mail::new(0, ()), admission);
        pushed.map_err(|refusal| Blocked::by(&self.mailbox, refusal))?;
        let event = Event { data: (share.share)(&mut mail.payload), topic: None };
        self.held.push(Held { event, key: attempt.key, except: attempt.except });
        Ok(())
    }

    /// Has those who are waiting for room try again.
    pub(super) fn release_publishers(self) {
        self.mailbox.abandon(Cause::Removed);
    }
}

impl Held {
    pub(super) fn deliver(self, subscribers: &Snapshot, engine: &EngineState) {
        let Self { event, key, except } = self;
        let recipients = subscribers.choose(&Attempt { key, except, ..Attempt::AT_ONCE });
        if recipients.is_empty() {
            engine.unheard.fetch_add(1, Relaxed);
        }
        recipients.deliver(event, Some(engine.id), |missed| missed.count_loss());
    }
}
