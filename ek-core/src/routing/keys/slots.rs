//! The slots of one keyed plugin. There are as many as have lately been needed at once.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use crate::error::Cause;
use crate::mailbox::{Mailbox, PluginState};
use crate::sync::{InstanceId, SpinLock, lock};

/// How many free slots are kept for good.
const SPARE: usize = 16;

#[derive(Clone)]
pub(crate) struct Slot {
    pub(crate) mailbox: Arc<Mailbox>,
    /// The engine's record of it.
    pub(crate) instance: Arc<dyn Any + Send + Sync>,
}

/// Starts a slot's actor.
pub(crate) type Launch = Arc<dyn Fn() -> io::Result<Slot> + Send + Sync>;

pub(crate) struct Slots {
    /// The last to be freed is the first to be used, since that one is in a cache.
    free: SpinLock<Vec<Arc<Mailbox>>>,
    all: Mutex<All>,
}

#[derive(Default)]
struct All {
    by_id: BTreeMap<InstanceId, Slot>,
    launch: Option<Launch>,
    /// It goes up whenever a slot that is being launched may be out of date.
    edition: u64,
}

impl Slots {
    pub(super) fn new() -> Self {
        Self { free: SpinLock::new(Vec::new()), all: Mutex::default() }
    }

    /// Says how slots are started from now on. Returns how they were.
    pub(crate) fn set_launch(&self, launch: Option<Launch>) -> Option<Launch> {
        let mut all = lock(&self.all);
        all.edition += 1;
        std::mem::replace(&mut all.launch, launch)
    }

    #[inline]
    pub(super) fn take_free(&self) -> Option<Arc<Mailbox>> {
        self.free.lock().pop()
    }

    #[inline]
    pub(super) fn give_back(&self, slot: Arc<Mailbox>) {
        self.free.lock().push(slot);
    }

    /// Adds a free slot, unless the way to do so changes meanwhile.
    pub(super) fn grow(&self) -> Result<(), Cause> {
        let all = lock(&self.all);
        let (Some(launch), edition) = (all.launch.clone(), all.edition) else { return Ok(()) };
        drop(all);
        let slot =
            launch().map_err(|error| Cause::StartFailed(format!("there is no thread: {error}")))?;
        let mailbox = slot.mailbox.clone();
        let mut all = lock(&self.all);
        if all.edition == edition {
            self.give_back(mailbox.clone());
        } else {
            mailbox.stop(Cause::Removed);
        }
        all.by_id.insert(mailbox.id, slot);
        Ok(())
    }

    pub(crate) fn all(&self) -> Vec<Slot> {
        lock(&self.all).by_id.values().cloned().collect()
    }

    pub(crate) fn contains(&self, id: InstanceId) -> bool {
        lock(&self.all).by_id.contains_key(&id)
    }

    /// Stops the free slots that are not needed. Returns whether there were any.
    pub(crate) fn stop_surplus(&self) -> bool {
        let all = lock(&self.all);
        if all.launch.is_none() {
            return false;
        }
        let mut free = self.free.lock();
        let count = free.len().saturating_sub(SPARE);
        let mut surplus: Vec<_> = free.drain(..count).collect();
        drop(free);
        // A `Reply` that an instance has taken along is waited for in the slot that it came from.
        for owing in surplus.extract_if(.., |slot| slot.owed_reply().is_some()) {
            self.give_back(owing);
        }
        surplus.iter().for_each(|slot| slot.stop(Cause::Removed));
        !surplus.is_empty()
    }

    /// Forgets the slots that have exited, and returns them.
    pub(crate) fn take_exited(&self) -> Vec<Arc<Mailbox>> {
        let by_id = &mut lock(&self.all).by_id;
        let exited = by_id.extract_if(.., |_, slot| slot.mailbox.state() == PluginState::Exited);
        exited.map(|(_, slot)| slot.mailbox).collect()
    }
}
