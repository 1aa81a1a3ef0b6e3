//! A message as it sits in a mailbox, with its type erased. Small payloads need no allocation.

use std::any::Any;
use std::sync::Arc;

use ek_event::EventData;
use smallbox::{SmallBox, smallbox, space::S4};

use super::slot::Replier;

/// What a request, a notice or a reply can carry: any type that is `Send + 'static`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent to or from a plugin",
    label = "this crosses threads, so it must be `Send + 'static`",
    note = "use owned, thread-safe types: `Arc` for `Rc`, `Box<dyn Trait + Send>` for `Box<dyn Trait>`"
)]
pub trait Message: Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Send + 'static> Message for T {}

/// What an event can carry: any type that is `Send + Sync + 'static`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be broadcast",
    label = "subscribers share one payload, so it must be `Sized + Send + Sync + 'static`",
    note = "use `String` for `str`, `Arc` for `Rc`, and `Mutex` or an atomic for `Cell` or `RefCell`"
)]
pub trait Broadcast: Send + Sync + Sized + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Send + Sync + 'static> Broadcast for T {}

/// Any value. Up to four words are stored in place.
pub(crate) type Payload = SmallBox<dyn Any + Send, S4>;

#[inline]
pub(crate) fn pack<T: Send + 'static>(value: T) -> Payload {
    smallbox!(value)
}

#[inline]
pub(crate) fn unpack<T: 'static>(payload: Payload) -> Result<T, Payload> {
    payload.downcast().map(SmallBox::into_inner)
}

/// The payload of a broadcast.
#[derive(Clone)]
pub(crate) struct Shared {
    pub(crate) data: EventData,
    pub(crate) topic: Option<Arc<str>>,
}

pub(crate) struct Mail {
    /// An index into the receiver's routes.
    pub(crate) route: u32,
    pub(crate) payload: Payload,
    pub(crate) replier: Option<Replier>,
}

impl Mail {
    #[inline]
    pub(crate) fn new(route: u32, payload: Payload) -> Self {
        Self { route, payload, replier: None }
    }

    pub(crate) fn is_broadcast(&self) -> bool {
        self.payload.is::<Shared>()
    }
}
