//! Where senders wait for a keyed plugin as a whole, and not for one of its keys.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::mailbox::{EngineState, Handover, Mailbox};
use crate::sync::{InstanceId, lock};

pub(super) struct Gate {
    /// It is sealed while the gate is shut. Nothing is ever put in it.
    pub(super) mailbox: Arc<Mailbox>,
    is_shut: AtomicBool,
    changing: Mutex<()>,
}

impl Gate {
    pub(super) fn new(id: InstanceId, name: &str, engine: &Arc<EngineState>) -> Self {
        let mailbox = Mailbox::stand_in(id, name, u32::MAX.into(), engine);
        Self { mailbox, is_shut: AtomicBool::new(false), changing: Mutex::default() }
    }

    pub(super) fn is_shut(&self) -> bool {
        self.is_shut.load(SeqCst)
    }

    /// Shuts it, if the reason still holds. Whoever ends that must then call [`open_if`](Self::open_if).
    pub(super) fn shut_if(&self, reason: impl Fn() -> bool) -> bool {
        let _changing = lock(&self.changing);
        let was_shut = self.is_shut.swap(true, SeqCst);
        let holds = reason();
        if holds && !was_shut {
            self.mailbox.set_handover(Handover::Sealed);
        }
        self.is_shut.store(holds || was_shut, SeqCst);
        holds
    }

    #[inline]
    pub(super) fn open_if(&self, may_open: impl Fn() -> bool) {
        if self.is_shut.load(SeqCst) && may_open() {
            let _changing = lock(&self.changing);
            self.is_shut.store(false, SeqCst);
            self.mailbox.set_handover(Handover::None);
        }
    }
}
