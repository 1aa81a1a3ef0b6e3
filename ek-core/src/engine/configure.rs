//! Applies the configuration file, and checks every plugin's settings before any plugin starts.

use std::sync::Arc;

use super::Settings;
use crate::error::PluginError;
use crate::worker::{Blueprint, Description};

impl Settings {
    /// Takes out the plugins that the file switches off. What it says outranks the builder.
    #[cfg(feature = "config")]
    pub(super) fn apply_file(
        &mut self,
        path: &std::path::Path,
        mut plugins: Vec<(Blueprint, Arc<Description>)>,
    ) -> Result<Vec<(Blueprint, Arc<Description>)>, PluginError> {
        let mut names: Vec<_> = plugins.iter().map(|(plugin, _)| &*plugin.name).collect();
        names.sort_unstable();
        let file = self.file.insert(crate::config::load(path, &names)?);
        for name in names {
            let keys = file.host_keys(name)?;
            if keys.enable == Some(false) {
                self.overrides.remove(name);
                self.switched_off.push(name.to_owned());
            } else if keys.mailbox.or(keys.pool).is_some() {
                let said = self.overrides.entry(name.to_owned()).or_default();
                said.mailbox = keys.mailbox.map(|it| it.get() as usize).or(said.mailbox);
                said.pool = keys.pool.map(|it| it.get() as usize).or(said.pool);
            }
        }
        plugins.retain(|(plugin, _)| {
            self.switched_off.binary_search_by(|it| (**it).cmp(&plugin.name)).is_err()
        });
        Ok(plugins)
    }

    pub(super) fn check_config(
        &self,
        plugin: &Blueprint,
        description: &Arc<Description>,
    ) -> Result<(), PluginError> {
        match (description.options.config, &self.file) {
            (Some(check), file) if !plugin.recipe.built => check(&plugin.name, file.as_ref()),
            (Some(_), Some(file)) => file.refuse(&plugin.name, "was handed over already built"),
            (None, Some(file)) => file.refuse(&plugin.name, "has no `config`"),
            (_, None) => Ok(()),
        }
    }
}
