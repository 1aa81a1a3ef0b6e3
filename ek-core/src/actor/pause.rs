//! A paused instance, as it carries out its orders.

use std::future::poll_fn;
use std::sync::Arc;

use super::occupant::Occupant;
use super::orders::{Make, Order, Orders, Report, Successor, Value};
use super::supervisor::{LONGEST_WAIT, Step, Supervisor};
use crate::error::{Cause, Fault};
use crate::mailbox::deadlock::Wait;
use crate::mailbox::{Activity, Handover, Hook, PluginState};
use crate::sync::{Part, catch_panic};

impl Supervisor {
    /// Takes orders until one ends the pause.
    pub(super) async fn take_orders(&mut self, orders: Arc<Orders>) -> Step {
        // A slot that has no instance has nothing to start.
        let is_vacant = self.keys().is_some() && !self.occupant.host.is_built();
        loop {
            self.mailbox().set_activity(Activity::Hook(Hook::Pause));
            let report = match self.next_order(&orders).await {
                Order::Stop => self.stop_for_change().await,
                Order::Replace(successor) => self.replace(*successor, is_vacant).await,
                Order::ConfirmIfStarted if !self.is_started && !is_vacant => Err(Fault::default()),
                Order::Confirm | Order::ConfirmIfStarted => {
                    self.drop_previous().await;
                    // A failure has been logged, and the next handler meets it again.
                    let _ = self.save_unless(None);
                    return self.resume(&orders, is_vacant).await;
                }
                Order::Undo => self.undo().await,
                #[cfg(feature = "config")]
                Order::Configure => self.run(Hook::Config).await,
                #[cfg(feature = "config")]
                Order::Wait => Ok(()),
                Order::Resume => return self.resume(&orders, is_vacant).await,
            };
            orders.reports.push(report);
        }
    }

    async fn next_order(&self, orders: &Orders) -> Order {
        let mut _wait = None;
        poll_fn(|cx| {
            let order = orders.orders.poll_next(cx.waker());
            _wait = order.is_pending().then(|| Wait::for_starter(self.mailbox().id, orders.giver));
            order
        })
        .await
    }

    async fn stop_for_change(&mut self) -> Report {
        if self.is_started {
            self.context.instance.producers.interrupt();
            // The engine has waited for them, unless it has given up on the change.
            self.producers_ended().await;
            self.context.instance.producers.cut_off();
            self.finish_side_work().await;
            self.stop().await;
            self.finish_side_work().await;
        }
        self.wind_up().await;
        self.context.instance.producers.reopen();
        self.stop_failure.take().map_or(Ok(()), Err)
    }

    /// Waits for the tasks and the producers that it has started on its way out.
    async fn finish_side_work(&mut self) {
        let mailbox = self.context.instance.mailbox.clone();
        let clock = mailbox.config.engine.own_clock();
        let _wait = Wait::suspected(&mailbox, Part::Producers);
        clock.timeout(LONGEST_WAIT, self.finish_last_tasks()).await;
        clock.timeout(LONGEST_WAIT, mailbox.leftovers_ended()).await;
    }

