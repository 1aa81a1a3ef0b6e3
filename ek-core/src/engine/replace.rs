//! Putting one plugin in the place of another, behind the same mailboxes.

use std::sync::Arc;

use super::candidate::Candidate;
use super::change::Change;
use super::core::Core;
use super::entry::Entry;
use super::needs::Needs;
use super::paused::Paused;
use super::stop::unfinished;
use crate::actor::{Factory, Make, Value};
use crate::error::PluginError;
use crate::mailbox::PluginState;
use crate::message::{Route, TypeTag};
use crate::plugin::{OnPanic, Options, Placement};

/// What the application gives for a replacement.
pub(super) struct Replacement<F> {
    /// That of the new type. It cannot build one.
    pub(super) factory: Factory,
    /// The type that the old plugin must have, if its state is carried over. Otherwise there is one value.
    pub(super) carried: Option<TypeTag>,
    /// Gives the way to make the value, for each instance.
    pub(super) make: F,
}

impl Core {
    pub(super) fn replace(
        &self,
        replacement: Replacement<impl FnMut() -> Make>,
    ) -> Result<(), PluginError> {
        let Replacement { factory, carried, mut make } = replacement;
        let name = factory.name.clone();
        let mut change = Change::begin(self, "replace")?;
        change.check_caller(&*self.running(&name)?)?;
        change.claim([name.clone()])?;
        let old = self.running(&name)?;
        let new = old.replaced_by(factory, carried).map_err(|why| old.refusal(&why))?;
        let needs = self.check_wiring(&old, &new)?;

        let mut paused = Paused::new(&change, &old);
        // They are made before anything stops, since a user's `Clone` may panic.
        let mut values: Vec<_> = (0..paused.size()).map(|_| Value::Made(make())).collect();
        if let Err(error) = paused.swap(&new, &needs, || values.pop().expect("each has one")) {
            paused.restore();
            return Err(error);
        }
        let mut registry = self.registry();
        registry.insert(&new);
        registry.set_required(&name, &needs.required);
        self.router.providers.change(&[], &new.endpoints());
        self.router.announce("ePlugUp", &name, None);
        drop(registry);
        unfinished(paused.undone())
    }

    /// Finds the new plugin's dependencies, and checks that it still feeds those that have it as an input.
    fn check_wiring(&self, old: &Entry, new: &Arc<Entry>) -> Result<Needs, PluginError> {
        let registry = self.registry();
        let mut problems = Vec::new();
        let needs = registry.needs(&self.settings, new, &mut problems);
        problems.into_iter().try_for_each(Err)?;
        let kept = &new.descriptor.options.publishes;
        for event in old
            .descriptor
            .options
            .publishes
            .iter()
            .filter(|it| kept.iter().all(|kept| kept.id != it.id))
        {
            let [_, wired] = old.subjects_of(*event);
            if let Some(fed) =
                registry.entries.values().find(|it| it.subscriptions().contains(&wired))
            {
                let why = format!(
                    "`{}` takes `{}` from it, which the new one does not publish",
                    fed.name(),
                    event.name
                );
                return Err(old.refusal(&why));
            }
        }
        Ok(needs)
    }
}

impl Paused<'_> {
    /// Stops the plugin and starts another. If that fails, it must be restored.
    fn swap(
        &mut self,
        new: &Entry,
        needs: &Needs,
        value: impl FnMut() -> Value,
    ) -> Result<(), PluginError> {
        self.stop(false)?;
        self.replace(new, needs, value);
        if self.size() > 1 {
            self.wait_for_stop_and_start()?;
            self.confirm();
            // The new ones have started, so only an old one's `Drop` can be late.
            let _ = self.wait_for_start();
            return Ok(());
        }
        // One instance needs no verdict from this thread, so its pause does not wait for that to be run.
        self.confirm_if_started();
        let outcome = self.wait_for_stop_and_start();
        if let Err(PluginError::Busy(_) | PluginError::Stopped) = outcome {
            self.take_back_orders();
            if self.is_confirming() {
                // It has got to the last order after all, so only the old one's `Drop` can be late.
                let has_failed =
                    |it: &Result<(), _>| matches!(it, Err(PluginError::StartFailed { .. }));
                return Some(self.wait_for_start()).filter(has_failed).unwrap_or(Ok(()));
            }
        }
        outcome
    }
}

impl Entry {
    fn refusal(&self, why: &str) -> PluginError {
        PluginError::Invalid {
            plugin: self.name().to_string(),
            problem: format!("cannot be replaced: {why}"),
        }
    }

