//! One iteration of the loop: wait, gather what is ready, and dispatch it by priority.
//!
//! What is gathered is held by id, and looked up again just before it is dispatched. So a source
//! that a callback removes or switches off is passed over, and one that takes its place or its
//! descriptor gets nothing that was meant for it.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::descriptor::Access;
use crate::event_loop::{Action, Payload, Pending};
use crate::panic::catch_panic;
use crate::signals::SIGNAL_TOKEN;
use crate::table::{Table, Trigger};
use crate::timers::WAKE_TOKEN;
use crate::{Clock, EventLoop, Mode, Ready, SourceId};

impl EventLoop {
    /// Runs iterations until [`exit`](Self::exit).
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn rloop(&mut self) -> io::Result<()> {
        while !self.exited {
            self.run(None)?;
        }
        Ok(())
    }

    /// Runs one iteration, and returns how many sources it dispatched. It waits until one is ready,
    /// the timeout passes, or the loop is woken.
    ///
    /// # Errors
    /// Inside a callback, once the loop has exited, or if the system cannot wait.
    pub fn run(&mut self, timeout: Option<Duration>) -> io::Result<usize> {
        if self.exited {
            return Err(io::Error::other("the loop has exited"));
        }
        if self.current.is_some() {
            return Err(io::Error::other("the loop is already running"));
        }
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut left = deadline.and(timeout);
        loop {
            self.gather(left)?;
            left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let woken = self.shared.woken.load(SeqCst) && self.shared.woken.swap(false, SeqCst);
            if woken
                || self.is_exiting()
                || !self.pending.is_empty()
                || left == Some(Duration::ZERO)
            {
                break;
            }
        }
        let mut count = self.dispatch_pending(false);
        if count > 0 && !self.lists.post.is_empty() {
            gather_list(&self.lists.post, &self.table, &mut self.pending);
            count += self.dispatch_pending(false);
        }
        if self.is_exiting() {
            gather_list(&self.lists.exit, &self.table, &mut self.pending);
            count += self.dispatch_pending(true);
            self.exited = true;
        }
        Ok(count)
    }

    #[inline]
    fn is_exiting(&self) -> bool {
        self.shared.exiting.load(SeqCst)
    }

    fn gather(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let must_not_wait =
            !self.lists.defer.is_empty() || self.is_exiting() || self.shared.woken.load(SeqCst);
        let limits = [timeout, self.timers.prepare()?, must_not_wait.then_some(Duration::ZERO)];
        // Room for every descriptor, or which come first would not be a matter of priority.
        self.poll.reserve(self.table.len() + 4);
        let mut paths_changed = false;
        let mut signalled = false;
        for (token, ready) in self.poll.wait(limits.into_iter().flatten().min())? {
            match self.table.by_key(token) {
                Some((id, entry)) => {
                    self.pending.push(Pending { priority: entry.priority, id, ready })
                }
                None if token == WAKE_TOKEN => self.timers.fired(),
                None if token == SIGNAL_TOKEN => signalled = true,
                None => paths_changed = true,
            }
        }
        if signalled {
            self.read_signals();
        }
        if paths_changed {
            self.read_path_changes()?;
        }
        let mut unthrottled = Vec::new();
        self.timers.due(|id| match self.table.get(id) {
            Some(entry) if entry.throttled => unthrottled.push(id),
            Some(entry) => {
                self.pending.push(Pending { priority: entry.priority, id, ready: Ready::default() })
            }
            None => {}
        });
        for id in unthrottled {
            self.end_throttle(id);
            self.update_or_fail(id);
        }
        gather_list(&self.lists.defer, &self.table, &mut self.pending);
        Ok(())
    }

    fn dispatch_pending(&mut self, exiting: bool) -> usize {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_by_key(|it| it.priority);
        let mut count = 0;
        for Pending { id, ready, .. } in pending.drain(..) {
            let may_run = exiting || !self.is_exiting();
            if may_run && self.dispatch(id, ready) {
                count += 1;
            }
        }
        self.pending = pending;
        count
    }

