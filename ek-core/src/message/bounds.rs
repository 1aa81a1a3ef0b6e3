//! What a message may carry. These traits exist to give a clear error when it may not.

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
