//! A plugin that a change has in hand. Each step can be undone, until the change is confirmed.
//!
//! ```text
//!   running ── stop ──▶ stopped ── replace ──▶ on trial ── confirm ──▶ the new one runs
//!      ▲                   │                      │
//!      └───────────────────┴────── restore ───────┘
//! ```
//!
//! Its mail waits meanwhile. Orders are only queued, so several can be given before one [`wait`](Paused::wait).

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::change::Change;
use super::entry::Entry;
use super::needs::Needs;
use super::settle::Due;
use super::stop::{GRACE, end_input};
use crate::actor::{Order, Orders, Successor, Value};
use crate::error::{Cause, Fault, PluginError, Undone};
use crate::mailbox::deadlock::Wait;
use crate::mailbox::{Handover, Mailbox, PluginState};
use crate::plugin::{Instance, PluginContext, Wiring};
use crate::routing::{Launch, Level};
use crate::sync::InstanceId;
use crate::time::Deadline;

pub(super) struct Paused<'a> {
    change: &'a Change<'a>,
    pub(super) entry: Arc<Entry>,
    members: Vec<Member>,
    dead_before: u64,
    /// What its `on_stop` has left undone.
    undone: Vec<Undone>,
    /// It has missed a deadline, so it is not waited for long again.
    is_late: bool,
    is_undoing: bool,
    /// If it is keyed, how its slots are to be started once the change is over.
    launch: Option<Launch>,
    /// The same, if the change is confirmed.
    successors_launch: Option<Launch>,
    /// Why not every live key has a slot.
    shortage: Option<Cause>,
}

/// One instance.
struct Member {
    change: InstanceId,
    instance: Arc<Instance>,
    /// `None` unless it has been asked to pause, and has not been told to resume.
    orders: Option<Arc<Orders>>,
    /// The orders that have yet to be reported on, and where the report will come.
    unanswered: VecDeque<(Task, Arc<Orders>)>,
    /// Its producers have been told to stop, or it may have stopped itself. Only a start undoes that.
    is_disturbed: bool,
    /// It has been given a successor, or new settings.
    is_changed: bool,
}

/// What an order is for, which decides what its failure means.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Task {
    Stop,
    Start,
    Confirm,
    Other,
}

impl<'a> Paused<'a> {
    /// It is still running. If it is keyed, each live key has a slot until this is dropped.
    pub(super) fn new(change: &'a Change<'a>, entry: &Arc<Entry>) -> Self {
        let member = |instance: &Arc<Instance>| Member {
            change: change.id,
            instance: instance.clone(),
            orders: None,
            unanswered: VecDeque::new(),
            is_disturbed: false,
            is_changed: false,
        };
        let (launch, bound) =
            entry.address.keys.as_ref().map_or((None, Ok(())), |keys| keys.freeze());
        let mut instances = entry.all_instances();
        instances.retain(|it| {
            it.mailbox.why_closed().is_none()
                || Arc::ptr_eq(it, &entry.instances[0])
                || entry.address.keys.is_none()
        });
        Self {
            launch,
            successors_launch: None,
            shortage: bound.err(),
            change,
            entry: entry.clone(),
            members: instances.iter().map(member).collect(),
            dead_before: entry.counts().dead,
            undone: Vec::new(),
            is_late: false,
            is_undoing: false,
        }
    }

    /// How many instances it has.
    pub(super) fn size(&self) -> usize {
        self.members.len()
    }

