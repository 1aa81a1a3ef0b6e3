//! One attempt to send: its terms, and why it failed.

use std::sync::Arc;

use crate::error::SendError;
use crate::mailbox::{Mailbox, OnFull, Refusal};
use crate::sync::{InstanceId, PluginId};

/// The terms of one attempt to send.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub(crate) on_full: OnFull,
    pub(crate) key: Option<u64>,
    /// The mailboxes where this message has waited its turn.
    pub(crate) waited: &'a [InstanceId],
    /// A plugin that a broadcast passes by.
    pub(crate) except: Option<PluginId>,
}

impl Attempt<'_> {
    /// For a sender that cannot wait.
    pub(super) const AT_ONCE: Attempt<'static> =
        Attempt { on_full: OnFull::Overdraw, key: None, waited: &[], except: None };

    #[inline]
    pub(crate) fn on_full_at(&self, mailbox: &Mailbox) -> OnFull {
        if self.waited.contains(&mailbox.id) { OnFull::Overdraw } else { self.on_full }
    }
}

/// Why an attempt did not get the message accepted.
pub(crate) enum Blocked {
    Full(Arc<Mailbox>),
    Failed(Box<SendError>),
}

impl From<SendError> for Blocked {
    #[cold]
    fn from(error: SendError) -> Self {
        Self::Failed(Box::new(error))
    }
}

impl Blocked {
    pub(crate) fn by(mailbox: &Arc<Mailbox>, refusal: Refusal) -> Self {
        let target = || mailbox.label();
        let limit = mailbox.config.engine.limits.overdraft;
        match refusal {
            Refusal::Full => Self::Full(mailbox.clone()),
            Refusal::Gone(cause) => SendError::TargetGone { target: target(), cause }.into(),
            Refusal::Overdrawn => SendError::Overdrawn { target: target(), limit }.into(),
        }
    }
}
