//! The file's `[[sources]]`: plugins that the file itself adds, each of a type that the program offers.

use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::DeValue;

use super::file::{File, read, unknown};
use super::settings::ConfigFile;
use crate::error::PluginError;

const KEYS: [&str; 4] = ["enable", "key", "connect", "params"];

/// One entry.
pub(crate) struct Source {
    /// The name of its plugin.
    pub(crate) key: String,
    /// The place of its type among those offered. `None` if it is switched off.
    pub(crate) connector: Option<usize>,
}

/// Reads a file that may have a table for each of `names`, which are sorted, and sources of each
/// of `connectors`. It fails only if it is not TOML; other mistakes go to `problems`. An engine
/// that is `partial`, as in a test, passes over what the file says of plugins that it lacks.
pub(crate) fn load(
    path: &Path,
    names: &[&str],
    connectors: &[&str],
    partial: bool,
    problems: &mut Vec<PluginError>,
) -> Result<(ConfigFile, Vec<Source>), PluginError> {
    let mut file = File::open(path)?;
    let sources = file.read_sources(connectors, names, partial, problems);
    let mut names: Vec<_> =
        names.iter().copied().chain(sources.iter().map(|it| &*it.key)).collect();
    names.sort_unstable();
    file.check_outline(&names, partial, problems);
    Ok((ConfigFile(Arc::new(file)), sources))
}

impl File {
    /// Reads the entries. `taken` is the sorted names of the other plugins.
    fn read_sources(
        &mut self,
        connectors: &[&str],
        taken: &[&str],
        partial: bool,
        problems: &mut Vec<PluginError>,
    ) -> Vec<Source> {
        let Some(list) = self.top("sources") else { return Vec::new() };
        let Some(entries) = list.get_ref().as_array() else {
            problems.push(self.error(list.span(), "write each source under `[[sources]]`"));
            return Vec::new();
        };
        let (mut sources, mut places) = (Vec::new(), std::collections::HashMap::new());
        for (at, entry) in entries.iter().enumerate() {
            let connect = entry.get_ref().get("connect").and_then(|it| it.get_ref().as_str());
            if partial && connect.is_some_and(|it| !connectors.contains(&it)) {
                continue;
            }
            let source = self.source(entry, connectors).and_then(|source| {
                let key = &source.key;
                if source.connector.is_some()
                    && (taken.binary_search(&&**key).is_ok()
                        || places.insert(key.clone(), at).is_some())
                {
                    let problem =
                        format!("another plugin is named {key:?}; give this source another `key`");
                    return Err(self.error(entry.span(), &problem));
                }
                Ok(source)
            });
            sources.extend(source.map_err(|error| problems.push(error)));
        }
        self.sources = places;
        sources
    }

    fn source(
        &self,
        entry: &Spanned<DeValue<'_>>,
        connectors: &[&str],
    ) -> Result<Source, PluginError> {
        let wrong = |span, problem: &str| self.error(span, &format!("in `[[sources]]`, {problem}"));
        let table =
            entry.get_ref().as_table().ok_or_else(|| wrong(entry.span(), "expected a table"))?;
        if let Some(key) = table.keys().find(|key| !KEYS.contains(&&**key.get_ref())) {
            return Err(wrong(key.span(), &unknown(key.get_ref(), &KEYS)));
        }
        let text = |name: &str| {
            let value = table
                .get(name)
                .ok_or_else(|| wrong(entry.span(), &format!("`{name}` is missing")))?;
            Ok((self.source_value::<String>(value)?, value.span()))
        };
        let (key, place) = text("key")?;
        if !ek_names::is_legal(&key) {
            return Err(wrong(place, &PluginError::IllegalName(key).to_string()));
        }
        if table.get("enable").map(|it| self.source_value(it)).transpose()? == Some(false) {
            return Ok(Source { key, connector: None });
        }
        if let Some(params) = table.get("params").filter(|it| it.get_ref().as_table().is_none()) {
            return Err(wrong(params.span(), "`params` must be a table"));
        }
        let (connect, place) = text("connect")?;
        let connector = connectors.iter().rposition(|it| *it == connect).ok_or_else(|| {
            let expected = match connectors {
                [] => "the program offers none with `EngineBuilder::source`".to_owned(),
                _ => format!("expected `{}`", connectors.join("`, `")),
            };
            wrong(place, &format!("unknown `connect` {connect:?}; {expected}"))
        })?;
        Ok(Source { key, connector: Some(connector) })
    }

    fn source_value<T: DeserializeOwned>(
        &self,
        value: &Spanned<DeValue<'_>>,
    ) -> Result<T, PluginError> {
        read(self, "`[[sources]]`", value, &[])
    }

    /// The `params` of a plugin that is a source. They are empty if the entry has none.
    pub(super) fn params(&self, plugin: &str) -> Option<Spanned<DeValue<'_>>> {
        let entry = self.top("sources")?.get_ref().get(*self.sources.get(plugin)?)?;
        let empty = || Spanned::new(entry.span(), DeValue::Table(Default::default()));
        Some(entry.get_ref().get("params").cloned().unwrap_or_else(empty))
    }
}
