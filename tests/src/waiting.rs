//! Waiting without sleeping and hoping. Every wait fails the test after [`PATIENCE`].

use std::sync::{Arc, Condvar, Mutex};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

/// Longer than anything in a passing test takes.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// A timeout that is meant to pass.
pub const BRIEFLY: Duration = Duration::from_millis(30);

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let until = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < until, "the condition never held");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Polls a call once, so that it has been sent or has joined the line, and returns it unfinished.
#[track_caller]
pub fn begun<F: Future + Unpin>(mut call: F) -> F {
    let poll = std::pin::Pin::new(&mut call).poll(&mut Context::from_waker(Waker::noop()));
    assert!(poll.is_pending(), "the call did not have to wait");
    call
}

/// Holds threads until the test lets them through.
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<GateState>, Condvar)>);

#[derive(Default)]
struct GateState {
    arrived: usize,
    open: bool,
}

impl Gate {
    /// Blocks until the gate is open.
    pub fn pass(&self) {
        self.0.0.lock().unwrap().arrived += 1;
        self.0.1.notify_all();
        self.wait_for(|state| state.open);
    }

    /// Blocks until `count` threads have come to the gate.
    pub fn await_arrivals(&self, count: usize) {
        self.wait_for(|state| state.arrived >= count);
    }

    /// Lets everyone through, now and later.
    pub fn open(&self) {
        self.0.0.lock().unwrap().open = true;
        self.0.1.notify_all();
    }

    fn wait_for(&self, done: impl Fn(&GateState) -> bool) {
        let waited =
            self.0.1.wait_timeout_while(self.0.0.lock().unwrap(), PATIENCE, |it| !done(it));
        let timed_out = waited.unwrap().1.timed_out();
        assert!(!timed_out, "waited at a gate in vain");
    }
}

/// A list that any thread can add to.
pub struct Trace<T = String>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Trace<T> {
    /// Adds an item.
    pub fn push(&self, item: impl Into<T>) {
        self.0.lock().unwrap().push(item.into());
    }

    /// The items so far.
    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl Trace {
    /// Whether any line holds every one of `words`.
    pub fn mentions(&self, words: &[&str]) -> bool {
        self.all().iter().any(|line| words.iter().all(|word| line.contains(word)))
    }
}

impl<T> Clone for Trace<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Default for Trace<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}