    /// Stops its producers, and orders it to stop. With `drains`, it first finishes its mail, and others
    /// can send it no more.
    pub(super) fn stop(&mut self, drains: bool) -> Result<(), PluginError> {
        let Change { core, until, .. } = self.change;
        let _waits = self.await_running()?;
        for member in &mut self.members {
            member.instance.mailbox.set_handover(Handover::Announced);
            member.is_disturbed |= !member.instance.producers.tokens().is_empty();
        }
        let mut is_in_time =
            until.wait(end_input(std::slice::from_ref(&self.entry), until)).is_some();
        if is_in_time && drains {
            self.mailboxes().for_each(|mailbox| mailbox.set_handover(Handover::Sealed));
            is_in_time = core.drain_one(&self.entry, until);
        }
        if !is_in_time {
            return Err(self.give_up());
        }
        Due::new(core, GRACE).with_input().fire(|id| self.entry.has_instance(id));
        self.order(Task::Stop, |_| Order::Stop);
        Ok(())
    }

    /// Waits for the end of a pause that an earlier change has given up on.
    fn await_running(&mut self) -> Result<Vec<Wait>, PluginError> {
        self.change.check_caller(&self.entry)?;
        if let Some(cause) = &self.shortage {
            return Err(PluginError::start_failed(self.entry.name(), cause.to_string()));
        }
        let waits = self.change.wait_for(&self.entry);
        let is_running = |mailbox: &Mailbox| (!mailbox.is_paused()).then_some(());
        if self.mailboxes().all(|it| self.change.until.wait(it.until(is_running)).is_some()) {
            return Ok(waits);
        }
        Err(self.change.busy(&self.entry))
    }

    /// Orders the stopped plugin to make way for `new`.
    pub(super) fn replace(&mut self, new: &Entry, needs: &Needs, mut value: impl FnMut() -> Value) {
        let wiring = self.change.core.wiring(new, needs);
        let is_keyed = new.address.keys.is_some();
        self.successors_launch = is_keyed.then(|| self.change.core.slot_launcher(new, needs));
        self.order(Task::Start, |member| {
            member.is_changed = true;
            let wiring = if is_keyed { Arc::new(Wiring::clone(&wiring)) } else { wiring.clone() };
            let instance = member.instance.clone();
            Order::Replace(Box::new(Successor {
                factory: new.factory.clone(),
                context: PluginContext { wiring, instance, is_lent: false },
                on_panic: new.descriptor.options.on_panic,
                value: value(),
            }))
        });
    }

    /// Orders the successor to stay, and to take mail.
    pub(super) fn confirm(&mut self) {
        self.order(Task::Confirm, |_| Order::Confirm);
    }

    /// [`confirm`](Self::confirm), before it is known whether the successor has started.
    pub(super) fn confirm_if_started(&mut self) {
        self.order(Task::Confirm, |_| Order::ConfirmIfStarted);
    }

    /// Waits until its orders have been carried out. Fails if a start has failed.
    pub(super) fn wait(&mut self, until: &Deadline) -> Result<(), PluginError> {
        let waits = self.change.wait_for(&self.entry);
        let mut failures = Vec::new();
        let mut poll = |cx: &mut Context<'_>| {
            let polls = self.members.iter_mut().map(|member| member.poll(cx, &mut failures));
            if polls.filter(Poll::is_pending).count() == 0 {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        };
        let is_in_time = until.wait(poll_fn(&mut poll)).is_some();
        drop(waits);

        let mut outcome = if is_in_time { Ok(()) } else { Err(self.give_up()) };
        for (task, fault) in failures {
            let plugin = self.entry.name().to_string();
            match task {
                Task::Stop => self.undone.push(Undone::StopFailed {
                    plugin,
                    reason: fault.text,
                    source: fault.source,
                }),
                Task::Start => outcome = Err(PluginError::start_failed(&plugin, fault)),
                Task::Confirm | Task::Other => {}
            }
        }
        outcome
    }

    /// [`wait`](Self::wait), for as long as a start may take.
    pub(super) fn wait_for_start(&mut self) -> Result<(), PluginError> {
        let until = self.change.start_deadline();
        self.wait(&if self.is_late { until.within(GRACE) } else { until })
    }

