//! One instance's producer threads. They run while the engine has started and the instance is up.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use super::wiring::Wiring;
use crate::error::{BoxError, describe};
use crate::mailbox::Mailbox;
use crate::routing::Level;
use crate::runtime::{Current, StopToken, Thread, try_spawn};
use crate::sync::{catch_panic, drop_safely, lock};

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
    closed: bool,
    held: Vec<Job>,
    running: Vec<Running>,
}

struct Running {
    stop: StopToken,
    /// It fires as the thread ends.
    ended: StopToken,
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

    /// Tells those running to stop, and forgets those that have yet to run.
    pub(crate) fn interrupt(&self) {
        let mut state = lock(&self.0);
        state.instance_up = false;
        let held = std::mem::take(&mut state.held);
        let tokens: Vec<_> = state.running.iter().map(|it| it.stop.clone()).collect();
        drop(state);
        held.into_iter().for_each(drop_safely);
        tokens.iter().for_each(StopToken::stop);
    }

    /// [`interrupt`](Self::interrupt), for good.
    pub(crate) fn close(&self) {
        lock(&self.0).closed = true;
        self.interrupt();
    }

    /// Waits until all have ended, and joins them.
    pub(crate) fn ended(&self) -> impl Future<Output = ()> {
        poll_fn(|cx| {
            self.join_ended();
            let first = lock(&self.0).running.first().map(|it| it.ended.clone());
            let Some(ended) = first else { return Poll::Ready(()) };
            let waker = cx.waker().clone();
            ended.on_stop(move || waker.wake());
            Poll::Pending
        })
    }

    /// Refuses the sends of those that were told to stop and have not.
    pub(crate) fn cut_off(&self) {
        for running in &lock(&self.0).running {
            running.stop.cut_off();
        }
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
        if !(state.closed || state.engine_started && state.instance_up) {
            return;
        }
        let mut unstarted = Vec::new();
        for job in std::mem::take(&mut state.held) {
            let started = if state.closed { Err((None, job)) } else { job.start() };
            match started {
                Ok(running) => state.running.push(running),
                Err(refused) => unstarted.push(refused),
            }
        }
        drop(state);
        for (error, Job { wiring, mailbox, work }) in unstarted {
            drop_safely(work);
            if let Some(error) = error {
                wiring.hook_failed(&mailbox, format!("a producer could not start: {error}"));
            } else {
                let text = "is stopping, so a new producer was not started".to_owned();
                wiring.router.log(Level::Warn, mailbox.name(), text);
            }
        }
    }
}

impl Job {
    fn start(self) -> Result<Running, (Option<std::io::Error>, Self)> {
        let (stop, ended) = (StopToken::new(), StopToken::new());
        let name = format!("{}-producer", self.mailbox.name());
        let spawner = self.wiring.spawner.clone();
        let run = {
            let (stop, ended) = (stop.clone(), ended.clone());
            move |job: Self| {
                job.run(stop);
                ended.stop();
            }
        };
        match try_spawn(|body| spawner.spawn(&name, body), self, run) {
            Ok(thread) => Ok(Running { stop, ended, thread }),
            Err((error, job)) => Err((Some(error), job)),
        }
    }

    fn run(self, stop: StopToken) {
        let Self { wiring, mailbox, work } = self;
        Current::become_producer(mailbox.config.plugin, mailbox.config.engine.id, stop.clone());
        match catch_panic(|| work(stop).map_err(|error| describe(&*error))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => wiring.hook_failed(&mailbox, format!("a producer failed: {error}")),
            Err(panic) => wiring.hook_failed(&mailbox, format!("a producer panicked: {panic}")),
        }
    }
}
