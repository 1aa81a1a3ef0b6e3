//! One instance as a task for the scheduler.
//!
//! A plugin need not be `Send`, nor need its futures, yet every cell is parked in a mailbox and queued
//! by whichever thread sends to it. So the cell is `Send` by assertion. Invariants:
//!
//! 1. The `Rc`s in a cell are cloned only into its own parts, so they move together.
//! 2. On a pinned executor, a cell is run by that executor's one thread. It holds no plugin before its
//!    first run or after its last, and nothing drops it in between, since it keeps its own mailbox and
//!    executor alive. Other threads only pass the box on.
//! 3. A cell is put on a pool, or run in place, only if its plugin's state is `Send`. Only on a pool is it handed mail.
//! 4. A plugin's future that is not `Send` is never alive between two runs on a pool, since the run
//!    blocks until it is done. None is alive when a cell is idle, which it must be to run in place.
//!
//! Which of these a plugin is comes from the macros, through hidden items that nothing else may call.
//! They judge a future without regard to lifetimes, so a type that is `Send` for only some counts too.
#![expect(unsafe_code, reason = "see above")]

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::factory::Factory;
use super::host::LocalFuture;
use super::inbox::{Inbox, Interruption, Next};
use super::occupant::Occupant;
use super::shared::Shared;
use super::supervisor::{Supervised, Supervisor};
use crate::mailbox::{Actor, Listing, Mailbox};
use crate::message::{Mail, Payload};
use crate::plugin::{OnPanic, PluginContext};
use crate::runtime::{self, Current, Executor, Profile, Spawner, Status, Task};
use crate::sync::{Handle, catch_panic};

const UP: &str = "the supervisor has given the plugin back";

pub(super) struct ActorCell {
    stage: Stage,
    shared: Rc<Shared>,
    mailbox: Arc<Mailbox>,
    waker: Waker,
    current: Current,
    profile: Profile,
    /// Why its last run ended.
    status: Status,
    is_pinned: bool,
    /// `None` while the supervisor has it.
    occupant: Option<Occupant>,
    spawner: Arc<Spawner>,
    _listing: Listing,
}

// SAFETY: by the invariants above, whatever in it is not `Send` is used on one thread only, or is
// moved whole with all that refers to it.
unsafe impl Send for ActorCell {}

