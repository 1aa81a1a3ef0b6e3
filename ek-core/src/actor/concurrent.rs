//! A stretch of `concurrent` handlers. They begin in order and overlap, until the last has ended.
//!
//! They are all polled in their actor's runs, so they share the plugin without needing it to be `Sync`.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use futures_util::stream::{FuturesUnordered, StreamExt};

use super::inbox::{Call, Inbox, Interruption, Next};
use crate::error::BoxError;
use crate::mailbox::deadlock::Wait;
use crate::mailbox::{Activity, Front, Received, Wants};
use crate::message::Mail;
use crate::message::hold_replies;
use crate::plugin::{Ctx, Plugin};
use crate::runtime::Current;
use crate::sync::{Part, catch_panic_async, next_serial};

/// How many steps it takes before it lets its neighbours run.
const STEPS: usize = 32;

/// What a handler returned, or the message of its panic.
type Ended = (Call, Result<Result<(), BoxError>, String>);

/// Why no further handler can begin now.
enum Blocked {
    /// There is no mail, or the plugin is at its limit of tasks.
    UntilMail(Wants),
    /// The next message cannot begin until some of the handlers, or all, have ended.
    ByHandlers(Front),
    /// The plugin is to pause, once the handlers have ended.
    ByPause,
    /// The plugin is about to restart or stop.
    ForGood,
}

struct Stretch<'a, F> {
    inbox: &'a mut Inbox,
    handlers: FuturesUnordered<F>,
    /// How many are running, by route.
    running: Vec<usize>,
    /// What a panic has called for. That waits until the other handlers have ended.
    interruption: Option<Interruption>,
    /// The actor's own wait, while it is pending.
    wait: Option<Wait>,
}

/// Runs the open message's handler, and those that can overlap with it. A message that cannot is left
/// in the mailbox, where priority mail can pass it and a pool can move it.
pub(super) async fn serve_concurrently<P: Plugin>(
    plugin: &P,
    ctx: &Ctx<P>,
    inbox: &mut Inbox,
) -> Option<Interruption> {
    let start = |call| run(plugin, ctx, call);
    let running = vec![0; ctx.wiring.address.routes.len()];
    let handlers = FuturesUnordered::new();
    let mut stretch = Stretch { inbox, handlers, running, interruption: None, wait: None };
    stretch.begin(start);
    poll_fn(|cx| stretch.poll(cx, start)).await;
    stretch.interruption
}

async fn run<P: Plugin>(plugin: &P, ctx: &Ctx<P>, mut call: Call) -> Ended {
    let mail = &call.envelope.mail;
    let is_background = mail.is_background();
    let instance = Some(ctx.instance.mailbox.id.part(Part::ConcurrentHandlers));
    let member = Some(match mail.reply_to {
        Some(asker) => asker.id(),
        // Those of askers are odd.
        None => std::num::NonZero::<u64>::MIN.saturating_add(2 * next_serial() + 1),
    });
    let outcome = {
        let handler = pin!(call.trace.around(plugin.__on_concurrent(ctx, &mut call.envelope)));
        let mut handler = pin!(catch_panic_async(handler));
        poll_fn(|cx| {
            let current = Current { is_background, instance, member, ..Current::get() };
            let mut step = || current.during(|| handler.as_mut().poll(cx));
            if P::__PERSISTS {
                hold_replies(ctx.instance.mailbox.id, &mut call.held, step)
            } else {
                step()
            }
        })
        .await
    };
    (call, outcome)
}

impl<F: Future<Output = Ended>> Stretch<'_, F> {
    fn poll(&mut self, cx: &mut Context<'_>, start: impl Fn(Call) -> F + Copy) -> Poll<()> {
        // Its wait stands while the handlers are polled, since one of them may judge its own by that.
        for _ in 0..STEPS {
            match self.handlers.poll_next_unpin(cx) {
                Poll::Ready(None) => return Poll::Ready(()),
                Poll::Ready(Some(ended)) => self.end(ended),
                Poll::Pending => match self.admit(start) {
                    Ok(()) => self.wait = None,
                    Err(blocked) => {
                        if self.poll_unblocked(cx, &blocked).is_pending() {
                            return Poll::Pending;
                        }
                    }
                },
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Takes the next message, and begins its handler if that can overlap with the others.
    fn admit(&mut self, start: impl Fn(Call) -> F) -> Result<(), Blocked> {
        if self.interruption.is_some() {
            return Err(Blocked::ForGood);
        }
        let Inbox { receiver, envelope, context, .. } = &mut *self.inbox;
        let must_wait = |mail: &Mail| {
            let route = mail.route() as usize;
            let limit = context.wiring.address.routes[route].concurrent.unwrap_or(0);
            self.running[route] >= limit && !mail.has_expired()
        };
        match receiver.recv_unless(&mut envelope.mail, must_wait).map_err(Blocked::ByHandlers)? {
            Received::Mail => {}
            Received::Held => return Err(Blocked::UntilMail(Wants::UrgentMail)),
            Received::Nothing | Received::Shrink => return Err(Blocked::UntilMail(Wants::AnyMail)),
            Received::Paused => return Err(Blocked::ByPause),
            Received::Closed => return Err(Blocked::ForGood),
        }
        if let Next::Concurrent = self.inbox.open() {
            self.begin(start);
        }
        Ok(())
    }

    /// Ready if it is worth trying again. Otherwise it records the wait.
    fn poll_unblocked(&mut self, cx: &Context<'_>, blocked: &Blocked) -> Poll<()> {
        let receiver = &self.inbox.receiver;
        match *blocked {
            Blocked::UntilMail(wants) => {
                if receiver.poll_mail(cx.waker(), wants).is_ready() {
                    return Poll::Ready(());
                }
                self.wait = self.inbox.wait_for_fewer_tasks();
            }
            Blocked::ByHandlers(next) => {
                // A request holds nothing back once its asker has given up.
                if next.asker.is_some_and(|asker| asker.poll_over(cx.waker()).is_ready())
                    || receiver.poll_other_front(cx.waker(), next).is_ready()
                {
                    return Poll::Ready(());
                }
                let route = &receiver.mailbox.config.routes[next.route as usize];
                let count = if route.concurrent.is_some() { self.handlers.len() } else { 1 };
                let wait = Wait::for_concurrent_handlers(&receiver.mailbox, count, Some(next));
                self.wait = Some(wait);
            }
            Blocked::ByPause if receiver.poll_mail(cx.waker(), Wants::Resumption).is_ready() => {
                return Poll::Ready(());
            }
            Blocked::ByPause | Blocked::ForGood => {
                self.wait = Some(Wait::for_concurrent_handlers(&receiver.mailbox, 1, None));
            }
        }
        Poll::Pending
    }

    fn begin(&mut self, start: impl Fn(Call) -> F) {
        let call = self.inbox.detach();
        self.running[call.envelope.mail.route() as usize] += 1;
        self.handlers.push(start(call));
    }

    fn end(&mut self, (call, outcome): Ended) {
        self.wait = None;
        self.running[call.envelope.mail.route() as usize] -= 1;
        let interruption = self.inbox.finish_detached(call, outcome);
        if !matches!(self.interruption, Some(Interruption::Quarantine)) {
            self.interruption = interruption.or(self.interruption);
        }
        if let Some(route) = self.running.iter().position(|&count| count > 0) {
            self.inbox.receiver.mailbox.set_activity(Activity::Handler(route as u32));
        }
    }
}