    #[inline]
    fn dispatch(&mut self, id: SourceId, ready: Ready) -> bool {
        let Some(entry) = self.table.get_mut(id).filter(|entry| entry.armed) else { return false };
        let Some(mut action) = entry.action.take() else { return false };
        let simple = entry.mode == Mode::On && entry.limit.is_none();
        let payload = match &entry.trigger {
            Trigger::Descriptor(it) if simple && it.access == Access::Shared => Payload::None,
            _ => self.take_payload(id),
        };
        self.current = Some(id);
        let outcome = catch_panic(|| match (&mut action, payload) {
            (Action::Source(source), _) => source.dispatch(self, ready),
            (Action::Callback(callback), payload) => callback(self, payload),
        });
        self.current = None;
        // The action goes back first, because arming asks it for its descriptor.
        let mut armed = false;
        let finished = match self.table.get_mut(id) {
            Some(entry) if !(entry.transient && entry.mode == Mode::Off) => {
                entry.action = Some(action);
                armed = entry.armed;
                None
            }
            _ => Some(action),
        };
        match outcome {
            Ok(Ok(())) if armed => {}
            Ok(Ok(())) => self.update_or_fail(id),
            Ok(Err(error)) => self.fail(id, error.to_string()),
            Err(message) => self.fail(id, format!("it panicked: {message}")),
        }
        if let Some(action) = finished {
            self.remove(id);
            // The panic hook has already reported a panic in its `Drop`.
            let _ = catch_panic(|| drop(action));
        }
        true
    }

    fn update_or_fail(&mut self, id: SourceId) {
        if let Err(error) = self.update(id) {
            self.fail(id, error.to_string());
        }
    }

    /// Takes what a source has to tell, and arms it for the next time, or not. That comes before
    /// the callback, so that the callback has the last word. A descriptor that the callback could
    /// close leaves the poll here.
    #[inline(never)]
    fn take_payload(&mut self, id: SourceId) -> Payload {
        let Some(entry) = self.table.get_mut(id) else { return Payload::None };
        let mut outcome = Ok(());
        let payload = match &mut entry.trigger {
            Trigger::Descriptor(descriptor) if descriptor.access == Access::Exclusive => {
                outcome = descriptor.withdraw(&self.poll);
                entry.armed = false;
                Payload::None
            }
            Trigger::Timer(schedule) => {
                self.timers.remove(schedule.clock, schedule.due, id);
                entry.armed = false;
                if schedule.period.is_none() {
                    entry.mode = Mode::Off;
                }
                Payload::Missed(schedule.advance())
            }
            Trigger::Signal(cursor) => {
                cursor.taken += 1;
                self.lists.defer.remove(&id);
                entry.armed = false;
                Payload::None
            }
            Trigger::Path(changes) => {
                self.lists.defer.remove(&id);
                Payload::Paths(changes.take())
            }
            _ => Payload::None,
        };
        if entry.mode == Mode::OneShot {
            entry.mode = Mode::Off;
        }
        if let Some(limit) = &mut entry.limit {
            let now = crate::sys::now(Clock::Monotonic);
            if now >= limit.window_ends {
                limit.window_ends = now.saturating_add(limit.interval);
                limit.used = 0;
            }
            limit.used += 1;
            entry.throttled = limit.used >= limit.burst;
            if entry.throttled {
                outcome = outcome.and(self.timers.insert(
                    &self.poll,
                    Clock::Monotonic,
                    limit.window_ends,
                    id,
                ));
            }
        }
        if let Err(error) = outcome.and(self.update(id)) {
            self.fail(id, error.to_string());
        }
        payload
    }
}

#[inline]
fn gather_list(list: &BTreeSet<SourceId>, table: &Table<Action>, pending: &mut Vec<Pending>) {
    for &id in list {
        if let Some(entry) = table.get(id) {
            pending.push(Pending { priority: entry.priority, id, ready: Ready::default() });
        }
    }
}
