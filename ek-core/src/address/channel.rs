//! The typed lane for one event type. A stream of events to several subscribers goes in
//! [runs](Run), which cost each mailbox one entry and not one for each event.

use std::sync::{Arc, Weak};

use super::delivery::{Blocked, Delivery, Sending, Target};
use super::fanout::{Aftermath, Subscribers};
use super::relay::Relayer;
use super::{Address, SendCall};
use crate::base::guard::discard;
use crate::base::sync::{Lock, locked};
use crate::envelope::{Broadcast, Mail, Payload, Run, Shared};
use crate::error::SendError;
use crate::mailbox::Site;

const LONGEST_RUN: u64 = 256;

pub(crate) struct Channel {
    pub(super) type_name: &'static str,
    site: Arc<Site>,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    subscribers: Subscribers,
    /// Weak, so that its events are dropped when the last subscriber is done with them.
    run: Option<Weak<dyn Run>>,
    /// The same, where they have nothing to drop, which saves an upgrade for each.
    plain_run: Option<Arc<dyn Run>>,
    length: u32,
    /// How long the run may grow before some mailbox would be full. Zero if there is none.
    limit: u32,
}

/// Publishes the event that is in the mail.
pub(super) type Publish = fn(&Channel, &mut Mail, &Sending<'_>) -> Result<(), Blocked>;

impl Channel {
    pub(super) fn new(type_name: &'static str, site: &Arc<Site>) -> Arc<Self> {
        Arc::new(Self { type_name, site: site.clone(), state: Lock::new(State::default()) })
    }

    #[inline(always)]
    pub(crate) fn call<T: Broadcast>(self: Arc<Self>, event: T) -> SendCall {
        SendCall::new(Delivery::new(Target::Channel(self, Self::publish::<T>), Mail::new(0, event)))
    }

    pub(super) fn subscribe(&self, address: &Arc<Address>, route: u32) {
        self.change(|subscribers| subscribers.add(address, route));
    }

    pub(super) fn unsubscribe(&self, address: &Address) {
        self.change(|subscribers| subscribers.remove(address));
    }

    /// Waits for any broadcast that is under way, and ends the run.
    pub(super) fn change(&self, change: impl FnOnce(&mut Subscribers)) {
        let mut state = self.state.lock();
        state.limit = 0;
        change(&mut state.subscribers);
    }

    fn publish<T: Broadcast>(&self, mail: &mut Mail, sending: &Sending<'_>) -> Result<(), Blocked> {
        // Events in a run share one entry, which has room for one span.
        #[cfg(feature = "tracing")]
        let untraced = mail.trace.is_none();
        #[cfg(not(feature = "tracing"))]
        let untraced = true;
        let mut take =
            || Payload::take::<T>(&mut mail.payload).expect("the channel is for this type");
        // Declared before the lock: either may turn out to be the last to hold an event.
        let (upgraded, mut after);
        let mut state = self.state.lock();
        if !self.site.admits_caller() {
            return Err(SendError::Stopped.into());
        }
        let growing = untraced && state.length < state.limit;
        upgraded = state.run.as_ref().filter(|_| growing).and_then(Weak::upgrade);
        let run = state.plain_run.as_ref().filter(|_| growing).or(upgraded.as_ref());
        if run.is_some_and(|run| run.push(&mut take)) {
            state.length += 1;
            drop(state);
            return Ok(());
        }
        after = Aftermath::default();
        state.limit = 0;
        state.subscribers.check(sending)?;
        match untraced && state.subscribers.can_share_runs() {
            true => {
                // The last run's length is the best guess at this one's.
                let run = <dyn Run>::open(take(), state.length);
                state.limit = state.subscribers.deliver_run(&run).min(LONGEST_RUN) as u32;
                state.length = 1;
                match std::mem::needs_drop::<T>() {
                    true => state.run = Some(Arc::downgrade(&run)),
                    false => state.plain_run = Some(run.clone()),
                }
                drop(state);
            }
            false => {
                let shared = Shared { data: Arc::new(take()), topic: None };
                state.subscribers.deliver(&shared, sending, self.site.id, 0, &mut after);
                drop(state);
                discard(shared);
            }
        }
        Ok(())
    }

    /// A broadcast to all but the plugin that relays it.
    pub(super) fn call_except<T: Broadcast>(
        self: Arc<Self>,
        relayer: Arc<Relayer>,
        event: T,
    ) -> SendCall {
        let shared = Shared { data: Arc::new(event), topic: None };
        let target = Target::Channel(self, Self::publish_except);
        SendCall::new(Delivery::new(target, Mail::new(0, (relayer, shared))))
    }

    fn publish_except(&self, mail: &mut Mail, sending: &Sending<'_>) -> Result<(), Blocked> {
        let (relayer, shared): &(Arc<Relayer>, Shared) =
            mail.payload.as_ref().and_then(Payload::get).expect("`call_except` made it");
        let (sending, mut after) =
            (Sending { except: relayer.plugin, ..*sending }, Aftermath::default());
        let mut state = self.state.lock();
        if !self.site.admits_caller() {
            return Err(SendError::Stopped.into());
        }
        state.limit = 0;
        state.subscribers.check(&sending)?;
        state.subscribers.deliver(shared, &sending, self.site.id, 0, &mut after);
        drop(state);
        locked(&relayer.passed_by).append(&mut after.passed_by);
        discard(mail.payload.take());
        Ok(())
    }

    /// Publishes one of the engine's own reports, which neither waits nor fails.
    pub(super) fn report(&self, shared: &Shared) {
        let mut after = Aftermath::default();
        self.state.lock().subscribers.deliver(
            shared,
            &Sending::AT_ONCE,
            self.site.id,
            0,
            &mut after,
        );
    }
}
