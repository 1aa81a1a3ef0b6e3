//! A plugin that is to be added to a running engine, with its settings and wiring.

use std::fmt;
use std::sync::Arc;

use super::settings::{Override, names};
use crate::actor::Factory;
use crate::config::Config;
use crate::error::BoxError;
use crate::plugin::handlers::Construct;
use crate::plugin::{Ctx, Plugin};

/// A plugin for [`MainEngine::add_spec`](crate::MainEngine::add_spec). What this says outranks the builder,
/// and the file outranks both.
///
/// ```
/// use ek_core::PluginSpec;
/// use ek_core::prelude::*;
///
/// #[plugin(publishes = [String])]
/// #[derive(Default)]
/// struct Stage;
///
/// #[handlers]
/// impl Stage {
///     #[on_event]
///     fn line(&mut self, ctx: &Ctx<Self>, line: &String) -> Result<(), SendError> {
///         ctx.publish(line.trim().to_owned()).send()
///     }
/// }
///
/// # fn main() -> Result<(), BoxError> {
/// let engine = MainEngine::builder().with::<Stage>().inputs("stage", [""; 0]).start()?;
/// engine.add_spec(PluginSpec::of::<Stage>("second").mailbox(16).inputs(["stage"]))?;
/// # Ok(()) }
/// ```
#[must_use = "give it to `add_spec`"]
pub struct PluginSpec {
    pub(super) factory: Factory,
    pub(super) said: Override,
}

impl PluginSpec {
    fn new(factory: Factory) -> Self {
        Self { factory, said: Override::default() }
    }

    /// A `P` that is built by its `#[new]` or `Default`.
    pub fn of<P: Construct>(name: &str) -> Self {
        Self::new(Factory { name: name.into(), ..Factory::constructed::<P>() })
    }

    /// A plugin that is already built.
    pub fn value<P: Plugin + Send>(name: &str, plugin: P) -> Self {
        Self::boxed(name, Box::new(plugin))
    }

    /// A large value must not be passed down the stack.
    pub(super) fn boxed<P: Plugin + Send>(name: &str, plugin: Box<P>) -> Self {
        Self::new(Factory::from_value(name, plugin))
    }

    /// A plugin that is built as by [`plugin_with`](crate::EngineBuilder::plugin_with).
    pub fn built_by<P: Plugin>(
        name: &str,
        build: impl Fn(&Ctx<P>) -> Result<P, BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self::new(Factory::from_fn(name, build))
    }

    /// Gives the plugin its `config`, in place of a table in the file.
    pub fn config<T: Config + Clone + Send + Sync>(mut self, settings: T) -> Self {
        self.said.config = Some(Arc::new(move || Box::new(settings.clone())));
        self
    }

    /// Sets how many messages its mailbox holds.
    pub fn mailbox(mut self, capacity: usize) -> Self {
        self.said.mailbox = Some(capacity);
        self
    }

    /// Sets how many instances it has.
    pub fn pool(mut self, size: usize) -> Self {
        self.said.pool = Some(size);
        self
    }

    /// As [`EngineBuilder::live`](crate::EngineBuilder::live).
    pub fn live(mut self, limit: usize) -> Self {
        self.said.live = Some(limit);
        self
    }

    /// As [`EngineBuilder::inputs`](crate::EngineBuilder::inputs).
    pub fn inputs(mut self, publishers: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.said.inputs = names(publishers);
        self
    }

    /// As [`EngineBuilder::uses`](crate::EngineBuilder::uses).
    pub fn uses(mut self, plugins: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.said.uses = names(plugins);
        self
    }
}

impl fmt::Debug for PluginSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PluginSpec").field(&self.factory.name).finish()
    }
}