    async fn replace(&mut self, successor: Successor, is_vacant: bool) -> Report {
        let Successor { factory, context, on_panic, value } = successor;
        self.mailbox().set_handover(Handover::None);
        let mut new = Occupant::new(&self.shared, &factory, context, on_panic);
        if let Some(Cause::Quarantined(reason)) = self.mailbox().why_down() {
            new.lifted_quarantine = Some(Box::new((reason, self.mailbox().lost_to_quarantine())));
            self.mailbox().revive();
        }
        if self.keys().is_some() {
            let wirings = &mut self.shared.inbox.borrow_mut().other_wirings;
            wirings.retain(|wiring| wiring.strong_count() > 0);
            wirings
                .extend([&self.occupant, &new].map(|it| Arc::downgrade(&it.host.context().wiring)));
        }
        new.previous_state = self.snapshot();
        let previous = std::mem::replace(&mut self.occupant, new);
        let old = self.occupant.previous.insert(Box::new(previous)).host.clone();
        self.occupant.move_in(&self.shared);
        match value {
            _ if is_vacant => return Ok(()),
            #[cfg(feature = "config")]
            Value::Built => {}
            #[cfg(feature = "config")]
            Value::Same => {
                self.occupant.has_borrowed_value = true;
                if let Some(value) = old.take_value() {
                    self.occupant.host.put_value(value);
                }
            }
            Value::Made(Make(mut make)) => {
                self.mailbox().set_activity(Activity::Hook(Hook::Constructor));
                let make = make.0.take().expect("it is called once");
                let made = catch_panic(|| make(old.value().as_deref_mut()));
                self.occupant.host.put_value(self.judge(Hook::Constructor, made)?);
                self.run(Hook::Init).await?;
            }
        }
        self.start().await
    }

    async fn undo(&mut self) -> Report {
        let Some(previous) = self.occupant.previous.take() else { return Ok(()) };
        self.wind_up().await;
        if self.occupant.has_borrowed_value
            && let Some(value) = self.occupant.host.take_value()
        {
            previous.host.put_value(value);
        }
        let dropped = self.run(Hook::Drop).await;
        let successor = std::mem::replace(&mut self.occupant, *previous);
        self.occupant.move_in(&self.shared);
        if let Some((reason, lost)) = successor.lifted_quarantine.map(|it| *it) {
            self.mailbox().count_lost_to_quarantine(lost);
            self.shared.inbox.borrow_mut().quarantine(reason.into());
        }
        // Whatever made the successor may have taken the state apart, and the successor may have saved its own.
        let restored = successor.previous_state.map_or(Ok(()), |state| self.restore(&state));
        dropped.and(restored.and_then(|()| self.save_unless(None)))
    }

    /// Drops the plugin that this one has replaced. A failure is only logged, since that has stopped cleanly.
    pub(super) async fn drop_previous(&mut self) {
        while let Some(mut previous) = self.occupant.previous.take() {
            self.occupant.previous = previous.previous.take();
            self.mailbox().set_activity(Activity::Hook(Hook::Drop));
            let dropped = catch_panic(|| drop(previous.host.take_value()));
            let _ = self.judge(Hook::Drop, dropped.map(Ok));
        }
    }

    async fn resume(&mut self, orders: &Orders, is_vacant: bool) -> Step {
        let mailbox = self.context.instance.mailbox.clone();
        mailbox.set_handover(Handover::None);
        if mailbox.state() == PluginState::Stopping && !self.is_started {
            self.shared.inbox.borrow_mut().expire_fired();
        }
        let mut report = Ok(());
        let step = match mailbox.state() {
            _ if self.is_started => Step::Serve,
            PluginState::Quarantined => Step::Quarantine,
            _ if is_vacant => Step::Serve,
            // Mail that came after `on_stop` is worth one more start.
            PluginState::Stopping if mailbox.depth() == 0 || mailbox.is_down() => {
                self.count_retired();
                Step::Exit
            }
            _ => {
                report = self.start_again().await;
                if report.is_ok() { Step::Serve } else { Step::Quarantine }
            }
        };
        if let Step::Serve = step {
            self.come_up(false);
        }
        mailbox.end_pause();
        self.context.wiring.router.watches.gate.retry();
        orders.reports.push(report);
        step
    }

    /// Starts the value that has been stopped, or else a new one. Quarantines the plugin if both fail.
    async fn start_again(&mut self) -> Report {
        let mut started = self.start().await;
        if started.is_err() && !self.occupant.keeps_value {
            self.discard().await;
            started = self.start().await;
        }
        if let Err(fault) = &started {
            self.shared
                .inbox
                .borrow_mut()
                .quarantine(fault.clone().within("it could not start again"));
        }
        started
    }
}
