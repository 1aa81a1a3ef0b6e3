//! Keeps two threads from changing one plugin at once, and lets a close wait for changes.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::error::PluginError;
use crate::sync::lock;
use crate::time::Deadline;

#[derive(Default)]
pub(super) struct Claims(Mutex<State>);

#[derive(Default)]
struct State {
    /// By name. A replacement or a reload has a deadline that a close can bring forward. A removal has
    /// none, and goes on beside a close.
    claimed: HashMap<Arc<str>, Option<Arc<Deadline>>>,
    waiting: Vec<Waker>,
}

/// The names are free again when this is dropped.
pub(super) struct Claim<'a>(&'a Claims, Vec<Arc<str>>);

impl Claims {
    /// Waits until all these names are free, and takes them.
    pub(super) fn claim(
        &self,
        names: impl IntoIterator<Item = Arc<str>>,
        deadline: Option<&Arc<Deadline>>,
        until: &Deadline,
    ) -> Result<Claim<'_>, PluginError> {
        let names: Vec<_> = names.into_iter().collect();
        let take = |state: &mut State| {
            let are_free = names.iter().all(|name| !state.claimed.contains_key(name));
            if are_free {
                state.claimed.extend(names.iter().map(|name| (name.clone(), deadline.cloned())));
            }
            are_free
        };
        match until.wait(self.until(take)) {
            Some(()) => Ok(Claim(self, names)),
            None => Err(PluginError::Busy(vec!["another change is under way".into()])),
        }
    }

    /// Gives the replacements and reloads that are under way only this long, before they give up.
    pub(super) fn hurry(&self, time: Duration) {
        let deadlines: Vec<_> = lock(&self.0).claimed.values().flatten().cloned().collect();
        deadlines.iter().for_each(|deadline| deadline.bring_within(time));
    }

    /// Waits until no replacement or reload is under way.
    pub(super) fn changes_ended(&self) -> impl Future<Output = ()> {
        self.until(|state| !state.has_changes())
    }

    /// Whether none is under way. If one is, this returns once that has ended.
    pub(super) fn are_no_changes(&self, until: &Deadline) -> bool {
        let has_changes = lock(&self.0).has_changes();
        if has_changes {
            until.wait(self.changes_ended());
        }
        !has_changes
    }

    fn until(&self, look: impl Fn(&mut State) -> bool) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            let mut state = lock(&self.0);
            if look(&mut state) {
                return Poll::Ready(());
            }
            state.waiting.push(cx.waker().clone());
            Poll::Pending
        })
    }
}

impl State {
    fn has_changes(&self) -> bool {
        self.claimed.values().any(Option::is_some)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.0);
        for name in &self.1 {
            state.claimed.remove(name);
        }
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.into_iter().for_each(Waker::wake);
    }
}
