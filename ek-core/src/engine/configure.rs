//! Applies the configuration file to the plugins that the program has chosen.

use std::path::PathBuf;
use std::sync::Arc;

use super::candidate::Candidate;
use super::settings::{Override, Settings};
use crate::actor::Factory;
use crate::config::{ConfigFile, Known, load};
use crate::error::PluginError;
use crate::message::{RouteKind, TypeTag};

/// What an engine needs in order to read its file, at the start and again.
#[derive(Clone, Default)]
pub(super) struct Catalog {
    pub(super) path: Option<PathBuf>,
    /// If it has this, `path` is only its name.
    pub(super) text: Option<Arc<str>>,
    /// Each is named as the file's `connect` names it.
    pub(super) connectors: Vec<Factory>,
    /// The names of the plugins that the program chose at the start, which may since have been removed.
    pub(super) names: Vec<Arc<str>>,
    /// Those of the program's plugins that the file has switched off.
    pub(super) switched_off: Vec<Candidate>,
}

impl Catalog {
    /// Reads the file, if there is one. It adds the file's instances to `plugins`, and moves those that are
    /// switched off here. What the file says outranks the builder.
    pub(super) fn apply(
        &mut self,
        settings: &Settings,
        plugins: &mut Vec<Candidate>,
        problems: &mut Vec<PluginError>,
    ) -> Result<Option<ConfigFile>, PluginError> {
        let Some(path) = &self.path else { return Ok(None) };
        let mut names: Vec<_> = plugins.iter().map(|it| &**it.name()).collect();
        names.sort_unstable();
        let earlier =
            self.names.iter().map(|it| &**it).filter(|it| names.binary_search(it).is_err());
        let fakes = plugins.iter().filter(|it| it.descriptor.options.is_fake);
        let fakes: Vec<_> = fakes.map(|it| it.name().to_string()).collect();
        let known = Known {
            fakes: &fakes,
            plugins: &names,
            absent: &settings.later.iter().map(String::as_str).chain(earlier).collect::<Vec<_>>(),
            connectors: &self.connectors.iter().map(|it| &*it.name).collect::<Vec<_>>(),
            is_partial: settings.under_test,
        };
        let (file, declared) = load(path, self.text.as_deref(), &known, problems)?;
        for name in &settings.later {
            problems.extend(file.host_keys(name).err());
        }

        let descriptors: Vec<_> =
            self.connectors.iter().map(|it| Arc::new((it.describe)())).collect();
        for entry in declared {
            let Some(at) = entry.connector.filter(|_| !fakes.contains(&entry.key)) else {
                continue;
            };
            let wiring = Override { inputs: entry.inputs, uses: entry.uses, ..Override::default() };
            let said = wiring.or(settings.overrides.get(&entry.key));
            let factory = Factory { name: entry.key.into(), ..self.connectors[at].clone() };
            plugins.push(Candidate {
                is_declared: true,
                ..Candidate::new(factory, descriptors[at].clone(), said)
            });
        }
        for plugin in plugins.iter_mut() {
            problems.extend(plugin.apply_host_keys(&file).err());
            problems.extend(plugin.check_for_echo(&file).err());
        }
        let is_off =
            |it: &mut Candidate| !it.descriptor.options.is_fake && file.switches_off(it.name());
        self.switched_off = plugins.extract_if(.., is_off).filter(|it| !it.is_declared).collect();
        Ok(Some(file))
    }
}

impl Candidate {
    /// A stage whose `inputs` have been forgotten would be fed its own output for ever.
    fn check_for_echo(&self, file: &ConfigFile) -> Result<(), PluginError> {
        let name = self.name();
        if self.said.inputs.is_some() || !file.has_instance(name) || file.switches_off(name) {
            return Ok(());
        }
        let routes = &self.descriptor.routes;
        let is_taken = |event: &&TypeTag| {
            routes.iter().any(|it| it.kind == RouteKind::Event && it.payload.id == event.id)
        };
        self.descriptor.options.publishes.iter().find(is_taken).map_or(Ok(()), |event| {
            let problem = format!(
                "`{name}` needs `inputs`, or it would take the `{}` that it publishes",
                event.name
            );
            Err(file.error_about(name, &problem))
        })
    }

    /// Takes the engine's own keys from the plugin's table.
    pub(super) fn apply_host_keys(&mut self, file: &ConfigFile) -> Result<(), PluginError> {
        if !self.descriptor.options.is_fake {
            let keys = file.host_keys(self.name())?;
            let [mailbox, pool] = [keys.mailbox, keys.pool].map(|it| Some(it?.get() as usize));
            self.said = Override { mailbox, pool, ..Override::default() }.or(Some(&self.in_code));
        }
        Ok(())
    }
}