enum Stage {
    Serving(LocalFuture<'static, Interruption>),
    Supervised(LocalFuture<'static, Supervised>),
}

impl ActorCell {
    /// Makes an instance, and starts it on the executor.
    pub(super) fn launch(
        factory: &Factory,
        context: PluginContext,
        on_panic: OnPanic,
        current: Current,
        executor: &Arc<Executor>,
    ) {
        let mailbox = context.instance.mailbox.clone();
        let spawner = context.wiring.spawner.clone();
        let runs_in_place = context.wiring.address.spread.runs_in_place;
        let shared = Rc::new(Shared {
            budget: Cell::new(0),
            status: Cell::new(Status::Suspended),
            can_move: !executor.is_pinned() || runs_in_place,
            futures_are_send: Cell::new(factory.futures_are_send),
            engine: mailbox.config.engine.clone(),
            inbox: RefCell::new(Inbox::new(context.clone(), on_panic)),
        });
        let supervisor =
            Supervisor::new(&shared, Occupant::new(&shared, factory, context, on_panic));
        let waker = Waker::from(mailbox.clone());
        let cell = Box::new(Self {
            stage: Stage::Supervised(Box::pin(supervisor.begin())),
            shared,
            mailbox: mailbox.clone(),
            // While a worker lingers over it, no asker would find it idle.
            profile: Profile::new(&waker, current.role.may_block(), !runs_in_place),
            waker,
            current,
            status: Status::Suspended,
            is_pinned: executor.is_pinned(),
            occupant: None,
            spawner,
            _listing: Listing::new(&mailbox),
        });
        mailbox.launch(executor, cell);
    }

    /// Polls its stage, and each that follows, until one is pending.
    #[inline]
    fn poll(&mut self, waker: Option<&Waker>) -> Status {
        loop {
            self.shared.status.set(Status::Suspended);
            let cx = &mut Context::from_waker(waker.unwrap_or(&self.waker));
            let interruption = match &mut self.stage {
                Stage::Serving(serving) => match catch_panic(|| serving.as_mut().poll(cx)) {
                    Ok(Poll::Pending) => return self.shared.status.get(),
                    Ok(Poll::Ready(interruption)) => Some(interruption),
                    Err(panic) => self.shared.inbox.borrow_mut().panicked(panic),
                },
                Stage::Supervised(supervising) => match supervising.as_mut().poll(cx) {
                    Poll::Pending => return self.shared.status.get(),
                    Poll::Ready(Supervised::Up(occupant)) => {
                        self.occupant = Some(occupant);
                        None
                    }
                    Poll::Ready(Supervised::Exited) => return Status::Finished,
                },
            };
            self.enter_stage(interruption);
        }
    }

    #[cold]
    fn enter_stage(&mut self, interruption: Option<Interruption>) {
        self.stage = match interruption {
            None => Stage::Serving(self.occupant.as_ref().expect(UP).host.clone().serve()),
            Some(interruption) => {
                let supervisor = Supervisor::new(&self.shared, self.occupant.take().expect(UP));
                Stage::Supervised(Box::pin(supervisor.recover(interruption)))
            }
        };
    }

    /// Invariant 4.
    #[cold]
    fn finish_awaiting(&mut self) -> Status {
        let spin = self.shared.engine.limits.spin;
        let resumed = poll_fn(|cx| match self.poll(Some(cx.waker())) {
            Status::Suspended => Poll::Pending,
            status => Poll::Ready(status),
        });
        runtime::block_on(spin, resumed)
    }

    #[inline]
    fn handle_in_place(&mut self, request: &mut Mail, answer: &mut Option<Payload>) {
        let mut inbox = self.shared.inbox.borrow_mut();
        inbox.envelope.mail = request.take();
        let Next::Handler = inbox.open() else { unreachable!("its asker is here, waiting") };
        let Inbox { envelope, trace, .. } = &mut *inbox;
        let outcome = catch_panic(|| {
            let _inside = trace.enter();
            self.occupant.as_ref().expect(UP).host.handle_now(envelope)
        });
        let mut interruption = None;
        match outcome {
            Ok(outcome) => inbox.finish(outcome),
            Err(panic) => interruption = inbox.panicked(panic),
        }
        inbox.envelope.take_answer(answer);
        drop(inbox);
        if interruption.is_some() {
            // Hooks are not for an asker's thread.
            self.enter_stage(interruption);
            self.mailbox.wake_idle();
        }
    }
}

impl Task for ActorCell {
    fn profile(&mut self) -> &mut Profile {
        &mut self.profile
    }

    fn run(&mut self, budget: u32) -> Status {
        self.current.set();
        self.shared.budget.set(budget);
        self.shared.engine.note_activity();
        self.mailbox.clear_woken();
        self.status = self.poll(None);
        if self.status == Status::Suspended
            && !self.is_pinned
            && !self.shared.futures_are_send.get()
        {
            self.status = self.finish_awaiting();
        }
        // A handler that is suspended goes on as it was.
        self.current.is_background = Current::get().is_background;
        self.status
    }

    fn is_ready(&self) -> bool {
        self.mailbox.is_ready(self.status)
    }

    fn backlog(&self) -> u64 {
        self.mailbox.depth()
    }

    fn has_just_answered(&self) -> bool {
        self.shared.inbox.try_borrow().is_ok_and(|inbox| inbox.envelope.mail.reply_to.is_some())
    }

    fn park(self: Box<Self>) -> Option<Box<dyn Task>> {
        let status = self.status;
        Handle::new(&self.mailbox).park(self, status).map(|actor| actor as Box<dyn Task>)
    }

    #[cfg(feature = "simulation")]
    fn plugin(&self) -> Option<crate::sync::PluginId> {
        self.current.plugin
    }

    #[cfg(feature = "simulation")]
    fn next_mail_sent_at(&self) -> Option<u64> {
        self.mailbox.next_mail_sent_at().filter(|_| self.status != Status::Suspended)
    }
}

impl Actor for ActorCell {
    fn hand(&mut self, mail: &mut Mail) {
        assert!(!self.is_pinned, "invariant 3");
        let Inbox { receiver, envelope, .. } = &mut *self.shared.inbox.borrow_mut();
        receiver.hand(mail, &mut envelope.mail);
    }

    fn run_in_place(&mut self, request: &mut Mail, answer: &mut Option<Payload>) {
        assert!(self.shared.can_move, "invariant 3");
        let asker = Current::get();
        self.current.set();
        self.shared.engine.note_activity();
        if cfg!(any(feature = "tokio", feature = "tracing")) && asker.engine != self.current.engine
        {
            self.spawner.clone().enter(|| self.handle_in_place(request, answer));
        } else {
            self.handle_in_place(request, answer);
        }
        asker.set();
    }
}