    /// Waits until the order to stop, which must be the first, has been carried out. Then it waits for the rest.
    pub(super) fn wait_for_stop_and_start(&mut self) -> Result<(), PluginError> {
        let starts = |member: &mut Member| member.unanswered.split_off(1);
        let later: Vec<_> = self.members.iter_mut().map(starts).collect();
        let stopped = self.wait(&self.change.until);
        for (member, later) in self.members.iter_mut().zip(later) {
            member.unanswered.extend(later);
        }
        stopped.and_then(|()| self.wait_for_start())
    }

    fn give_up(&mut self) -> PluginError {
        self.is_late = true;
        self.change.busy(&self.entry)
    }

    /// Takes back the orders that have not been begun.
    pub(super) fn take_back_orders(&mut self) {
        for member in &mut self.members {
            let Some(orders) = &member.orders else { continue };
            let unread = orders.orders.take_unread();
            member.unanswered.truncate(member.unanswered.len().saturating_sub(unread.len()));
            member.is_changed &= !unread.iter().any(Order::is_change);
        }
    }

    /// Whether an instance has an order to confirm that it has not reported on.
    pub(super) fn is_confirming(&self) -> bool {
        self.members.iter().flat_map(|it| &it.unanswered).any(|(task, _)| *task == Task::Confirm)
    }

    /// Begins to undo the change. A successor that is on trial is stopped, so that what it holds is free.
    pub(super) fn stop_successor(&mut self) {
        // A second call would take back the orders of the first.
        if std::mem::replace(&mut self.is_undoing, true) {
            return;
        }
        self.successors_launch = None;
        self.take_back_orders();
        if self.members.iter().all(|member| member.orders.is_none() && member.is_changed) {
            // It has been taking mail. If it does not stop in time, it does so later.
            let _ = self.stop(false);
        }
        for member in self.members.iter_mut().filter(|member| member.is_changed) {
            member.is_disturbed = true;
            member.order(Task::Other, Order::Stop);
            member.order(Task::Other, Order::Undo);
        }
        if !self.is_late {
            let _ = self.wait_for_start();
        }
    }

    /// Has the plugin run as it did. If it is stuck, it will once it can.
    pub(super) fn restore(mut self) {
        let Change { core, .. } = self.change;
        self.stop_successor();
        for member in &mut self.members {
            let Instance { mailbox, producers, .. } = &*member.instance.clone();
            if !member.is_disturbed && member.withdraw() {
                mailbox.set_handover(Handover::None);
                producers.reopen();
                continue;
            }
            if self.is_late {
                // They would keep it from ever taking mail again.
                core.router.cancel_tasks(mailbox, &Cause::Restarted);
            }
            member.order(Task::Other, Order::Stop);
            member.resume();
        }
        if let Err(error) = self.wait_for_start() {
            let text = format!("is not yet running again, after a change that failed: {error}");
            core.router.log(Level::Error, self.entry.name(), text);
        }
        core.router.watches.gate.retry();
    }

    /// What its stop has left undone.
    pub(super) fn undone(&mut self) -> Vec<Undone> {
        let plugin = self.entry.name().to_string();
        let mut undone = std::mem::take(&mut self.undone);
        let unread = self.members.iter().map(|it| it.instance.last_input.take_unread());
        if let descriptors @ 1.. = unread.sum() {
            undone.push(Undone::Unread { plugin: plugin.clone(), descriptors });
        }
        if let count @ 1.. = self.entry.counts().dead - self.dead_before {
            undone.push(Undone::Unhandled { plugin, count });
        }
        undone
    }

    fn mailboxes(&self) -> impl Iterator<Item = &Arc<Mailbox>> {
        self.members.iter().map(|member| &member.instance.mailbox)
    }

    fn order(&mut self, task: Task, mut order: impl FnMut(&mut Member) -> Order) {
        for member in &mut self.members {
            let order = order(member);
            member.order(task, order);
        }
    }
}

