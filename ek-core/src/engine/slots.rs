//! The slots of a keyed plugin: how the engine starts them, reaps them and stops them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::core::Core;
use super::entry::Entry;
use super::needs::Needs;
use super::settle::wait_for_rest;
use crate::actor::Home;
use crate::error::{Cause, Fault, Undone};
use crate::mailbox::{Dormant, Mailbox};
use crate::plugin::{Instance, Placement, PluginContext, StopHook, Wiring};
use crate::routing::{Keys, Launch, Level, Slot};
use crate::sources::Lifetime;
use crate::sync::{InstanceId, catch_panic, lock};
use crate::time::Deadline;

impl Core {
    /// How to start a slot for this plugin.
    pub(super) fn slot_launcher(&self, entry: &Entry, needs: &Needs) -> Launch {
        let (core, wiring) = (self.this.clone(), self.wiring(entry, needs));
        let (factory, on_panic, role) =
            (entry.factory.clone(), entry.descriptor.options.on_panic, entry.role());
        let placement = entry.placement.clone();
        if let Some(keys) = &entry.address.keys {
            let router = Arc::downgrade(&self.router);
            let has_one_off = move |slot| {
                router.upgrade().is_some_and(|it| it.watches.has_one_off(Lifetime::Start(slot)))
            };
            keys.has_one_off.get_or_init(|| Box::new(has_one_off));
        }
        // `None` stands for the group's worker.
        let home: Option<Home<'static>> = match self.choose_home(entry, needs) {
            Some(Home::Pool) => Some(Home::Pool),
            Some(Home::OwnThread) => Some(Home::OwnThread),
            _ => None,
        };
        Arc::new(move || {
            let core =
                core.upgrade().ok_or_else(|| std::io::Error::other("the engine has gone"))?;
            let mailbox = Mailbox::new(InstanceId::new(), wiring.address.config.clone());
            let instance = Instance::new(mailbox.clone(), 0);
            mailbox.started(false);
            instance.producers.release();
            let wiring = Arc::new(Wiring::clone(&wiring));
            let context = PluginContext { wiring, instance: instance.clone(), is_lent: false };
            let home = match &placement {
                Placement::Group(group) => Home::Group(group),
                _ => home.unwrap_or(Home::Near(None)),
            };
            core.scheduler().launch(&factory, context, on_panic, role, home)?;
            Ok(Slot { mailbox, instance })
        })
    }

    /// Stops the slots that a burst has left, and forgets those that have exited. Returns whether more is to come.
    pub(super) fn reap_slots(&self, entry: &Entry) -> bool {
        let Some(keys) = &entry.address.keys else { return false };
        // Under this lock, the stats count each slot once.
        let mut reaped = lock(&entry.standing.reaped);
        let exited = if entry.address.mailboxes[0].is_leaving() {
            Vec::new()
        } else {
            keys.slots.take_exited()
        };
        for slot in &exited {
            reaped.add(slot);
        }
        drop(reaped);
        for slot in exited {
            let own_executor = self.scheduler().vacate(slot.id);
            if let Some(executor) = own_executor {
                executor.join();
            }
        }
        keys.pump();
        keys.slots.stop_surplus() || keys.has_due()
    }

    /// Retires every instance, and closes the plugin to mail. Its slots have yet to be stopped.
    pub(super) fn retire_keys(
        &self,
        entry: &Entry,
        keys: &Keys,
        cause: &Cause,
        until: &Deadline,
    ) -> Vec<Undone> {
        let plugin = entry.name().to_string();
        let front = &entry.address.mailboxes[0];
        let have_hooks = entry.factory.stop_hook != StopHook::None;
        // The first time, an `on_stop` may still send to other keys.
        for _ in 0..2 {
            self.drop_instances(entry, keys, keys.retire_all(have_hooks));
            wait_for_rest(|| entry.address.all_mailboxes(), || !keys.has_due(), |_| false, until);
            front.stop(cause.clone());
        }
        let (mail, instances) = keys.close();
        mail.iter().for_each(|mail| front.count_accepted(mail));
        self.router.dead_letter(front, mail, &Cause::OutOfTime);

        let mut undone = Vec::new();
        if have_hooks && !instances.is_empty() {
            let doing = format!("with {} instances whose `on_stop` has not run", instances.len());
            self.router.log(Level::Error, &plugin, format!("is stuck {doing}"));
            undone.push(Undone::Stuck { plugin: plugin.clone(), doing });
        }
        self.drop_instances(entry, keys, instances);
        if let Some(Fault { text: reason, source }) = lock(&keys.stop_failure).take() {
            undone.push(Undone::StopFailed { plugin, reason, source });
        }
        undone
    }

    fn drop_instances(&self, entry: &Entry, keys: &Keys, instances: Vec<Dormant>) {
        keys.retired.fetch_add(instances.len() as u64, Relaxed);
        for panic in
            instances.into_iter().filter_map(|instance| catch_panic(|| drop(instance)).err())
        {
            let text = format!("its `Drop` panicked: {panic}");
            self.router.log(Level::Error, entry.name(), text.clone());
            entry.address.mailboxes[0].count_failed_hook();
            lock(&keys.stop_failure).get_or_insert(text.into());
        }
    }
}
