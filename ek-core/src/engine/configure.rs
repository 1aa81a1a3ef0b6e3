//! Applies the configuration file, and checks every plugin's settings before any plugin starts.

use super::entry::Candidate;
use super::settings::Settings;
#[cfg(feature = "config")]
use crate::actor::Factory;
use crate::error::PluginError;

impl Settings {
    /// Adds the file's sources, and takes out the plugins that it switches off. What it says
    /// outranks the builder.
    #[cfg(feature = "config")]
    pub(super) fn apply_file(
        &mut self,
        path: &std::path::Path,
        connectors: &[Factory],
        plugins: &mut Vec<Candidate>,
        problems: &mut Vec<PluginError>,
    ) -> Result<(), PluginError> {
        let mut names: Vec<_> = plugins.iter().map(|it| &*it.factory.name).collect();
        names.sort_unstable();
        let offered: Vec<_> = connectors.iter().map(|it| &*it.name).collect();
        let (file, sources) =
            crate::config::load(path, &names, &offered, self.under_test, problems)?;
        for source in sources {
            match source.connector.map(|at| &connectors[at]) {
                Some(it) => {
                    plugins.push(Candidate::new(Factory { name: source.key.into(), ..it.clone() }));
                }
                None => self.switched_off.push(source.key),
            }
        }
        plugins.retain(|Candidate { factory: plugin, descriptor }| {
            if descriptor.options.is_fake {
                return true;
            }
            let name = plugin.name.to_string();
            let Ok(keys) = file.host_keys(&name).map_err(|error| problems.push(error)) else {
                return true;
            };
            if keys.enable == Some(false) {
                self.switched_off.push(name);
            } else if keys.mailbox.or(keys.pool).is_some() {
                let said = self.overrides.entry(name).or_default();
                said.mailbox = keys.mailbox.map(|it| it.get() as usize).or(said.mailbox);
                said.pool = keys.pool.map(|it| it.get() as usize).or(said.pool);
            }
            keys.enable != Some(false)
        });
        // A source may be switched off in favour of another with its key.
        let present: std::collections::HashSet<_> =
            plugins.iter().map(|it| &*it.factory.name).collect();
        self.switched_off.retain(|name| !present.contains(&**name));
        self.switched_off.sort_unstable();
        for name in &self.switched_off {
            self.overrides.remove(name);
        }
        self.file = Some(file);
        Ok(())
    }

    pub(super) fn check_config(&self, candidate: &Candidate) -> Result<(), PluginError> {
        let Candidate { factory: plugin, descriptor } = candidate;
        match (descriptor.options.config, &self.file) {
            _ if descriptor.options.is_fake => Ok(()),
            (Some(check), file) if !plugin.is_value => check(&plugin.name, file.as_ref()),
            (Some(_), Some(file)) => file.refuse(&plugin.name, "was handed over already built"),
            (None, Some(file)) => file.refuse(&plugin.name, "has no `config`"),
            (_, None) => Ok(()),
        }
    }
}
