//! A thread that a plugin starts with `ctx.spawn`, as its code sees it.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use super::context::Ctx;
use super::producers::Job;
use crate::error::BoxError;
use crate::runtime::StopToken;

/// What a producer thread is given: its plugin's [`Ctx`], and a way to learn that it should stop.
pub struct Producer<P> {
    ctx: Ctx<P>,
    stop: StopToken,
}

impl<P> Producer<P> {
    /// Whether the producer should finish. It may still send what it holds.
    pub fn is_stopped(&self) -> bool {
        self.stop.is_stopped()
    }

    /// Sleeps for `duration`, or until stopped. Returns `true` if the producer should carry on.
    #[must_use = "once stopped, `sleep` returns at once; leave the loop when it returns `false`"]
    pub fn sleep(&self, duration: Duration) -> bool {
        self.stop.sleep(duration)
    }

    /// The stop signal itself, which can also wake a `select!` or a poller.
    pub fn stop_token(&self) -> &StopToken {
        &self.stop
    }
}

impl<P> Deref for Producer<P> {
    type Target = Ctx<P>;

    fn deref(&self) -> &Ctx<P> {
        &self.ctx
    }
}

impl<P> fmt::Debug for Producer<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Producer").field(&self.ctx.name()).finish()
    }
}

/// What [`Ctx::spawn`] takes. The supertrait lets rustc infer a closure's argument and result.
#[diagnostic::on_unimplemented(
    message = "`ctx.spawn` runs a closure on a new thread, and cannot run `{Self}`",
    label = "expected a closure such as `|producer| {{ ..; Ok(()) }}`",
    note = "to run a future, use `ctx.task(future, then)`"
)]
pub trait ProducerFn<P>: FnOnce(Producer<P>) -> Result<(), BoxError> {}

#[diagnostic::do_not_recommend]
impl<P, F: FnOnce(Producer<P>) -> Result<(), BoxError>> ProducerFn<P> for F {}

impl<P> Ctx<P> {
    /// Starts a thread that feeds the engine, once the whole engine has started.
    ///
    /// It is told to stop, and joined, before any plugin stops. One that is started while the plugin
    /// drains has been told to stop from the first, and is waited for too. An error or a panic is
    /// logged and counted. `work` is any `FnOnce(Producer<P>) -> Result<(), BoxError>`.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/examples_prelude.rs"));
    /// #[plugin(publishes = [Tick])]
    /// #[derive(Default)]
    /// struct Trader;
    ///
    /// #[handlers]
    /// impl Trader {
    ///     #[on_start]
    ///     fn start(&mut self, ctx: &Ctx<Self>) {
    ///         ctx.spawn(|producer| {
    ///             while producer.sleep(Duration::from_secs(1)) {
    ///                 producer.publish(Tick { price: 40 }).send()?;
    ///             }
    ///             Ok(())
    ///         });
    ///     }
    /// }
    /// # fn main() {}
    /// ```
    pub fn spawn(&self, work: impl ProducerFn<P> + Send + 'static)
    where
        P: 'static,
    {
        if self.refuse_in_simulation("starts a producer thread") {
            return;
        }
        let ctx = self.clone();
        let work = move |stop| work(Producer { ctx, stop });
        let mailbox = self.instance.mailbox.clone();
        self.instance.producers.add(Job {
            wiring: self.wiring.clone(),
            mailbox,
            work: Box::new(work),
        });
    }
}
