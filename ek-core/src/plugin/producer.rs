//! The threads that a plugin starts with `ctx.spawn`.

use std::fmt;
use std::ops::Deref;
use std::sync::Mutex;
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Ctx, PluginContext};
use crate::address::Level;
use crate::base::caller::Caller;
use crate::base::guard::{discard, guarded};
use crate::base::stop::StopToken;
use crate::base::sync::locked;
use crate::base::threads::Errand;
use crate::error::{BoxError, describe};

/// What a producer thread is given: its plugin's [`Ctx`], and a way to learn that it should stop.
pub struct Producer<P> {
    ctx: Ctx<P>,
    stop: StopToken,
}

impl<P> Producer<P> {
    pub(super) fn new(ctx: Ctx<P>, stop: StopToken) -> Self {
        Self { ctx, stop }
    }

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

type Work = Box<dyn FnOnce(StopToken) -> Result<(), BoxError> + Send>;

/// One instance's producers. They run while the engine has released them and the instance is up.
#[derive(Default)]
pub(crate) struct Producers(Mutex<State>);

#[derive(Default)]
struct State {
    released: bool,
    up: bool,
    closed: bool,
    /// Made for the first producer, since most plugins have none.
    threads: Option<Box<Threads>>,
}

#[derive(Default)]
struct Threads {
    held: Vec<(PluginContext, Work)>,
    running: Vec<(StopToken, JoinHandle<()>)>,
}

impl Producers {
    pub(super) fn add(&self, context: &PluginContext, work: Work) {
        self.update(|state| {
            state.threads.get_or_insert_default().held.push((context.clone(), work))
        });
    }

    /// The whole engine has started.
    pub(crate) fn release(&self) {
        self.update(|state| state.released = true);
    }

    /// The instance has started, or started again.
    pub(crate) fn resume(&self) {
        self.update(|state| state.up = true);
    }

    /// Tells those running to stop, and forgets those that have yet to run.
    pub(crate) fn interrupt(&self) {
        let mut state = locked(&self.0);
        state.up = false;
        let Some(threads) = &mut state.threads else { return };
        let held = std::mem::take(&mut threads.held);
        let tokens: Vec<_> = threads.running.iter().map(|(stop, _)| stop.clone()).collect();
        drop(state);
        held.into_iter().for_each(discard);
        tokens.iter().for_each(StopToken::stop);
    }

    /// [`interrupt`](Self::interrupt), for good.
    pub(crate) fn close(&self) {
        locked(&self.0).closed = true;
        self.interrupt();
    }

    /// Joins those that have ended. Returns whether that was all.
    pub(crate) fn reap(&self) -> bool {
        let mut state = locked(&self.0);
        let Some(threads) = &mut state.threads else { return true };
        let ended: Vec<_> =
            threads.running.extract_if(.., |(_, thread)| thread.is_finished()).collect();
        let all = threads.running.is_empty();
        drop(state);
        ended.into_iter().for_each(|(_, thread)| drop(thread.join()));
        all
    }

    /// Refuses the sends of those that were told to stop and have not.
    pub(crate) fn cut_off(&self) {
        locked(&self.0)
            .threads
            .iter()
            .flat_map(|it| &it.running)
            .for_each(|(stop, _)| stop.cut_off());
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        self.reap();
        let mut state = locked(&self.0);
        change(&mut state);
        let State { released, up, closed, ref mut threads } = *state;
        let Some(threads) = threads.as_mut().filter(|_| closed || (released && up)) else { return };
        let mut unstarted = Vec::new();
        for (context, work) in std::mem::take(&mut threads.held) {
            // Shared, so that a failed spawn drops no user's value here.
            let [handed, kept] = Errand::share(work);
            let stop = StopToken::new();
            let body = {
                let (context, stop) = (context.clone(), stop.clone());
                move || _ = handed.take().map(|work| produce(&context, work, stop))
            };
            let name = format!("{}-producer", context.name());
            match (!closed).then(|| context.wiring.threads.spawn(name, body)) {
                Some(Ok(thread)) => threads.running.push((stop, thread)),
                refused => unstarted.push((context, kept.take(), refused.and_then(Result::err))),
            }
        }
        drop(state);
        for (context, work, error) in unstarted {
            discard(work);
            match error {
                Some(error) => context.hook_failed(&format!("a producer could not start: {error}")),
                None => context.log(Level::Warn, "is stopping, so a new producer was not started"),
            }
        }
    }
}

fn produce(context: &PluginContext, work: Work, stop: StopToken) {
    let owner = &context.wiring.address.owner;
    Caller::enter_producer(owner.plugin, owner.site.id, stop.clone());
    match guarded(|| work(stop).map_err(|error| describe(&*error))) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => context.hook_failed(&format!("a producer failed: {error}")),
        Err(panic) => context.hook_failed(&format!("a producer panicked: {panic}")),
    }
}
