//! Futures that a plugin runs beside its mail.

use std::any::Any;
use std::num::NonZeroU64;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::context::{Ctx, PluginContext};
use crate::error::BoxError;
use crate::mailbox::{Loss, Mailbox, Phase, PluginState};
use crate::message::{Mail, Payload, Route};
use crate::runtime::{Current, Executor, Role, Spawned};
use crate::sync::{Handle, Part, catch_panic_async, drop_safely};

/// The payload of a task's message. It is given the plugin and its `Ctx`.
pub(crate) struct Finished(pub(crate) Box<Then>);

type Then = dyn FnOnce(&mut dyn Any, &dyn Any) -> Result<(), BoxError> + Send;

/// A task that its mailbox knows of. Dropping this tells the mailbox that it has ended.
struct Ticket {
    mailbox: Handle<Mailbox>,
    key: usize,
    /// Its payload is `()` until the future is done.
    output: Mail,
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.mailbox.end_task(self.key, &mut self.output);
        drop_safely(self.output.take());
    }
}

impl<P: 'static> Ctx<P> {
    /// Runs a future beside the plugin's mail, on the engine's thread pool. Its output goes to `then`,
    /// which runs as a handler does.
    ///
    /// `settle` and `close` wait for tasks. With as many under way as its `tasks` key says, the plugin
    /// takes no more mail. A restart, a quarantine or the deadline of a close cancels them, and each is
    /// then a dead letter. A panic in the future counts as one in `then`.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use ek_core::prelude::*;
    ///
    /// #[plugin(tasks = 32)]
    /// #[derive(Default)]
    /// struct Sink {
    ///     sent: usize,
    /// }
    ///
    /// #[handlers]
    /// impl Sink {
    ///     #[on_notice]
    ///     fn deliver(&mut self, ctx: &Ctx<Self>, body: String) {
    ///         let pause = ctx.sleep(Duration::from_millis(1));
    ///         let post = async move {
    ///             pause.await;
    ///             body.len()
    ///         };
    ///         ctx.task(post, |sink, _ctx, bytes| {
    ///             sink.sent += bytes;
    ///             Ok(())
    ///         });
    ///     }
    ///
    ///     #[on_req]
    ///     fn sent(&self) -> usize {
    ///         self.sent
    ///     }
    /// }
    ///
    /// # fn main() -> Result<(), BoxError> {
    /// let engine = MainEngine::builder().with::<Sink>().start()?;
    /// let sink = engine.get::<Sink>()?;
    /// sink.deliver("four".into()).send()?;
    /// engine.settle()?;
    /// assert_eq!(sink.sent().wait()?, 4);
    /// # Ok(()) }
    /// ```
    pub fn task<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(&mut P, &Self, T) -> Result<(), BoxError> + Send + 'static,
    ) {
        let Some((handle, executor, mut ticket)) = self.begin_task() else { return };
        let current = self.task_identity(&ticket);
        let route = &self.wiring.address.routes[ticket.output.route() as usize];
        let trace = ticket.output.trace.clone().child(self.name(), route);
        let task = async move {
            // The block drops the future as it ends, where a panic is still caught.
            let output = catch_panic_async(pin!(async { trace.around(future).await })).await;
            ticket.finish(Box::new(move |plugin, ctx| {
                let typed = plugin.downcast_mut().zip(ctx.downcast_ref());
                let (plugin, ctx) = typed.ok_or("a task came to another plugin")?;
                match output {
                    Ok(output) => then(plugin, ctx, output),
                    Err(panic) => std::panic::resume_unwind(Box::new(panic)),
                }
            }));
        };
        handle.start(executor, current, Box::pin(task));
    }
}

impl Ticket {
    fn finish(&mut self, then: Box<Then>) {
        self.output.payload = Some(Payload::new(Finished(then)));
    }
}

impl PluginContext {
    /// A future that is ready this long from now, on the engine's clock. In a test or a simulation that is virtual.
    ///
    /// It borrows nothing, and works on any executor. To sleep again and again inside a task, move a
    /// clone of `ctx` into it.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_notice]
    ///     async fn pause(&self, ctx: &Ctx<Self>) {
    ///         ctx.sleep(Duration::from_millis(10)).await;
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + Unpin + use<> {
        self.wiring.router.engine.clock.sleep(duration)
    }

    /// `None` if the task cannot run, when it has been counted as a dead letter.
    fn begin_task(&self) -> Option<(Arc<Spawned>, &Arc<Executor>, Ticket)> {
        let (wiring, mailbox) = (&self.wiring, &self.instance.mailbox);
        let route = Route::of_tasks(&wiring.address.routes);
        let output = Mail::new(route, ());
        match mailbox.begin_task(&wiring.pool, &output) {
            Ok((key, handle, executor)) => {
                Some((handle, executor, Ticket { mailbox: Handle::new(mailbox), key, output }))
            }
            Err(cause) => {
                // The close has already read the counts of one that has exited.
                let engine = &wiring.router.engine;
                if engine.has_reached(Phase::Closing) && mailbox.state() == PluginState::Exited {
                    engine.count_loss(self.name(), Loss::Refused);
                }
                wiring.router.dead_tasks(mailbox, vec![output], &cause);
                None
            }
        }
    }

    fn task_identity(&self, ticket: &Ticket) -> Current {
        let mailbox = &self.instance.mailbox;
        Current {
            role: Role::Blocking,
            worker: None,
            is_background: ticket.output.is_background(),
            instance: Some(mailbox.id.part(Part::Tasks)),
            member: Some(NonZeroU64::MIN.saturating_add(ticket.key as u64)),
            plugin: Some(mailbox.config.plugin),
            engine: Some(mailbox.config.engine.id),
        }
    }
}
