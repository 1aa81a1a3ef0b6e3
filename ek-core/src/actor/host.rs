//! A plugin's value behind a trait object, with the loop that feeds it mail.
#![expect(
    clippy::await_holding_refcell_ref,
    reason = "an actor's parts take turns, and the borrow is what proves that"
)]

use std::any::Any;
use std::cell::{RefCell, RefMut};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::concurrent::serve_concurrently;
use super::inbox::{Interruption, Next};
use super::shared::Shared;
use crate::error::BoxError;
use crate::mailbox::Hook;
use crate::message::Envelope;
use crate::plugin::{Ctx, Plugin};
use crate::runtime::Status;

pub(super) type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Builds a plugin. Its value is boxed at once, since it may be large.
pub(super) type Build<P> =
    dyn for<'a> Fn(&'a Ctx<P>) -> LocalFuture<'a, Result<Box<P>, BoxError>> + Send + Sync;

/// One instance's value, or the place for it.
pub(super) trait Host {
    fn is_built(&self) -> bool;

    fn value(&self) -> Option<RefMut<'_, dyn Any>>;

    fn take_value(&self) -> Option<Box<dyn Any>>;

    /// The value must be of the plugin's type.
    fn put_value(&self, value: Box<dyn Any>);

    fn run_hook(&self, hook: Hook) -> LocalFuture<'_, Result<(), BoxError>>;

    /// Handles mail until the mailbox is closed. A handler's panic unwinds out of it, to be caught
    /// once for each run and not once for each message.
    fn serve(self: Rc<Self>) -> LocalFuture<'static, Interruption>;

    /// Runs the callback of the task whose output is open in the inbox.
    fn call_back(&self) -> Result<(), BoxError>;

    /// Runs the handler of an `inline` request, which never awaits.
    fn handle_now(&self, envelope: &mut Envelope) -> Result<(), BoxError>;
}

pub(super) struct Hosted<P> {
    pub(super) shared: Rc<Shared>,
    pub(super) plugin: RefCell<Option<Box<P>>>,
    pub(super) ctx: Ctx<P>,
    pub(super) build: Arc<Build<P>>,
}

impl<P: Plugin> Host for Hosted<P> {
    fn is_built(&self) -> bool {
        self.plugin.borrow().is_some()
    }

    fn value(&self) -> Option<RefMut<'_, dyn Any>> {
        RefMut::filter_map(self.plugin.borrow_mut(), |it| Some(it.as_deref_mut()? as &mut dyn Any))
            .ok()
    }

    fn take_value(&self) -> Option<Box<dyn Any>> {
        Some(self.plugin.take()?)
    }

    fn put_value(&self, value: Box<dyn Any>) {
        self.plugin.replace(Some(value.downcast().expect("it is of the plugin's type")));
    }

    fn run_hook(&self, hook: Hook) -> LocalFuture<'_, Result<(), BoxError>> {
        Box::pin(async move {
            let mut place = self.plugin.borrow_mut();
            match (hook, place.as_deref_mut()) {
                (Hook::Constructor, _) => *place = Some((self.build)(&self.ctx).await?),
                (Hook::Init, Some(plugin)) => plugin.on_init(&self.ctx)?,
                (Hook::Start, Some(plugin)) => plugin.on_start_async(&self.ctx).await?,
                (Hook::Config, Some(plugin)) => plugin.__on_config(&self.ctx).await?,
                (Hook::Stop, Some(plugin)) => plugin.on_stop_async(&self.ctx).await?,
                (Hook::Drop, _) => drop(place.take()),
                _ => {}
            }
            Ok(())
        })
    }

    fn serve(self: Rc<Self>) -> LocalFuture<'static, Interruption> {
        Box::pin(async move {
            let Self { shared, plugin, ctx, .. } = &*self;
            loop {
                // Nothing is borrowed between runs, when an asker may run a request in place.
                let status = {
                    let inbox = &mut *shared.inbox.borrow_mut();
                    let mut plugin = plugin.borrow_mut();
                    let plugin = plugin.as_deref_mut().expect("it has started");
                    loop {
                        match inbox.next() {
                            Next::Handler => {
                                let handler = plugin.on_mail_async(ctx, &mut inbox.envelope);
                                let outcome = inbox.trace.around(handler).await;
                                inbox.finish(outcome);
                            }
                            Next::Callback => {
                                let outcome = inbox.call_back(plugin, ctx);
                                inbox.finish(outcome);
                            }
                            Next::Concurrent if P::__HAS_CONCURRENT => {
                                let overlapping = serve_concurrently(&*plugin, ctx, inbox);
                                if let Some(interruption) = Box::pin(overlapping).await {
                                    return interruption;
                                }
                            }
                            Next::Concurrent => unreachable!("it has no `concurrent` handler"),
                            Next::HeldByTasks => {
                                Box::pin(inbox.task_ended()).await;
                                continue;
                            }
                            Next::Skip => {}
                            Next::Idle => break Status::Idle,
                            Next::Paused => return Interruption::Paused,
                            Next::Closed => return Interruption::Closed,
                        }
                        // What has come meanwhile is for the next run, so that it can gather.
                        if !inbox.receiver.has_batch() {
                            break Status::Idle;
                        }
                        if !shared.spend() {
                            break Status::Preempted;
                        }
                    }
                };
                shared.pause(status).await;
            }
        })
    }

    fn call_back(&self) -> Result<(), BoxError> {
        let mut plugin = self.plugin.borrow_mut();
        let plugin = plugin.as_deref_mut().expect("it has started");
        self.shared.inbox.borrow_mut().call_back(plugin, &self.ctx)
    }

    fn handle_now(&self, envelope: &mut Envelope) -> Result<(), BoxError> {
        // This keeps other plugins from having their handlers compiled twice.
        if !P::__HAS_INLINE {
            unreachable!("it has no `inline` handler");
        }
        let mut plugin = self.plugin.borrow_mut();
        let plugin = plugin.as_deref_mut().expect("it has started");
        let handler = pin!(plugin.on_mail_async(&self.ctx, envelope));
        match handler.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Err("an `inline` handler must not await".into()),
        }
    }
}
