//! Who has which name, and who takes which topic. The engines on one bus share one directory.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, RwLock};

use ek_event::EVENT_TIMER;
use foldhash::fast::RandomState;

use super::address::Address;
use super::subscribers::{Snapshot, Subscribers};
use crate::error::PluginError;
use crate::sources::{Recurrence, TickGate, Trigger};
use crate::sync::{PluginId, read, write};

#[derive(Default)]
pub(crate) struct Directory {
    names: RwLock<HashMap<Arc<str>, Arc<Address>, RandomState>>,
    topics: RwLock<Topics>,
}

#[derive(Default)]
struct Topics {
    subscribers: HashMap<Arc<str>, Subscribers, RandomState>,
    /// The subscribers to `eTimer`. Each instance gets it as it would a timer of its own.
    ticks: BTreeMap<PluginId, Vec<Arc<Trigger>>>,
    by_plugin: HashMap<PluginId, HashSet<Arc<str>>>,
}

impl Directory {
    pub(crate) fn claim_name(&self, address: &Arc<Address>) -> Result<(), PluginError> {
        let mut names = write(&self.names);
        if names.contains_key(address.name()) {
            return Err(PluginError::Duplicate {
                name: address.name().to_owned(),
                plugins: "one of them in another engine on this bus".into(),
            });
        }
        names.insert(address.config.name.clone(), address.clone());
        Ok(())
    }

    /// Passes a name from one plugin to another, with no moment at which nobody has it.
    #[cfg(feature = "config")]
    pub(crate) fn pass_name(&self, to: &Arc<Address>) {
        let _from = write(&self.names).insert(to.config.name.clone(), to.clone());
    }

    pub(crate) fn release_name(&self, address: &Address) {
        let mut names = write(&self.names);
        if names.get(address.name()).is_some_and(|named| named.id() == address.id()) {
            names.remove(address.name());
        }
    }

    /// Looks at the plugin of this name.
    #[inline]
    pub(super) fn find<T>(&self, name: &str, look: impl FnOnce(&Arc<Address>) -> T) -> Option<T> {
        read(&self.names).get(name).map(look)
    }

    /// `None` if there are none.
    #[inline]
    pub(super) fn subscribers(&self, topic: &str) -> Option<Snapshot> {
        read(&self.topics).subscribers.get(topic).map(Subscribers::snapshot)
    }

    pub(super) fn subscribe(
        &self,
        address: &Arc<Address>,
        route: u32,
        topic: &str,
        gate: &Arc<TickGate>,
    ) {
        let mut topics = write(&self.topics);
        // A plugin that was left behind may call this long after it was forgotten.
        if address.is_down() {
            return;
        }
        let topic: Arc<str> = topic.into();
        if &*topic == EVENT_TIMER {
            let triggers = topics.ticks.entry(address.id()).or_default();
            if triggers.iter().all(|trigger| trigger.route != route) {
                let each = address.mailboxes.iter();
                let trigger =
                    |mailbox| Trigger::new(mailbox, route, Recurrence::Periodic, gate, None);
                triggers.extend(each.map(trigger));
            }
        } else {
            topics.subscribers.entry(topic.clone()).or_default().add(address, route);
        }
        topics.by_plugin.entry(address.id()).or_default().insert(topic);
    }

    pub(crate) fn unsubscribe(&self, plugin: PluginId, topic: &str) {
        let mut topics = write(&self.topics);
        if topics.by_plugin.get_mut(&plugin).is_some_and(|its| its.remove(topic)) {
            topics.leave(plugin, topic);
        }
    }

    pub(super) fn unsubscribe_all(&self, plugin: PluginId) {
        let mut topics = write(&self.topics);
        for topic in topics.by_plugin.remove(&plugin).unwrap_or_default() {
            topics.leave(plugin, &topic);
        }
    }

    /// The topics that a plugin takes now.
    pub(crate) fn topics_of(&self, plugin: PluginId) -> Vec<Arc<str>> {
        read(&self.topics).by_plugin.get(&plugin).into_iter().flatten().cloned().collect()
    }

    /// Gives `eTimer` to its subscribers.
    pub(super) fn tick(&self, times: u64) {
        let triggers: Vec<_> = read(&self.topics).ticks.values().flatten().cloned().collect();
        for trigger in triggers {
            trigger.tick(times);
        }
    }
}

impl Topics {
    fn leave(&mut self, plugin: PluginId, topic: &str) {
        if topic == EVENT_TIMER {
            self.ticks.remove(&plugin);
        }
        if let Some(subscribers) = self.subscribers.get(topic) {
            subscribers.remove(plugin);
            if subscribers.is_empty() {
                self.subscribers.remove(topic);
            }
        }
    }
}
