//! Loading and saving a persistent plugin's state.

use std::any::Any;

use super::inbox::Inbox;
use super::supervisor::Supervisor;
use crate::error::{BoxError, Fault};
use crate::mailbox::{Activity, Hook};
use crate::message::{HeldAnswer, hold_replies};
use crate::plugin::PluginContext;
use crate::store::{Codec, RecordId};
use crate::sync::catch_panic;

fn record_id(context: &PluginContext, codec: &Codec) -> Result<RecordId, BoxError> {
    let mailbox = &context.instance.mailbox;
    Ok((mailbox.config.name.clone(), codec.key(mailbox.key().as_ref().map(|key| key.as_any()))?))
}

/// Hands the state to the store. Returns the group that it will be on disk with.
fn save(context: &PluginContext, state: &dyn Any) -> Result<u64, BoxError> {
    let (saver, codec) = context.wiring.store.as_ref().expect("it persists");
    let record = if context.instance.mailbox.is_to_be_erased() {
        None
    } else {
        Some(codec.checked_record(state)?)
    };
    Ok(saver.save(record_id(context, codec)?, record))
}

impl Inbox {
    /// [`finish`](Self::finish), for a persistent plugin. `held` is what the handler has sent through `Reply`s.
    /// State that cannot be written counts as a panic, so the plugin goes back to the last that could.
    pub(super) fn finish_saving(
        &mut self,
        context: &PluginContext,
        state: &dyn Any,
        outcome: Result<(), BoxError>,
        held: Vec<HeldAnswer>,
    ) {
        if !self.envelope.current().only_reads || context.instance.mailbox.is_to_be_erased() {
            self.saved_in = save(context, state).unwrap_or_else(|error| {
                std::panic::resume_unwind(Box::new(
                    Fault::of(error).within("its state cannot be written").text,
                ))
            });
        }
        let is_durable =
            context.wiring.store.as_ref().is_none_or(|(saver, _)| saver.is_durable(self.saved_in));
        let own = if is_durable { None } else { self.envelope.hold_answer() };
        self.finish(outcome);
        self.answer_once_saved(held.into_iter().chain(own));
    }

    /// Gives answers to the store, which sends them once the state is on disk.
    pub(super) fn answer_once_saved(&self, answers: impl IntoIterator<Item = HeldAnswer>) {
        let Some((saver, _)) = &self.context.wiring.store else { return };
        for answer in answers {
            self.receiver.mailbox.forget_reply(answer.asker());
            saver.hold(self.saved_in, answer);
        }
    }
}

impl Supervisor {
    /// Builds the plugin, from its stored state if it has any. Returns whether what it has is worth saving.
    pub(super) async fn build(&mut self) -> Result<bool, Fault> {
        if let Some(is_migrated) = self.load()? {
            return Ok(is_migrated);
        }
        self.run(Hook::Constructor).await.map(|()| !self.occupant.is_default)
    }

    /// `None` if nothing is stored. Otherwise, whether that had to be migrated.
    fn load(&self) -> Result<Option<bool>, Fault> {
        let context = self.occupant.host.context();
        let Some((saver, codec)) = &context.wiring.store else { return Ok(None) };
        self.mailbox().set_activity(Activity::Hook(Hook::Load));
        let loaded = catch_panic(|| {
            let (record, saved_in) = saver.load(&record_id(context, codec)?)?;
            Ok((record.map(|record| codec.state(&record)).transpose()?, saved_in))
        });
        let (state, saved_in) = self.judge(Hook::Load, loaded)?;
        self.shared.inbox.borrow_mut().saved_in = saved_in;
        Ok(state.map(|(state, is_migrated)| {
            self.occupant.host.put_value(state);
            is_migrated
        }))
    }

    /// The state as it would be stored, to see whether a hook changes it. `None` unless it persists.
    pub(super) fn snapshot(&self) -> Option<Vec<u8>> {
        let (_, codec) = self.occupant.host.context().wiring.store.as_ref()?;
        let state = self.occupant.host.value()?;
        Some(catch_panic(|| codec.record(&*state)).ok().and_then(Result::ok).unwrap_or_default())
    }

    /// Goes back to the state in a [`snapshot`](Self::snapshot), if it has changed since.
    pub(super) fn restore(&self, snapshot: &[u8]) -> Result<(), Fault> {
        let Some((_, codec)) = &self.occupant.host.context().wiring.store else { return Ok(()) };
        if self.snapshot().as_deref() == Some(snapshot) {
            return Ok(());
        }
        self.judge(
            Hook::Load,
            catch_panic(|| {
                codec.state(snapshot).map(|(state, _)| self.occupant.host.put_value(state))
            }),
        )
    }

    /// Runs `step`. What a persistent plugin sends meanwhile through a `Reply` is added to `held`.
    pub(super) fn holding_replies<T>(
        &self,
        held: &mut Vec<HeldAnswer>,
        step: impl FnOnce() -> T,
    ) -> T {
        if self.context.wiring.store.is_some() {
            hold_replies(self.mailbox().id, held, step)
        } else {
            step()
        }
    }

    /// Saves the state if the plugin persists, unless it is still as in `snapshot`.
    pub(super) fn save_unless(&self, snapshot: Option<&[u8]>) -> Result<(), Fault> {
        let context = self.occupant.host.context();
        let is_same =
            || snapshot.is_some_and(|it| !it.is_empty() && self.snapshot().as_deref() == Some(it));
        if context.wiring.store.is_none() || (is_same() && !self.mailbox().is_to_be_erased()) {
            return Ok(());
        }
        let Some(state) = self.occupant.host.value() else { return Ok(()) };
        let saved_in = self.judge(Hook::Save, catch_panic(|| save(context, &*state)))?;
        self.shared.inbox.borrow_mut().saved_in = saved_in;
        Ok(())
    }
}
