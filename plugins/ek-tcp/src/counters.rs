//! What a source has done so far.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Reason;

/// A source's counts. It displays as `key=value` pairs on one line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Connections taken.
    pub connections: u64,
    /// Those that are open now.
    pub open: u64,
    /// Bytes read, after decryption.
    pub bytes: u64,
    /// Frames delivered; for `TcpBatchSource`, rows.
    pub frames: u64,
    /// Bytes of unfinished frames that connections hold now.
    pub buffered: u64,
    /// Times that reading was paused for a slow subscriber, or for memory.
    pub pauses: u64,
    /// Times that `accept` failed, as it does without descriptors. The connections wait meanwhile.
    pub failed_accepts: u64,
    /// Rejections, for each reason that there has been.
    pub rejected: BTreeMap<Reason, u64>,
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { connections, open, bytes, frames, buffered, pauses, failed_accepts, rejected } =
            self;
        write!(
            f,
            "connections={connections} open={open} bytes={bytes} frames={frames} buffered={buffered} "
        )?;
        write!(
            f,
            "pauses={pauses} failed_accepts={failed_accepts} rejected={}",
            rejected.values().sum::<u64>()
        )?;
        rejected.iter().try_for_each(|(reason, count)| write!(f, " {reason}={count}"))
    }
}

/// A view of a source that has started. It still answers after the source has closed.
#[derive(Clone, Debug)]
pub struct Monitor {
    address: SocketAddr,
    counters: Arc<Mutex<Counters>>,
}

impl Monitor {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self { address, counters: Arc::default() }
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The counts as they are now.
    pub fn counters(&self) -> Counters {
        self.counters.lock().clone()
    }

    pub(crate) fn count<T>(&self, change: impl FnOnce(&mut Counters) -> T) -> T {
        change(&mut self.counters.lock())
    }
}
