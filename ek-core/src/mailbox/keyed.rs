//! Giving a mailbox a key, and taking that away. One mailbox of a keyed plugin serves many keys, one after another.

use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, LazyLock};

use super::binding::{Arrival, Binding, Dormant};
use super::lifecycle::State;
use super::shared::Mailbox;
use crate::error::escaped;
use crate::message::AnyKey;
use crate::sync::SpinGuard;

impl Mailbox {
    fn binding(&self) -> SpinGuard<'_, Binding> {
        self.binding.as_ref().expect("its plugin is keyed").lock()
    }

    pub(crate) fn key(&self) -> Option<AnyKey> {
        self.binding.as_ref()?.lock().key.clone()
    }

    /// Its plugin's name, with its key if it has one.
    pub(crate) fn label(&self) -> String {
        match self.key() {
            Some(key) => format!("{}[{}]", self.name(), escaped(&format!("{key:?}"))),
            None => self.name().to_owned(),
        }
    }

    /// The caller must then send it mail, or wake it.
    pub(crate) fn bind(&self, key: AnyKey, instance: Option<Dormant>) {
        let binding =
            Binding { key: Some(key), arrival: Some(Arrival(instance)), ..Binding::default() };
        let _vacant = std::mem::replace(&mut *self.binding(), binding);
    }

    pub(crate) fn take_arrival(&self) -> Option<Arrival> {
        self.binding().arrival.take()
    }

    /// Lets go of its key, if it has nothing left to do for that. Nobody may send to it meanwhile.
    pub(crate) fn unbind(&self) -> bool {
        let inner = self.lock();
        let is_empty = inner.entered == self.receiver.taken.load(Acquire);
        let is_done =
            is_empty && inner.life.pause.is_none() && matches!(inner.life.state, State::Running);
        drop(inner);
        let mut binding = self.binding();
        let key = if is_done && binding.arrival.is_none() && !binding.is_retiring {
            binding.key.take()
        } else {
            None
        };
        drop(binding);
        key.is_some()
    }

    /// Has its instance end after the work in hand. That is a pause with no orders.
    pub(crate) fn retire(&self, erases: bool) {
        static NO_ORDERS: LazyLock<Arc<()>> = LazyLock::new(Arc::default);
        let mut binding = self.binding();
        binding.erases |= erases;
        if binding.key.is_some() && !std::mem::replace(&mut binding.is_retiring, true) {
            drop(binding);
            self.pause(NO_ORDERS.clone(), true);
        }
    }

    pub(crate) fn is_retiring(&self) -> bool {
        self.binding().is_retiring
    }

    /// For a handler or a hook that has failed, and so must leave the stored state as it was.
    pub(crate) fn call_off_erasing(&self) {
        if let Some(binding) = &self.binding {
            binding.lock().erases = false;
        }
    }

    pub(crate) fn is_to_be_erased(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| binding.lock().erases)
    }

    /// For the actor, once the instance has ended.
    pub(crate) fn retired(&self) {
        self.end_pause();
        let mut binding = self.binding();
        binding.is_retiring = false;
        binding.erases = false;
    }
}
