//! What a loop has while it has any source for a signal.

use std::collections::{BTreeSet, HashMap};

use crate::SourceId;
use crate::sys::{Bell, Listener, Signal};

/// That of the loop's bell, in the poll.
pub(crate) const SIGNAL_TOKEN: usize = usize::MAX - 3;

pub(crate) struct Signals {
    pub(crate) sources: HashMap<Signal, (Listener, BTreeSet<SourceId>)>,
    pub(crate) bell: Bell,
}
