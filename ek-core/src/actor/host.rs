//! A plugin's value behind a trait object, with the loop that feeds it mail.
#![expect(
    clippy::await_holding_refcell_ref,
    reason = "an actor's parts take turns, and the borrow is what proves that"
)]

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::inbox::{Inbox, Interruption, Next};
use crate::error::BoxError;
use crate::mailbox::{EngineState, Hook, Phase};
use crate::message::{Envelope, Trace};
use crate::plugin::{Ctx, Plugin};
use crate::runtime::Status;

pub(super) type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Builds a plugin. Its value is boxed at once, since it may be large.
pub(super) type Build<P> =
    dyn for<'a> Fn(&'a Ctx<P>) -> LocalFuture<'a, Result<Box<P>, BoxError>> + Send + Sync;

/// What the parts of one actor share.
pub(super) struct Shared {
    /// How many more messages this run may take.
    pub(super) budget: Cell<u32>,
    /// Why the run is ending. Whatever awaits something else leaves this as `Suspended`.
    pub(super) status: Cell<Status>,
    pub(super) engine: Arc<EngineState>,
    pub(super) inbox: RefCell<Inbox>,
}

impl Shared {
    /// Counts a message against the budget. Returns whether the run may go on.
    #[inline]
    fn spend(&self) -> bool {
        self.budget.set(self.budget.get().saturating_sub(1));
        // A close gives each plugin little time, so then none may keep its neighbours waiting.
        self.budget.get() > 0 && !self.engine.has_reached(Phase::Closing)
    }

    /// Ends the run. The next goes on from here.
    fn pause(&self, status: Status) -> impl Future<Output = ()> {
        let mut status = Some(status);
        poll_fn(move |_| {
            let Some(status) = status.take() else { return Poll::Ready(()) };
            self.status.set(status);
            Poll::Pending
        })
    }
}

/// One instance's value, or the place for it.
pub(super) trait Host {
    fn is_built(&self) -> bool;

    fn run_hook(&self, hook: Hook) -> LocalFuture<'_, Result<(), BoxError>>;

    /// Handles mail until the mailbox is closed. A handler's panic unwinds out of it, to be caught
    /// once for each run and not once for each message.
    fn serve(self: Rc<Self>) -> LocalFuture<'static, Interruption>;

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

    fn run_hook(&self, hook: Hook) -> LocalFuture<'_, Result<(), BoxError>> {
        Box::pin(async move {
            let mut place = self.plugin.borrow_mut();
            match (hook, place.as_deref_mut()) {
                (Hook::Constructor, _) => *place = Some((self.build)(&self.ctx).await?),
                (Hook::Init, Some(plugin)) => plugin.on_init(&self.ctx)?,
                (Hook::Start, Some(plugin)) => plugin.on_start_async(&self.ctx).await?,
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
                                let outcome = in_span(&inbox.trace, handler).await;
                                inbox.finish(outcome);
                            }
                            Next::Callback => {
                                let outcome = inbox.call_back(plugin, ctx);
                                inbox.finish(outcome);
                            }
                            Next::Skip => {}
                            Next::Idle => break Status::Idle,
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

#[cfg(not(feature = "tracing"))]
fn in_span<F: Future>(_: &Trace, handler: F) -> F {
    handler
}

#[cfg(feature = "tracing")]
async fn in_span<F: Future>(trace: &Trace, handler: F) -> F::Output {
    let mut handler = pin!(handler);
    poll_fn(|cx| {
        let _inside = trace.enter();
        handler.as_mut().poll(cx)
    })
    .await
}
