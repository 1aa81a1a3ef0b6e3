//! Wakes futures at their deadlines, so that a call times out on an executor with no timer.
//!
//! The clock's thread starts with the first alarm. Once the clock is retired the thread ends with
//! the last alarm, and a later alarm starts it again.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Waker;
use std::time::Instant;

use super::guard::guarded;
use super::sync::locked;
use super::threads::spawn;

type Key = (Instant, u64);

#[derive(Default)]
pub(crate) struct Clock {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    alarms: BTreeMap<Key, Waker>,
    serial: u64,
    running: bool,
    retired: bool,
    /// When the thread next looks at `alarms` unprompted. Later alarms need not wake it.
    next_look: Option<Instant>,
}

/// A wake-up that is cancelled when this is dropped.
pub(crate) struct Alarm {
    clock: Arc<Clock>,
    key: Key,
}

impl Clock {
    pub(crate) fn alarm(self: &Arc<Self>, at: Instant, waker: &Waker) -> Alarm {
        let waker = waker.clone();
        let mut state = locked(&self.state);
        state.serial += 1;
        let key = (at, state.serial);
        state.alarms.insert(key, waker);
        if !state.running {
            let clock = self.clone();

            // Should the system refuse a thread, the next alarm tries again.
            state.running = spawn("ek-clock", move || clock.run()).is_ok();
        } else if state.next_look.is_none_or(|next| at < next) {
            state.next_look = Some(at);
            self.changed.notify_one();
        }
        Alarm { clock: self.clone(), key }
    }

    pub(crate) fn retire(&self) {
        locked(&self.state).retired = true;
        self.changed.notify_one();
    }

    fn run(&self) {
        let mut state = locked(&self.state);
        loop {
            let now = Instant::now();
            if let Some(due) = state.alarms.first_entry().filter(|first| first.key().0 <= now) {
                let waker = due.remove();
                drop(state);
                let _ = guarded(|| waker.wake());
                state = locked(&self.state);
                continue;
            }
            let first = state.alarms.keys().next().map(|&(at, _)| at);
            if first.is_none() && state.retired {
                state.running = false;
                return;
            }
            // Keeping the time of an alarm since cancelled spares a wake-up for each of a stream
            // of calls that are answered long before their deadlines.
            let promised = state.next_look.filter(|&next| next > now);
            state.next_look = first.into_iter().chain(promised).min();
            state = match state.next_look {
                Some(at) => {
                    let woken = self.changed.wait_timeout(state, at - now);
                    woken.unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let mut state = locked(&self.clock.state);
        let waker = state.alarms.remove(&self.key);
        if state.retired {
            self.clock.changed.notify_one();
        }
        drop(state);
        drop(waker);
    }
}

impl Clock {
    pub(crate) async fn sleep(self: &Arc<Self>, duration: std::time::Duration) {
        let until = super::deadline(duration);
        let mut alarm = None;
        std::future::poll_fn(|cx| {
            if Instant::now() >= until {
                return std::task::Poll::Ready(());
            }
            alarm.get_or_insert_with(|| self.alarm(until, cx.waker()));
            std::task::Poll::Pending
        })
        .await;
    }
}
