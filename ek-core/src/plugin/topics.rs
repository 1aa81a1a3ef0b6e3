//! The topics that an instance has put events on. Their subscribers stop after it, since it may have
//! last words for them.

use std::collections::HashSet;
use std::sync::Arc;

use foldhash::fast::RandomState;

use crate::sync::SpinLock;

/// Topics can be made up without end, so only this many are remembered.
const MOST: usize = 256;

pub(crate) struct Topics(SpinLock<Option<Box<Known>>>);

#[derive(Default)]
struct Known(HashSet<Arc<str>, RandomState>);

impl Topics {
    pub(super) fn new() -> Self {
        Self(SpinLock::new(None))
    }

    /// Remembers a topic, and returns a copy of its name.
    pub(super) fn note(&self, topic: &str) -> Arc<str> {
        let mut known = self.0.lock();
        let Known(known) = &mut **known.get_or_insert_default();
        if let Some(topic) = known.get(topic) {
            return topic.clone();
        }
        let topic: Arc<str> = topic.into();
        if known.len() < MOST {
            known.insert(topic.clone());
        }
        topic
    }

    pub(crate) fn all(&self) -> Vec<Arc<str>> {
        self.0.lock().iter().flat_map(|known| &known.0).cloned().collect()
    }
}