    fn replaced_by(
        &self,
        mut factory: Factory,
        carried: Option<TypeTag>,
    ) -> Result<Arc<Self>, String> {
        let kind = self.descriptor.kind;
        match carried {
            Some(wanted) if wanted.id != kind.id => {
                return Err(format!("it is a `{}`, not a `{}`", kind.name, wanted.name));
            }
            None if self.address.keys.is_some() => {
                return Err(
                    "it is keyed, and one value cannot serve every key; use `replace_with`".into(),
                );
            }
            None if self.instances.len() > 1 => {
                return Err("it is a pool, which one value cannot fill; use `replace_with`".into());
            }
            _ => self.check_is_settled()?,
        }
        let descriptor = Arc::new((factory.describe)());
        let mut former_types = self.former_types.clone();
        if factory.kind.id == kind.id {
            factory.state_is_send |= self.factory.state_is_send;
        } else {
            former_types.retain(|id| *id != factory.kind.id);
            former_types.push(kind.id);
        }
        // Later instances must be built, but not those of a persistent plugin, which are loaded.
        let options = &descriptor.options;
        if options.keyed.is_some()
            || (options.on_panic == OnPanic::Restart && options.persist.is_none())
        {
            factory = match factory.constructed {
                _ if factory.kind.id == self.chosen.factory.kind.id => self.chosen.factory.clone(),
                Some(constructed) => {
                    Factory { name: factory.name, ..Factory::from_erased(constructed) }
                }
                None => {
                    return Err(
                        "the new type is keyed or restarts, so it needs a `#[new]` or `Default`"
                            .into(),
                    );
                }
            };
        }
        self.check_fit(&Candidate::new(
            factory.clone(),
            descriptor.clone(),
            self.chosen.said.clone(),
        ))?;
        Ok(Arc::new(Self { factory, descriptor, former_types, ..self.clone() }))
    }

    /// Fails if it has yet to start, or is on its way out.
    pub(super) fn check_is_settled(&self) -> Result<(), String> {
        let mut states = self.address.mailboxes.iter().map(|mailbox| mailbox.state());
        match states.find(|it| !matches!(it, PluginState::Running | PluginState::Quarantined)) {
            Some(PluginState::Ready) => Err("it is still starting".into()),
            None if !self.is_leaving() => Ok(()),
            _ => Err("it is stopping".into()),
        }
    }

    /// Fails unless the new plugin can take over this one's mailboxes, stubs and threads.
    pub(super) fn check_fit(&self, new: &Candidate) -> Result<(), String> {
        let (ours, theirs) = (&self.descriptor.options, &new.descriptor.options);
        let mut routes = self.address.routes.iter().zip(new.descriptor.routes.iter());
        if let Some((old, new)) = routes.find(|(old, new)| !old.is_same_as(new)) {
            let [old, new] = [old, new].map(Route::to_string);
            let difference = if old == new {
                format!("`{old}` has other keys or arguments")
            } else {
                format!("it has `{old}` where the new one has `{new}`")
            };
            return Err(format!(
                "the new one needs the same handlers in the same order, but {difference}"
            ));
        }
        let services = |it: &(TypeTag, u32)| (it.0.id, it.1);
        let keying = |it: &Options| it.keyed.map(|it| (it.key.id, it.idle));
        let same_keys = [
            (
                "provides",
                ours.provides.iter().map(services).eq(theirs.provides.iter().map(services)),
            ),
            ("keyed` and `idle", keying(ours) == keying(theirs)),
            ("persist", ours.persist.is_some() == theirs.persist.is_some()),
            ("overflow", ours.overflow == theirs.overflow),
            ("tasks", ours.tasks == theirs.tasks),
            ("thread` or `shared", self.placement == new.placement()),
        ];
        if let Some((key, _)) = same_keys.into_iter().find(|(_, is_same)| !is_same) {
            return Err(format!("the new one needs the same `{key}`"));
        }
        let may_sleep = self.address.keys.as_ref().is_some_and(|keys| keys.limits.may_sleep);
        if (self.can_move || may_sleep) && !new.factory.state_is_send {
            return Err("it changes thread, and the new one is not known to be `Send`".into());
        }
        let shares_pool = self.can_move && self.placement == Placement::Shared;
        if shares_pool && self.factory.futures_are_send && !new.factory.futures_are_send {
            return Err(
                "it changes thread as it awaits, and the new one's futures are not `Send`".into()
            );
        }
        if self.address.spread.runs_in_place && !new.factory.can_run_in_place {
            return Err("the new one's handlers are too large to run `inline`".into());
        }
        Ok(())
    }
}
