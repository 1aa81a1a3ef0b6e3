//! What the models share: real mailboxes and executors, with an actor that takes numbers.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use loom::thread;

use crate::error::Cause;
use crate::mailbox::{
    Actor, Admission, EngineState, Limits, Mailbox, MailboxConfig, OnFull, Outcome, Overflow,
    Permit, PluginState, Received, Receiver, Refusal,
};
use crate::message::{Mail, Payload, Route};
use crate::runtime::{self, Executor, Profile, Spin, Status, Task, Thread};
use crate::sync::{InstanceId, InstanceIds, PluginId, lock};
use crate::time::Clock;

/// Explores with as many preemptions as `LOOM_MAX_PREEMPTIONS` says, or two.
pub(super) fn model(body: impl Fn() + Send + Sync + 'static) {
    explore(0, body);
}

/// A model with the scheduler in it has far more steps, so it gets one preemption fewer.
pub(super) fn large_model(body: impl Fn() + Send + Sync + 'static) {
    explore(1, body);
}

fn explore(fewer_preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    let bound = builder.preemption_bound.unwrap_or(2);
    builder.preemption_bound = Some(bound.saturating_sub(fewer_preemptions));
    builder.check(body);
}

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    runtime::block_on(Spin::Never, future)
}

/// Runs `body` on another thread, with the mailbox.
pub(super) fn spawn<T: 'static>(
    mailbox: &Arc<Mailbox>,
    body: impl FnOnce(&Arc<Mailbox>) -> T + 'static,
) -> thread::JoinHandle<T> {
    let mailbox = mailbox.clone();
    thread::spawn(move || body(&mailbox))
}

/// A pool without its monitor, or with `None` a pinned executor.
pub(super) fn executor(parallelism: Option<usize>) -> Arc<Executor> {
    let start_thread = Arc::new(|body: Box<dyn FnOnce() + Send>| {
        thread::spawn(body);
        Ok(Thread::modelled())
    });
    runtime::start_executor(parallelism, Spin::Never, start_thread).unwrap()
}

/// A mailbox that has started, and has no actor yet.
pub(super) fn mailbox(capacity: u64) -> Arc<Mailbox> {
    let limits = Limits { spin: Spin::Never, ..Limits::default() };
    let id = InstanceId::new();
    let config = MailboxConfig {
        last_failure: Default::default(),
        plugin: PluginId::new(),
        name: "model".into(),
        instances: InstanceIds::only(id),
        capacity: capacity.into(),
        tasks: Some(1),
        routes: ["first", "second"].map(Route::notice::<u8>).into(),
        overflow: Overflow::Wait,
        key_room: None,
        vacancies: None,
        engine: EngineState::new(limits, Clock::unstarted(), None),
    };
    let mailbox = Mailbox::new(id, Arc::new(config));
    mailbox.started(false);
    mailbox
}

/// Sends as a call does. Returns whether the mail was accepted.
pub(super) fn send(mailbox: &Arc<Mailbox>, number: u8, leaves_mail: bool) -> bool {
    let mut mail = Mail::new(0, number);
    match mailbox.push(&mut mail, Admission::direct(OnFull::Fail)) {
        Err(Refusal::Full) => {}
        outcome => return outcome.is_ok(),
    }
    let mut permit = Permit::request(mailbox.clone(), leaves_mail.then(|| mail.take()));
    block_on(poll_fn(|cx| permit.poll(cx.waker(), true)));
    permit.is_accepted_or_take_back(&mut mail)
        || mailbox.push(&mut mail, Admission::direct(OnFull::Overdraw)).is_ok()
}

/// Takes one message, which must be there.
pub(super) fn take(receiver: &mut Receiver) -> u8 {
    let mut mail = Mail::default();
    assert!(receiver.recv(&mut mail) == Received::Mail);
    receiver.mailbox.count(Outcome::Handled, mail.route(), 1);
    Payload::take(&mut mail.payload).unwrap()
}

/// An actor that is running on an executor.
pub(super) struct Running {
    pub(super) mailbox: Arc<Mailbox>,
    seen: Arc<Mutex<Vec<u8>>>,
}

/// Gives the mailbox an actor that calls `handler` with each number.
pub(super) fn launch(
    executor: &Arc<Executor>,
    mailbox: Arc<Mailbox>,
    handler: impl FnMut(u8) + Send + 'static,
) -> Running {
    let seen = Arc::<Mutex<Vec<u8>>>::default();
    let actor = Numbers {
        receiver: Receiver::new(mailbox.clone()),
        mail: Mail::default(),
        profile: Profile::new(Waker::noop(), true, true),
        handler: Box::new(handler),
        seen: seen.clone(),
    };
    mailbox.launch(executor, Box::new(actor));
    Running { mailbox, seen }
}

impl Running {
    /// Waits until it has nothing to do. No state changes meanwhile, so a lost wake-up stays lost.
    pub(super) fn settle(&self) -> Vec<u8> {
        block_on(self.mailbox.until(Mailbox::at_rest));
        lock(&self.seen).clone()
    }

    /// Stops it, and returns all that it has handled.
    pub(super) fn stop(&self) -> Vec<u8> {
        self.mailbox.stop(Cause::Closing);
        block_on(self.mailbox.until(|it| (it.state() == PluginState::Exited).then_some(())));
        lock(&self.seen).clone()
    }
}

struct Numbers {
    receiver: Receiver,
    /// What has been handed to it.
    mail: Mail,
    profile: Profile,
    handler: Box<dyn FnMut(u8) + Send>,
    seen: Arc<Mutex<Vec<u8>>>,
}

impl Numbers {
    fn handle(&mut self, mail: &mut Mail) {
        let number = Payload::take(&mut mail.payload).unwrap();
        (self.handler)(number);
        lock(&self.seen).push(number);
        self.receiver.mailbox.count(Outcome::Handled, mail.route(), 1);
    }
}

impl Task for Numbers {
    fn profile(&mut self) -> &mut Profile {
        &mut self.profile
    }

    /// One message a run, so that a second is always preempted.
    fn run(&mut self, _: u32) -> Status {
        let mut mail = self.mail.take();
        match self.receiver.recv(&mut mail) {
            Received::Mail => self.handle(&mut mail),
            Received::Nothing | Received::Shrink | Received::Held => return Status::Idle,
            Received::Paused => unreachable!("no model pauses"),
            Received::Closed => {
                for mail in self.receiver.give_up_batch() {
                    self.receiver.mailbox.count_dead(&mail);
                }
                self.receiver.mailbox.exit(None);
                return Status::Finished;
            }
        }
        if self.receiver.has_batch() { Status::Preempted } else { Status::Idle }
    }

    fn is_ready(&self) -> bool {
        self.receiver.mailbox.is_ready(Status::Idle)
    }

    fn backlog(&self) -> u64 {
        unreachable!("a model never spins")
    }

    fn has_just_answered(&self) -> bool {
        false
    }

    fn park(self: Box<Self>) -> Option<Box<dyn Task>> {
        self.receiver.mailbox.clone().park(self, Status::Idle).map(|actor| actor as Box<dyn Task>)
    }
}

impl Actor for Numbers {
    fn run_in_place(&mut self, request: &mut Mail, _: &mut Option<Payload>) {
        self.handle(request);
    }

    fn hand(&mut self, mail: &mut Mail) {
        self.receiver.hand(mail, &mut self.mail);
    }
}
