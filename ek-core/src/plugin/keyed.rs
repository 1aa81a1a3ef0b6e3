//! What an instance of a keyed plugin can do that others cannot.

use super::context::Ctx;
use crate::message::Key;

/// A plugin that has `keyed = K`: the bound of [`Ctx::key`] and [`Ctx::retire`]. `#[plugin]` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not keyed",
    note = "to have an instance for each key, write `#[plugin(keyed = u64)]`, with the type of the key"
)]
pub trait HasKey {
    /// The type of its key.
    type Key: Key;
}

impl<P> Ctx<P> {
    /// The key of this instance.
    ///
    /// # Panics
    /// If this is a clone of `ctx` that has outlived its instance.
    pub fn key(&self) -> P::Key
    where
        P: HasKey,
    {
        let key = self.instance.mailbox.key();
        key.and_then(|key| key.as_any().downcast_ref().cloned()).expect("the instance has retired")
    }

    /// Ends this instance, once it has finished its handler and its tasks. Its `on_stop` runs. Mail that is queued
    /// or comes later goes to a new instance, in order.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin(keyed = String)]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_notice]
    ///     fn log_out(&mut self, ctx: &Ctx<Self>) {
    ///         ctx.write_log(format!("{} has left", ctx.key()));
    ///         ctx.retire();
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    pub fn retire(&self)
    where
        P: HasKey,
    {
        self.instance.mailbox.retire(false);
    }

    /// [`retire`](Self::retire), and deletes the instance's stored state, with whatever its tasks' callbacks and
    /// its `on_stop` go on to change.
    pub fn erase(&self)
    where
        P: HasKey,
    {
        self.instance.mailbox.retire(true);
    }
}
