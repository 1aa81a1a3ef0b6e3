//! A way for any thread to give a poll a token.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use polling::os::iocp::{CompletionPacket, PollerIocpExt};
use polling::{Event, Poller};

use crate::Poll;

pub(crate) struct Bell(Ringer);

#[derive(Clone)]
pub(crate) struct Ringer {
    poller: Weak<Poller>,
    token: usize,
    /// A packet is on its way.
    is_ringing: Arc<AtomicBool>,
}

impl Bell {
    pub(crate) fn new(poll: &Poll, token: usize) -> io::Result<Self> {
        Ok(Self(Ringer { poller: Arc::downgrade(&poll.poller), token, is_ringing: Arc::default() }))
    }

    pub(crate) fn ringer(&self) -> Ringer {
        self.0.clone()
    }

    /// Comes before a look at what was rung for.
    pub(crate) fn silence(&self) {
        self.0.is_ringing.store(false, SeqCst);
    }
}

impl Ringer {
    pub(crate) fn ring(&self) {
        if !self.is_ringing.swap(true, SeqCst)
            && let Some(poller) = self.poller.upgrade()
            && poller.post(CompletionPacket::new(Event::readable(self.token))).is_err()
        {
            self.is_ringing.store(false, SeqCst);
        }
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.is_ringing, &other.is_ringing)
    }
}
