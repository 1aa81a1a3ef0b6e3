//! Bounds what has been published and not yet let go. Each output carries a permit for its size.
//!
//! A connection that has used up its window is not read, so a flood waits alone. When all together
//! have used up the source's, nothing is read.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use ek_core::reactor::LoopHandle;
use parking_lot::{Condvar, Mutex};

use crate::Origin;

pub(crate) const WINDOW: usize = 2 << 20;
pub(crate) const TOTAL: usize = 16 << 20;
/// What an output costs besides its bytes. It also bounds how many one connection has in a mailbox.
const OVERHEAD: usize = 8 << 10;

/// Something that a source publishes.
pub(crate) trait Output: Send + Sync + 'static {
    fn origin(&self) -> &Origin;

    /// How many frames or rows it has.
    fn count(&self) -> usize;

    /// The memory that it holds.
    fn size(&self) -> usize;

    fn permit(&mut self) -> &mut Option<Permit>;
}

#[derive(Debug, Default)]
pub(crate) struct Flow {
    ledger: Mutex<Ledger>,
    freed: Condvar,
    pub(crate) reader: OnceLock<LoopHandle>,
}

#[derive(Debug, Default)]
struct Ledger {
    total: usize,
    /// For each connection with anything out: how much, and whether it is paused for that.
    out: HashMap<u64, (usize, bool)>,
    resumed: Vec<u64>,
    lifted: bool,
}

#[derive(Debug)]
pub(crate) struct Permit {
    flow: Arc<Flow>,
    connection: u64,
    size: usize,
}

impl Flow {
    /// Waits until the source has room. Tells whether it had to.
    pub(crate) fn admit(self: &Arc<Self>, output: &mut impl Output) -> bool {
        let (connection, size) = (output.origin().connection, output.size() + OVERHEAD);
        let mut ledger = self.ledger.lock();
        let full = |ledger: &mut Ledger| ledger.total >= TOTAL && !ledger.lifted;
        let waited = full(&mut ledger);
        self.freed.wait_while(&mut ledger, full);
        ledger.total += size;
        ledger.out.entry(connection).or_default().0 += size;
        *output.permit() = Some(Permit { flow: self.clone(), connection, size });
        waited
    }

    /// Whether the connection has used up its window. If so, it will be among the [`resumed`](Self::resumed).
    pub(crate) fn pauses(&self, connection: u64) -> bool {
        let mut ledger = self.ledger.lock();
        let lifted = ledger.lifted;
        ledger
            .out
            .get_mut(&connection)
            .filter(|(out, _)| *out >= WINDOW && !lifted)
            .map(|(_, paused)| *paused = true)
            .is_some()
    }

    pub(crate) fn resumed(&self) -> Vec<u64> {
        std::mem::take(&mut self.ledger.lock().resumed)
    }

    /// Ends all waiting, for a close that the receiver itself waits for.
    pub(crate) fn lift(&self) {
        let Ledger { out, resumed, lifted, .. } = &mut *self.ledger.lock();
        *lifted = true;
        resumed.extend(
            out.iter_mut().filter_map(|(&id, (_, paused))| std::mem::take(paused).then_some(id)),
        );
        self.freed.notify_one();
    }

    pub(crate) fn is_lifted(&self) -> bool {
        self.ledger.lock().lifted
    }

    pub(crate) fn wake(&self) {
        if let Some(reader) = self.reader.get() {
            reader.wake();
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut ledger = self.flow.ledger.lock();
        ledger.total -= self.size;
        let (out, paused) = ledger.out.entry(self.connection).or_default();
        *out -= self.size;
        let resumes = *out <= WINDOW / 2 && std::mem::take(paused);
        if *out == 0 {
            ledger.out.remove(&self.connection);
        }
        ledger.resumed.extend(resumes.then_some(self.connection));
        drop(ledger);
        self.flow.freed.notify_one();
        if resumes {
            self.flow.wake();
        }
    }
}