/// What only a reload does.
#[cfg(feature = "config")]
impl Paused<'_> {
    /// Orders it to take mail again, if it is paused.
    pub(super) fn resume(&mut self) {
        self.members.iter_mut().filter(|it| it.orders.is_some()).for_each(Member::resume);
    }

    /// Pauses it between two handlers, unless it is paused already.
    pub(super) fn pause(&mut self) -> Result<(), PluginError> {
        if self.members.iter().all(|member| member.orders.is_none()) {
            self.await_running()?;
            self.order(Task::Other, |_| Order::Wait);
        }
        self.wait(&self.change.stop_deadline())
    }

    /// Has the paused plugin's `on_config` run.
    pub(super) fn configure(&mut self) -> Result<(), PluginError> {
        self.order(Task::Start, |member| {
            member.is_changed = true;
            Order::Configure
        });
        self.wait_for_start().map_err(|error| match error {
            PluginError::StartFailed { plugin, reason, source } => {
                PluginError::ConfigRefused { plugin, reason, source }
            }
            other => other,
        })
    }

    /// Has its `on_config` run once more, if it has run, and lets it take mail again.
    pub(super) fn configure_back(mut self) {
        self.take_back_orders();
        for member in &mut self.members {
            if member.is_changed {
                member.order(Task::Other, Order::Configure);
            }
            if member.is_changed || !member.withdraw() {
                member.resume();
            }
        }
        let _ = self.wait_for_start();
    }

    /// Ends a plugin that has been drained and stopped.
    pub(super) fn remove(mut self) -> Vec<Undone> {
        let core = self.change.core;
        let mut undone = self.undone();
        self.launch = None;
        let dead_before = self.entry.counts().dead;
        self.mailboxes().for_each(|mailbox| mailbox.stop(Cause::Removed));
        self.resume();
        let _waits = self.change.wait_for(&self.entry);
        let until = core.deadline(core.settings.close_timeout);
        undone.extend(core.stop(&self.entry, Cause::Removed, &until, dead_before));
        undone
    }
}

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        if let Some((keys, launch)) = self.entry.address.keys.as_ref().zip(self.launch.take()) {
            keys.thaw(self.successors_launch.take().unwrap_or(launch));
        }
    }
}

impl Member {
    /// Queues an order, and asks for a pause if there is none.
    fn order(&mut self, task: Task, order: Order) {
        let finishes_work = matches!(order, Order::Stop);
        let is_new = self.orders.is_none();
        let orders = self.orders.get_or_insert_with(|| Orders::new(self.change));
        orders.orders.push(order);
        self.unanswered.push_back((task, orders.clone()));
        if is_new {
            self.instance.mailbox.pause(orders.clone(), finishes_work);
        }
    }

    fn resume(&mut self) {
        self.order(Task::Start, Order::Resume);
        self.orders = None;
    }

    /// Takes back its pause, unless that has begun. Returns whether it is running.
    fn withdraw(&mut self) -> bool {
        self.orders.take_if(|orders| self.instance.mailbox.withdraw_pause(orders));
        self.orders.is_none()
    }

    /// Ready when every order has been reported on.
    fn poll(&mut self, cx: &mut Context<'_>, failures: &mut Vec<(Task, Fault)>) -> Poll<()> {
        while let Some((task, orders)) = self.unanswered.front() {
            let report = match orders.reports.poll_next(cx.waker()) {
                Poll::Ready(report) => report,
                Poll::Pending => {
                    let has_exited =
                        |it: &Mailbox| (it.state() == PluginState::Exited).then_some(());
                    std::task::ready!(self.instance.mailbox.poll_until(
                        cx,
                        |_| u64::MAX,
                        has_exited
                    ));
                    Err("it has exited".to_owned().into())
                }
            };
            self.is_disturbed |= *task == Task::Stop;
            failures.extend(report.err().map(|fault| (*task, fault)));
            self.unanswered.pop_front();
        }
        Poll::Ready(())
    }
}
