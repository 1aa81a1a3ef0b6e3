//! A plugin's value behind a trait object, with the loop that feeds it mail.
#![expect(
    clippy::await_holding_refcell_ref,
    reason = "an actor's parts take turns, and the borrow is what proves that"
)]

use std::any::Any;
use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::concurrent::serve_concurrently;
use super::inbox::{Inbox, Interruption, Next};
use super::shared::Shared;
use crate::error::BoxError;
use crate::mailbox::{Arrival, Dormant, Hook, Received};
use crate::message::{Envelope, hold_replies};
use crate::plugin::{Ctx, Plugin, PluginContext};
use crate::routing::Keys;
use crate::runtime::Status;

pub(super) type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Builds a plugin. Its value is boxed at once, since it may be large.
pub(super) type Build<P> =
    dyn for<'a> Fn(&'a Ctx<P>) -> LocalFuture<'a, Result<Box<P>, BoxError>> + Send + Sync;

/// One instance's value, or the place for it.
pub(super) trait Host {
    fn context(&self) -> &PluginContext;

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

impl<P: Plugin> Hosted<P> {
    /// For a slot that has no instance. Takes in that of its new key, or says what else there is to do.
    fn admit(&self, keys: &Keys) -> ControlFlow<Option<Interruption>> {
        let mut inbox = self.shared.inbox.borrow_mut();
        // It looks at the mail first, since the key comes before that.
        let found = inbox.receiver.peek();
        let slot = &self.ctx.instance.mailbox;
        if let Some(Arrival(Some(Dormant { value, saved_in }))) = keys.take_arrival(slot) {
            self.put_value(value);
            inbox.saved_in = saved_in;
            inbox.panics = 0;
            return ControlFlow::Continue(());
        }
        ControlFlow::Break(match found {
            Received::Mail => Some(Interruption::Create),
            Received::Paused => Some(Interruption::Paused),
            Received::Closed => Some(Interruption::Closed),
            _ => {
                if let Some(key) = slot.key() {
                    keys.release(slot, &key, !self.is_ctx_cloned(&inbox), || None);
                }
                None
            }
        })
    }

    /// Whether some code of the instance's could still reach this slot.
    fn is_ctx_cloned(&self, inbox: &Inbox) -> bool {
        let own = [&self.ctx.wiring, &inbox.context.wiring].map(Arc::as_ptr);
        let expected = |wiring| own.iter().filter(|own| **own == wiring).count();
        Arc::strong_count(&self.ctx.wiring) > expected(own[0])
            || inbox.other_wirings.iter().any(|it| it.strong_count() > expected(it.as_ptr()))
    }

    /// Lets an idle instance go dormant, unless something ties it to this slot. Its panics in a row do.
    fn let_sleep(&self, keys: &Keys) {
        let (inbox, slot) = (self.shared.inbox.borrow(), &self.ctx.instance.mailbox);
        let is_tied = inbox.panics > 0
            || slot.tasks() > 0
            || slot.owed_reply().is_some()
            || self.is_ctx_cloned(&inbox)
            || self.ctx.has_watches();
        if let Some(key) = slot.key().filter(|_| !is_tied) {
            keys.release(slot, &key, true, || {
                let value = self.plugin.take().and_then(P::__into_send).expect("it may sleep");
                Some(Dormant { value, saved_in: inbox.saved_in })
            });
        }
    }
}

impl<P: Plugin> Host for Hosted<P> {
    fn context(&self) -> &PluginContext {
        &self.ctx
    }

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
            let keys = ctx.wiring.address.keys.as_deref().filter(|_| P::__IS_KEYED);
            let slot = ctx.instance.mailbox.id;
            loop {
                if P::__PERSISTS && !self.is_built() {
                    // Until it begins, it counts among those that make senders wait.
                    ctx.wiring.room_in_store().await;
                }
                if let Some(keys) = keys.filter(|_| !self.is_built())
                    && let ControlFlow::Break(interruption) = self.admit(keys)
                {
                    if let Some(interruption) = interruption {
                        return interruption;
                    }
                    shared.pause(Status::Idle).await;
                    continue;
                }
                // Nothing is borrowed between runs, when an asker may run a request in place.
                let status = {
                    let inbox = &mut *shared.inbox.borrow_mut();
                    let mut plugin = plugin.borrow_mut();
                    let plugin = plugin.as_deref_mut().expect("it has started");
                    loop {
                        match inbox.next() {
                            Next::Handler if P::__PERSISTS => {
                                let mut held = Vec::new();
                                let outcome = {
                                    let handler = plugin.on_mail_async(ctx, &mut inbox.envelope);
                                    let mut handler = pin!(inbox.trace.around(handler));
                                    poll_fn(|cx| {
                                        hold_replies(slot, &mut held, || handler.as_mut().poll(cx))
                                    })
                                    .await
                                };
                                inbox.finish_saving(ctx, plugin, outcome, held);
                                ctx.wiring.room_in_store().await;
                            }
                            Next::Callback if P::__PERSISTS => {
                                let mut held = Vec::new();
                                let outcome =
                                    hold_replies(slot, &mut held, || inbox.call_back(plugin, ctx));
                                inbox.finish_saving(ctx, plugin, outcome, held);
                                ctx.wiring.room_in_store().await;
                            }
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
                            Next::Held => {
                                Box::pin(inbox.released()).await;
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
                if let Some(keys) =
                    keys.filter(|it| status == Status::Idle && it.wants_slots_back())
                {
                    self.let_sleep(keys);
                }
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
