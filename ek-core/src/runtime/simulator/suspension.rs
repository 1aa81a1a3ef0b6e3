//! What a blocking call inside a simulator sleeps on.

use std::sync::{Arc, Mutex};
use std::task::Wake;

use super::coroutine;
use super::queue::{Blocked, Queue};
use crate::runtime::current::Current;
use crate::sync::{PluginId, lock};

/// It is the call's waker. A wake-up that comes first is not lost.
pub(crate) struct Suspension {
    queue: Arc<Queue>,
    plugin: Option<PluginId>,
    state: Mutex<State>,
}

enum State {
    Awake,
    Woken,
    Blocked(Blocked),
}

impl Suspension {
    pub(super) fn new(queue: &Arc<Queue>) -> Arc<Self> {
        let state = Mutex::new(State::Awake);
        Arc::new(Self { queue: queue.clone(), plugin: Current::get().plugin, state })
    }

    /// For the driver. Returns whether there has been a wake-up since the last call.
    pub(crate) fn take_woken(&self) -> bool {
        matches!(std::mem::replace(&mut *lock(&self.state), State::Awake), State::Woken)
    }

    /// For a task. Ends its step, and returns in a later one, once it has been woken.
    pub(crate) fn block(self: &Arc<Self>) {
        self.queue.note_waiting();
        let waiter = self.clone();
        end_step(&self.queue, move |blocked| waiter.keep(blocked));
    }

    fn keep(&self, blocked: Blocked) {
        let mut state = lock(&self.state);
        if let State::Woken = *state {
            *state = State::Awake;
            drop(state);
            self.queue.push_blocked(blocked);
        } else {
            *state = State::Blocked(blocked);
        }
    }
}

impl Wake for Suspension {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.queue.check_waker(|| self.plugin);
        let mut state = lock(&self.state);
        if let State::Blocked(blocked) = std::mem::replace(&mut *state, State::Woken) {
            *state = State::Awake;
            drop(state);
            self.queue.push_blocked(blocked);
        }
    }
}

/// Blocks the task on this thread, until what `keep` is given has come through the queue again.
pub(super) fn end_step(queue: &Queue, keep: impl FnOnce(Blocked) + 'static) {
    let step = queue.boundary.step().expect("only a task blocks");
    let Some(turn) = step.turn else {
        let block = || coroutine::block(Box::new(|key| keep(Blocked::Coroutine(key))));
        return Current::OUTSIDE.during(|| outside_spans(block));
    };
    let (resume, next_turn) = crossbeam_channel::bounded(1);
    keep(Blocked::Thread(resume));
    queue.change(|state| state.end_turn(turn));
    queue.boundary.go_on_in(next_turn.recv().expect("a blocked task is never dropped"));
}

/// Leaves this thread's spans meanwhile, since other plugins will run on it.
#[cfg(feature = "tracing")]
pub(super) fn outside_spans<T>(work: impl FnOnce() -> T) -> T {
    const DEEPEST: usize = 64;
    let spans = std::iter::repeat_with(tracing::Span::current).take(DEEPEST);
    let exit =
        |span: &tracing::Span| _ = span.with_subscriber(|(id, subscriber)| subscriber.exit(id));
    let left: Vec<_> = spans.take_while(|span| !span.is_none()).inspect(exit).collect();
    let result = work();
    for span in left.iter().rev() {
        span.with_subscriber(|(id, subscriber)| subscriber.enter(id));
    }
    result
}

#[cfg(not(feature = "tracing"))]
pub(super) fn outside_spans<T>(work: impl FnOnce() -> T) -> T {
    work()
}
