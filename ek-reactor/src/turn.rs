//! One turn of the loop: wait, gather what is ready, and dispatch it by priority.
//!
//! What is gathered is held by id, and looked up again just before it is dispatched. So a source
//! that a callback removes or switches off is passed over, and one that takes its place or its
//! descriptor gets nothing that was meant for it.

use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::table::{Action, News, Trigger};
use super::timers::WAKE_TOKEN;
use super::{Clock, EventLoop, Failure, Mode, Ready, SourceId};

#[derive(Clone, Copy)]
pub(super) struct Pending {
    priority: i32,
    id: SourceId,
    ready: Ready,
}

impl EventLoop {
    /// Runs turns until [`exit`](Self::exit).
    pub fn rloop(&mut self) -> io::Result<()> {
        while !self.exited {
            self.run(None)?;
        }
        Ok(())
    }

    /// Runs one turn, and returns how many sources it dispatched. It waits until one is ready, the
    /// timeout passes, or the loop is woken. It fails inside a callback, and once the loop has exited.
    pub fn run(&mut self, timeout: Option<Duration>) -> io::Result<usize> {
        if self.exited || self.current.is_some() {
            return Err(io::Error::other(if self.exited {
                "the loop has exited"
            } else {
                "the loop is already running"
            }));
        }
        let until = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut left = until.and(timeout);
        loop {
            self.gather(left)?;
            left = until.map(|until| until.saturating_duration_since(Instant::now()));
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
        if count > 0 && !self.lists[1].is_empty() {
            self.gather_list(1);
            count += self.dispatch_pending(false);
        }
        if self.is_exiting() {
            self.gather_list(2);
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
        let hurried =
            !self.lists[0].is_empty() || self.is_exiting() || self.shared.woken.load(SeqCst);
        let limits = [timeout, self.timers.prepare()?, hurried.then_some(Duration::ZERO)];
        // Room for every descriptor, or which come first would not be a matter of priority.
        self.poll.reserve(self.table.len() + 4);
        let mut paths_changed = false;
        for (token, ready) in self.poll.wait(limits.into_iter().flatten().min())? {
            match self.table.at(token) {
                Some((id, entry)) => {
                    self.pending.push(Pending { priority: entry.priority, id, ready })
                }
                None if token == WAKE_TOKEN => self.timers.fired(),
                None => paths_changed = true,
            }
        }
        #[cfg(target_os = "linux")]
        if paths_changed {
            self.read_path_changes()?;
        }
        let mut rested = Vec::new();
        self.timers.due(|id| match self.table.get(id) {
            Some(entry) if entry.resting => rested.push(id),
            entry => self.pending.extend(entry.map(|it| Pending {
                priority: it.priority,
                id,
                ready: Ready::default(),
            })),
        });
        for id in rested {
            self.end_rest(id);
            if let Err(error) = self.update(id) {
                self.fail(id, error.to_string());
            }
        }
        self.gather_list(0);
        Ok(())
    }

    #[inline]
    fn gather_list(&mut self, list: usize) {
        let pending = |&id: &SourceId| {
            Some(Pending { priority: self.table.get(id)?.priority, id, ready: Ready::default() })
        };
        self.pending.extend(self.lists[list].iter().filter_map(pending));
    }

    fn dispatch_pending(&mut self, exiting: bool) -> usize {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_by_key(|it| it.priority);
        let mut count = 0;
        for Pending { id, ready, .. } in pending.drain(..) {
            count += usize::from((exiting || !self.is_exiting()) && self.dispatch(id, ready));
        }
        self.pending = pending;
        count
    }

    #[inline]
    fn dispatch(&mut self, id: SourceId, ready: Ready) -> bool {
        let Some(entry) = self.table.get_mut(id).filter(|entry| entry.armed) else { return false };
        let Some(mut action) = entry.action.take() else { return false };
        let simple = entry.mode == Mode::On && entry.limit.is_none();
        let news = match &entry.trigger {
            Trigger::Descriptor(..) if simple => News::None,
            _ => self.take_news(id),
        };
        self.current = Some(id);
        let outcome = catch_unwind(AssertUnwindSafe(|| match (&mut action, news) {
            (Action::Source(source), _) => source.dispatch(self, ready),
            (Action::Callback(callback), news) => callback(self, news),
        }));
        self.current = None;
        let spent =
            self.table.get(id).is_some_and(|entry| entry.transient && entry.mode == Mode::Off);
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.fail(id, error.to_string()),
            Err(panic) => self.fail(id, panic_message(&*panic)),
        }
        if spent {
            self.remove(id);
        }
        match self.table.get_mut(id) {
            Some(entry) => entry.action = Some(action),
            None => drop(catch_unwind(AssertUnwindSafe(|| drop(action)))),
        }
        true
    }

    /// Takes what a source has to tell, and arms it for the next time, or not. That comes before the
    /// callback, so that the callback has the last word.
    #[inline(never)]
    fn take_news(&mut self, id: SourceId) -> News {
        let Some(entry) = self.table.get_mut(id) else { return News::None };
        let news = match &mut entry.trigger {
            Trigger::Timer(schedule) => {
                self.timers.remove(schedule.clock, schedule.due, id);
                entry.armed = false;
                if schedule.period.is_none() {
                    entry.mode = Mode::Off;
                }
                News::Missed(schedule.advance())
            }
            #[cfg(target_os = "linux")]
            Trigger::Path(changes) => {
                self.lists[0].remove(&id);
                News::Paths(changes.take())
            }
            _ => News::None,
        };
        if entry.mode == Mode::OneShot {
            entry.mode = Mode::Off;
        }
        let mut outcome = Ok(());
        if let Some(limit) = &mut entry.limit {
            let now = Clock::Monotonic.now();
            if now >= limit.window_ends {
                (limit.window_ends, limit.used) = (now.saturating_add(limit.interval), 0);
            }
            limit.used += 1;
            entry.resting = limit.used >= limit.burst;
            if entry.resting {
                outcome = self.timers.insert(&self.poll, Clock::Monotonic, limit.window_ends, id);
            }
        }
        if let Err(error) = outcome.and(self.update(id)) {
            self.fail(id, error.to_string());
        }
        news
    }

    #[cold]
    pub(super) fn fail(&mut self, id: SourceId, reason: String) {
        let _ = self.set_mode(id, Mode::Off);
        (self.report)(Failure { source_id: id, reason });
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    format!("it panicked: {}", text.unwrap_or("(a value that is not text)"))
}
