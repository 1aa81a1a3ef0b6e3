//! One instance's producer threads. They run while the engine has started and the instance is up.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use super::wiring::Wiring;
use crate::error::{BoxError, describe};
use crate::mailbox::{Loss, Mailbox, Phase};
use crate::routing::{FEW_TARGETS, Level, cache_handles};
use crate::runtime::{Current, StopToken, Thread, try_spawn};
use crate::sync::{Part, catch_panic, drop_safely, lock};

/// A producer that has yet to run.
pub(super) struct Job {
    pub(super) wiring: Arc<Wiring>,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) work: Box<dyn FnOnce(StopToken) -> Result<(), BoxError> + Send>,
}

#[derive(Default)]
pub(crate) struct Producers(Mutex<State>);

#[derive(Default)]
struct State {
    engine_started: bool,
    instance_up: bool,
    stage: Stage,
    held: Vec<Job>,
    running: Vec<Running>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Open,
    /// The instance is draining. A new producer is *late*: it starts at once, and is told to stop.
    Draining,
    Closed,
}

struct Running {
    stop: StopToken,
    /// It fires as the thread ends.
    ended: StopToken,
    is_late: bool,
    thread: Thread,
}

impl Producers {
    pub(super) fn add(&self, job: Job) {
        self.update(|state| state.held.push(job));
    }

    /// The whole engine has started.
    pub(crate) fn release(&self) {
        self.update(|state| state.engine_started = true);
    }

    /// The instance has started, or started again.
    pub(crate) fn resume(&self) {
        self.update(|state| state.instance_up = true);
    }

    /// Tells those running to stop, and gives up on those that have yet to run.
    pub(crate) fn interrupt(&self) {
        let mut state = lock(&self.0);
        state.instance_up = false;
        let held = std::mem::take(&mut state.held);
        // After a failed start no producer was ever to run, so none is a loss.
        let end = if state.engine_started { Job::give_up } else { drop_safely };
        drop(state);
        held.into_iter().for_each(end);
        self.tokens().iter().for_each(StopToken::stop);
    }

    /// Tells those running to stop, as will be any that come later.
    pub(crate) fn drain(&self) {
        self.update(|state| {
            if state.stage == Stage::Open {
                state.stage = Stage::Draining;
            }
        });
        self.tokens().iter().for_each(StopToken::stop);
    }

    /// Undoes [`drain`](Self::drain), for an instance that is to start again.
    pub(crate) fn reopen(&self) {
        self.update(|state| {
            if state.stage == Stage::Draining {
                state.stage = Stage::Open;
            }
        });
    }

    /// [`interrupt`](Self::interrupt), for good.
    pub(crate) fn close(&self) {
        lock(&self.0).stage = Stage::Closed;
        self.interrupt();
    }

    /// The stop signals of those that are running.
    pub(crate) fn tokens(&self) -> Vec<StopToken> {
        self.join_ended();
        lock(&self.0).running.iter().map(|it| it.stop.clone()).collect()
    }

    /// Waits until all but the late ones have ended, and joins them. The mailbox keeps account of those.
    pub(crate) fn ended(&self) -> impl Future<Output = ()> {
        self.ended_where(|it| !it.is_late)
    }

    /// Waits until all have ended, and joins them.
    pub(crate) fn all_ended(&self) -> impl Future<Output = ()> {
        self.ended_where(|_| true)
    }

    fn ended_where(&self, counts: fn(&Running) -> bool) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            self.join_ended();
            let first =
                lock(&self.0).running.iter().find(|it| counts(it)).map(|it| it.ended.clone());
            let Some(ended) = first else { return Poll::Ready(()) };
            let waker = cx.waker().clone();
            ended.on_stop(move || waker.wake());
            Poll::Pending
        })
    }

    /// Refuses the sends of those that were told to stop and have not.
    pub(crate) fn cut_off(&self) {
        self.tokens().iter().for_each(StopToken::cut_off);
    }

    fn join_ended(&self) {
        let ended: Vec<_> =
            lock(&self.0).running.extract_if(.., |it| it.ended.is_stopped()).collect();
        for running in ended {
            running.thread.join();
        }
    }

    /// Makes a change, and starts those that may then run.
    fn update(&self, change: impl FnOnce(&mut State)) {
        self.join_ended();
        let mut state = lock(&self.0);
        change(&mut state);
        let may_start = match state.stage {
            Stage::Open => state.engine_started && state.instance_up,
            Stage::Draining => state.engine_started,
            Stage::Closed => false,
        };
        if !may_start && state.stage != Stage::Closed {
            return;
        }
        let mut unstarted = Vec::new();
        for job in std::mem::take(&mut state.held) {
            let is_late = state.stage == Stage::Draining;
            match if may_start { job.start(is_late) } else { Err((None, job)) } {
                Ok(running) => state.running.push(running),
                Err(refused) => unstarted.push(refused),
            }
        }
        drop(state);
        for (error, job) in unstarted {
            match error {
                Some(error) => job.fail(&error),
                None => job.give_up(),
            }
        }
    }
}

impl Job {
    fn start(self, is_late: bool) -> Result<Running, (Option<io::Error>, Self)> {
        let (stop, ended) = (StopToken::new(), StopToken::new());
        let name = format!("{}-producer", self.mailbox.name());
        let spawner = self.wiring.spawner.clone();
        // What a timer sets off in the drain must not keep that timer going.
        let is_background = is_late && Current::in_background();
        if is_late {
            stop.stop();
            let mailbox = self.mailbox.clone();
            mailbox.begin_late_producer(is_background);
            ended.on_stop(move || mailbox.end_late_producer(is_background));
        }
        let run = {
            let (stop, ended) = (stop.clone(), ended.clone());
            move |job: Self| {
                job.run(stop, is_background);
                ended.stop();
            }
        };
        match try_spawn(|body| spawner.spawn(&name, body), self, run) {
            Ok(thread) => Ok(Running { stop, ended, is_late, thread }),
            Err((error, job)) => {
                ended.stop();
                Err((Some(error), job))
            }
        }
    }

    fn run(self, stop: StopToken, is_background: bool) {
        let Self { wiring, mailbox, work } = self;
        let producer = Current {
            instance: Some(mailbox.id.part(Part::Producers)),
            plugin: Some(mailbox.config.plugin),
            engine: Some(mailbox.config.engine.id),
            is_background,
            ..Current::OUTSIDE
        };
        producer.become_producer(stop.clone());
        cache_handles(FEW_TARGETS);
        match catch_panic(|| work(stop).map_err(|error| describe(&*error))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => wiring.hook_failed(&mailbox, format!("a producer failed: {error}")),
            Err(panic) => wiring.hook_failed(&mailbox, format!("a producer panicked: {panic}")),
        }
    }

    fn fail(self, error: &io::Error) {
        self.wiring.hook_failed(&self.mailbox, format!("a producer could not start: {error}"));
        self.discard();
    }

    fn give_up(self) {
        let text = "has stopped, so a producer was not started".to_owned();
        self.wiring.router.log(Level::Warn, self.mailbox.name(), text);
        self.discard();
    }

    fn discard(self) {
        let engine = &self.mailbox.config.engine;
        if engine.has_reached(Phase::Closing) && self.mailbox.has_started() {
            engine.count_loss(self.mailbox.name(), Loss::Refused);
        }
        drop_safely(self.work);
    }
}
