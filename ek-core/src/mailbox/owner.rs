//! Whose `ctx` a call came from. With that, a thread that the engine knows nothing of can send as a
//! part of the plugin: it is let in during a close, and its waits are seen by deadlock detection.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::counts::Activity;
use super::engine_state::Phase;
use super::shared::Mailbox;
use crate::runtime::{Current, Role};
use crate::sync::{InstanceId, Part, lock};

/// For how long a close lets the threads of an idle plugin go on sending. One that never stopped
/// would otherwise keep the engine from settling.
const GRACE: Duration = Duration::from_secs(1);

/// Every instance that has been launched and has not exited.
static INSTANCES: Mutex<BTreeMap<InstanceId, Arc<Mailbox>>> = Mutex::new(BTreeMap::new());

/// Keeps an instance where its [`Owner`] can find it.
pub(crate) struct Listing(InstanceId);

impl Listing {
    pub(crate) fn new(mailbox: &Arc<Mailbox>) -> Self {
        lock(&INSTANCES).insert(mailbox.id, mailbox.clone());
        Self(mailbox.id)
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let _mailbox = lock(&INSTANCES).remove(&self.0);
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))] // It fills the gap beside a stub's route.
pub(crate) struct Owner {
    instance: InstanceId,
    /// How many messages the instance had taken, which tells one handler's run from the next.
    turn: u16,
    /// It was made on another thread from the `ctx` that a handler had lent to that thread. So the
    /// handler waits for the thread.
    is_awaited: bool,
}

/// The instance with this id, unless it is down.
pub(crate) fn find(instance: InstanceId) -> Option<Arc<Mailbox>> {
    lock(&INSTANCES).get(&instance).filter(|it| !it.is_down()).cloned()
}

fn turn_of(mailbox: &Mailbox) -> u16 {
    mailbox.receiver.taken.load(Relaxed) as u16
}

impl Owner {
    /// `is_lent` says that the `ctx` is the one that hooks and handlers borrow.
    #[inline]
    pub(crate) fn new(mailbox: &Mailbox, is_lent: bool) -> Self {
        let is_awaited = is_lent && Current::get().role == Role::Outside;
        Self { instance: mailbox.id, turn: turn_of(mailbox), is_awaited }
    }

    /// What this thread is while it makes the call, if it is outside every engine.
    #[cold]
    pub(crate) fn as_helper(self) -> Option<Current> {
        let (sender, instance) = (Current::get(), self.instance);
        if sender.role != Role::Outside || sender.instance.is_some() {
            return None;
        }
        let mailbox = find(instance)?;
        let config = &mailbox.config;
        // The handler that made the stub is still running, and so may well be waiting for this.
        let is_same_run = self.turn == turn_of(&mailbox) && mailbox.activity() != Activity::Idle;
        let is_at_work = config.engine.closing_for() < GRACE
            || mailbox.at_rest().is_none()
            || mailbox.owed_reply().is_some();
        let is_awaited = self.is_awaited && is_same_run;
        Some(Current {
            role: Role::Helper { is_awaited },
            instance: Some(if is_same_run { instance } else { instance.part(Part::Helpers) }),
            plugin: Some(config.plugin),
            // A timer may have started the thread, so in a close its mail must keep no timer going.
            is_background: config.engine.has_reached(Phase::Closing) && !is_awaited,
            engine: is_at_work.then_some(config.engine.id),
            ..Current::OUTSIDE
        })
    }
}
