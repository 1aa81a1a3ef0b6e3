//! Keeping account of an instance's work in flight: its tasks, the producers that it starts while it
//! drains, and the replies that it owes.
//!
//! A task counts as one message of the route for tasks. It is accepted as it starts, and is finished
//! with when its callback has run or it has been cancelled.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::in_flight::RunningTask;
use super::inner::Inner;
use super::shared::{Mailbox, wake_observers};
use crate::error::Cause;
use crate::message::{Mail, Route, oneshot};
use crate::runtime::{Executor, Pool, Spawned};
use crate::sync::wake_safely;

impl Mailbox {
    /// How many tasks are under way.
    #[inline]
    pub(crate) fn tasks(&self) -> u32 {
        self.receiver.tasks.load(Acquire)
    }

    #[inline]
    pub(crate) fn is_at_task_limit(&self) -> bool {
        let tasks = self.tasks();
        tasks > 0 && tasks as usize >= self.config.task_limit()
    }

    /// The caller holds the lock.
    fn set_tasks(&self, _: &Inner, change: impl FnOnce(u32) -> u32) {
        self.receiver.tasks.store(change(self.receiver.tasks.load(Relaxed)), Release);
    }

    /// Accepts a task, for which `blank` stands. Returns its key, its handle and where to run it, or else
    /// why the caller must dead-letter it.
    pub(crate) fn begin_task<'a>(
        &self,
        pool: &'a Pool,
        blank: &Mail,
    ) -> Result<(usize, Arc<Spawned>, &'a Arc<Executor>), Cause> {
        // A pool that started after the close would never be stopped.
        let executor = (!self.is_down()).then(|| pool.executor());
        let handle = match executor {
            Some(Ok(executor)) => Ok((Spawned::new(), executor)),
            Some(Err(error)) => Err(Cause::Failed(format!("there is no thread: {error}"))),
            None => Err(Cause::Restarted),
        };
        let mut inner = self.lock();
        inner.count_accepted(blank);
        if let Some(cause) = inner.life.why_down() {
            return Err(cause);
        }
        let (handle, executor) = handle?;
        self.list_as_unsettled(&mut inner);
        self.set_tasks(&inner, |tasks| tasks + 1);
        let task = RunningTask {
            handle: handle.clone(),
            is_background: blank.is_background(),
            is_cancelled: false,
        };
        Ok((inner.in_flight().tasks.insert(task), handle, executor))
    }

    /// The task's future has been dropped. Unless it was cancelled, this takes its `output`.
    pub(crate) fn end_task(&self, key: usize, output: &mut Mail) {
        let mut inner = self.lock();
        let task = inner.in_flight().tasks.remove(key);
        let mut actor = None;
        if !task.is_cancelled {
            output.set_background(task.is_background);
            inner.in_flight().outputs.push(output);
            self.receiver.has_output.store(true, Release);
            actor = self.notify(&mut inner);
        }
        // Whatever a listener wants, it wants an output. One that was cancelled merely wakes it early.
        let listener = inner.listener.take();
        if inner.in_flight().tasks.is_empty() {
            wake_observers(inner);
        } else {
            drop(inner);
        }
        self.schedule(actor);
        if let Some(listener) = listener {
            wake_safely(listener.waker);
        }
    }

    pub(super) fn take_output(&self) -> Option<Mail> {
        let mut inner = self.lock();
        let output = inner.in_flight().outputs.pop()?;
        self.receiver.has_output.store(inner.has_output(), Release);
        self.set_tasks(&inner, |tasks| tasks - 1);
        Some(output)
    }

    /// Cancels every task. Returns a message for each, which the caller must dead-letter.
    pub(crate) fn cancel_tasks(&self) -> Vec<Mail> {
        if self.tasks() == 0 {
            return Vec::new();
        }
        let mut inner = self.lock();
        let outputs = std::mem::take(&mut inner.in_flight().outputs);
        let mut cancelled = Vec::new();
        for (_, task) in &mut inner.in_flight().tasks {
            if !std::mem::replace(&mut task.is_cancelled, true) {
                cancelled.push((task.handle.clone(), task.is_background));
            }
        }
        self.receiver.has_output.store(false, Release);
        self.set_tasks(&inner, |_| 0);
        drop(inner);

        let mut mails: Vec<_> = outputs.into_mail().collect();
        for (handle, is_background) in cancelled {
            handle.cancel();
            let mut blank = Mail::new(Route::of_tasks(&self.config.routes), ());
            blank.set_background(is_background);
            mails.push(blank);
        }
        mails
    }

    /// It is not at rest until [`end_late_producer`](Self::end_late_producer).
    pub(crate) fn begin_late_producer(&self, is_background: bool) {
        let mut inner = self.lock();
        inner.in_flight().late_producers += 1;
        inner.in_flight().background_producers += usize::from(is_background);
        self.list_as_unsettled(&mut inner);
    }

    pub(crate) fn end_late_producer(&self, is_background: bool) {
        let mut inner = self.lock();
        inner.in_flight().late_producers -= 1;
        inner.in_flight().background_producers -= usize::from(is_background);
        wake_observers(inner);
    }

    /// Waits until every task's future has been dropped, and every late producer has ended.
    pub(crate) fn leftovers_ended(&self) -> impl Future<Output = ()> {
        self.until(|mailbox| (!mailbox.has_leftovers()).then_some(()))
    }

    pub(crate) fn has_leftovers(&self) -> bool {
        let inner = self.lock();
        inner.in_flight.as_ref().map_or(0, |it| it.tasks.len()) + inner.late_producers() > 0
    }

    /// The handler has left the answer to a `Reply`.
    pub(crate) fn owe_reply(&self, asker: oneshot::Sender) {
        if asker.is_wanted() {
            self.lock().in_flight().owe(asker);
        }
    }

    /// Something else will answer this asker.
    pub(crate) fn forget_reply(&self, asker: oneshot::Sender) {
        if let Some(in_flight) = &mut self.lock().in_flight {
            in_flight.forget(asker);
        }
    }

    /// An asker who is still waiting for a `Reply`.
    pub(crate) fn owed_reply(&self) -> Option<oneshot::Sender> {
        self.lock().in_flight.as_mut()?.owed()
    }

    /// Waits until every `Reply` has been used or dropped, or its asker's deadline has passed.
    pub(crate) async fn replies_given(&self) {
        let engine = &self.config.engine;
        while let Some(asker) = self.owed_reply() {
            // An asker whose future has been set aside never notices its deadline.
            let left = asker.time_left(engine.limits.ask_timeout, engine.own_clock().now());
            let over = std::future::poll_fn(|cx| asker.poll_over(cx.waker()));
            if engine.own_clock().timeout(left, over).await.is_none() {
                self.lock().in_flight().forget(asker);
            }
        }
    }
}
