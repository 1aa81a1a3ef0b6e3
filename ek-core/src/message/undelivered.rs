//! A message that no handler has had, kept for whoever can still make use of it.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::{Broadcast, Event, Message, Payload};
use crate::sync::{drop_safely, lock};

/// Clones share one payload. It takes no part in comparisons.
#[derive(Clone)]
pub(crate) struct Undelivered(Arc<Place>);

struct Place(Mutex<Option<Payload>>);

impl Undelivered {
    pub(crate) fn new(payload: Option<Payload>) -> Self {
        Self(Arc::new(Place(Mutex::new(payload))))
    }

    /// The payload of a request or notice. `None` if it is not a `T`, or has been taken.
    pub(crate) fn take<T: Message>(&self) -> Option<T> {
        let payload = &mut *lock(&self.0.0);
        Payload::take(payload).or_else(|| Payload::take_boxed(payload))
    }

    /// An event, however many share it.
    pub(crate) fn event<T: Broadcast>(&self) -> Option<Arc<T>> {
        let payload = &mut *lock(&self.0.0);
        if let Some(event) = Payload::take::<T>(payload) {
            *payload = Some(Payload::new(Event { data: Arc::new(event), topic: None }));
        }
        payload.as_ref()?.get::<Event>()?.data.clone().downcast().ok()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        drop_safely(lock(&self.0).take());
    }
}

impl PartialEq for Undelivered {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Undelivered {}

impl fmt::Debug for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
