//! The file's `[[instances]]` and `[[sources]]`: plugins that the file itself adds, each of a type that
//! the program offers.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::DeValue;

use super::file::{File, read, unknown};
use super::settings::ConfigFile;
use crate::error::{PluginError, escaped};

/// The two names of the list.
const LISTS: [&str; 2] = ["instances", "sources"];
const KEYS: [&str; 6] = ["enable", "key", "connect", "params", "inputs", "uses"];

/// One entry.
#[derive(Default)]
pub(crate) struct Declared {
    /// The name of its plugin.
    pub(crate) key: String,
    /// The place of its type among those offered. `None` if it is switched off.
    pub(crate) connector: Option<usize>,
    pub(crate) inputs: Option<Arc<[Arc<str>]>>,
    pub(crate) uses: Option<Arc<[Arc<str>]>>,
}

/// What the program has, and so what a file may speak of.
pub(crate) struct Known<'a> {
    /// The names of its plugins, sorted.
    pub(crate) plugins: &'a [&'a str],
    /// Further names that may have a table.
    pub(crate) absent: &'a [&'a str],
    /// Those of the plugins that are fakes. One takes the place of an entry with its name.
    pub(crate) fakes: &'a [String],
    pub(crate) connectors: &'a [&'a str],
    /// It is a test's engine, which passes over what the file says of plugins that it lacks.
    pub(crate) is_partial: bool,
}

/// Reads a file. It fails only if that is not TOML; other mistakes go to `problems`.
pub(crate) fn load(
    path: &Path,
    text: Option<&str>,
    known: &Known<'_>,
    problems: &mut Vec<PluginError>,
) -> Result<(ConfigFile, Vec<Declared>), PluginError> {
    let mut file = text.map_or_else(|| File::open(path), |text| File::parse(path, text))?;
    let declared = file.read_lists(known, problems);
    let keys = declared.iter().map(|it| &*it.key);
    let mut names: Vec<_> = [known.plugins, known.absent].concat();
    names.extend(keys);
    names.sort_unstable();
    names.dedup();
    file.check_outline(&names, known.is_partial, problems);

    let is_off = |name: &&str| {
        // An entry may be switched off in favour of another with its key.
        let is_there = file.instances.contains_key(*name)
            || known.plugins.binary_search(name).is_ok()
            || known.absent.contains(name);
        !is_there || file.host_keys(name).is_ok_and(|keys| keys.enable == Some(false))
    };
    file.switched_off = names.into_iter().filter(is_off).map(str::to_owned).collect();
    Ok((ConfigFile(Arc::new(file)), declared))
}

fn name_is_taken(key: &str, entry: &str, is_the_programs: bool) -> String {
    let first = match is_the_programs {
        true => {
            "if the file is to make that one, mark its type `manual` and do not add it in code; otherwise "
        }
        false => "",
    };
    format!("another plugin is named {key:?}; {first}give this {entry} another `key`")
}

impl File {
    fn read_lists(&mut self, known: &Known<'_>, problems: &mut Vec<PluginError>) -> Vec<Declared> {
        let mut all = Vec::new();
        let mut places = HashMap::new();
        for (name, list) in LISTS.into_iter().filter_map(|name| Some((name, self.top(name)?))) {
            let one = name.trim_end_matches('s');
            let Some(entries) = list.get_ref().as_array() else {
                problems
                    .push(self.error(list.span(), &format!("write each {one} under `[[{name}]]`")));
                continue;
            };
            let place = format!("`[[{name}]]`");
            for (at, entry) in entries.iter().enumerate() {
                let connect = entry.get_ref().get("connect").and_then(|it| it.get_ref().as_str());
                if known.is_partial && connect.is_some_and(|it| !known.connectors.contains(&it)) {
                    continue;
                }
                let declared =
                    self.read_entry(&place, entry, known.connectors).and_then(|declared| {
                        let key = &declared.key;
                        if declared.connector.is_none() || known.fakes.contains(key) {
                            return Ok(declared);
                        }
                        let is_the_programs = known.plugins.binary_search(&&**key).is_ok();
                        if is_the_programs || places.insert(key.clone(), (name, at)).is_some() {
                            return Err(
                                self.error(entry.span(), &name_is_taken(key, one, is_the_programs))
                            );
                        }
                        Ok(declared)
                    });
                all.extend(declared.map_err(|error| problems.push(error)));
            }
        }
        self.instances = places;
        all
    }

    fn read_entry(
        &self,
        list: &str,
        entry: &Spanned<DeValue<'_>>,
        connectors: &[&str],
    ) -> Result<Declared, PluginError> {
        let wrong = |span, problem: &str| self.error(span, &format!("in {list}, {problem}"));
        let table =
            entry.get_ref().as_table().ok_or_else(|| wrong(entry.span(), "expected a table"))?;
        if let Some(key) = table.keys().find(|key| !KEYS.contains(&&**key.get_ref())) {
            return Err(wrong(key.span(), &unknown(key.get_ref(), &KEYS)));
        }
        let text = |name: &str| {
            let value = table
                .get(name)
                .ok_or_else(|| wrong(entry.span(), &format!("`{name}` is missing")))?;
            Ok((read::<String>(self, list, value, &[])?, value.span()))
        };
        let (key, place) = text("key")?;
        if !ek_names::is_legal(&key) {
            return Err(wrong(place, &PluginError::IllegalName(key).to_string()));
        }
        if self.optional(list, entry, "enable")? == Some(false) {
            return Ok(Declared { key, ..Declared::default() });
        }
        if let Some(params) = table.get("params").filter(|it| it.get_ref().as_table().is_none()) {
            return Err(wrong(params.span(), "`params` must be a table"));
        }
        let (connect, place) = text("connect")?;
        let connector = connectors.iter().rposition(|it| *it == connect).ok_or_else(|| {
            let expected = match connectors {
                [] => "the program offers none with `EngineBuilder::source`".to_owned(),
                _ => format!(
                    "expected `{}`, or one that you offer with `EngineBuilder::source`",
                    connectors.join("`, `")
                ),
            };
            wrong(place, &format!("unknown `connect` {connect:?}; {expected}"))
        })?;
        let names = |key| -> Result<_, PluginError> {
            let names: Option<Vec<String>> = self.optional(list, entry, key)?;
            Ok(names.map(|names| names.into_iter().map(Arc::from).collect()))
        };
        Ok(Declared {
            key,
            connector: Some(connector),
            inputs: names("inputs")?,
            uses: names("uses")?,
        })
    }

    fn optional<T: DeserializeOwned>(
        &self,
        list: &str,
        entry: &Spanned<DeValue<'_>>,
        key: &str,
    ) -> Result<Option<T>, PluginError> {
        entry.get_ref().get(key).map(|value| read(self, list, value, &[])).transpose()
    }

    pub(super) fn entry(&self, plugin: &str) -> Option<&Spanned<DeValue<'_>>> {
        let &(list, at) = self.instances.get(plugin)?;
        self.top(list)?.get_ref().get(at)
    }

    /// The `params` of a plugin that the file adds. They are empty if its entry has none.
    pub(super) fn params(&self, plugin: &str) -> Option<Spanned<DeValue<'_>>> {
        let entry = self.entry(plugin)?;
        let empty = || Spanned::new(entry.span(), DeValue::Table(Default::default()));
        Some(entry.get_ref().get("params").cloned().unwrap_or_else(empty))
    }
}

impl ConfigFile {
    /// The plugins that it takes out, sorted.
    pub(crate) fn switched_off(&self) -> &[String] {
        &self.0.switched_off
    }

    pub(crate) fn switches_off(&self, plugin: &str) -> bool {
        self.switched_off().binary_search_by_key(&plugin, String::as_str).is_ok()
    }

    /// Gives an error the line where a plugin's entry has `name` under `key`, if it has.
    pub(crate) fn locate(
        &self,
        plugin: &str,
        key: &str,
        name: &str,
        error: PluginError,
    ) -> PluginError {
        let names =
            self.0.entry(plugin).and_then(|entry| entry.get_ref().get(key)?.get_ref().as_array());
        match names.and_then(|names| names.iter().rfind(|it| it.get_ref().as_str() == Some(name))) {
            Some(name) => self.0.error(name.span(), &error.to_string()),
            None => error,
        }
    }

    /// Whether the plugin's entry is under `[[instances]]`.
    pub(crate) fn has_instance(&self, plugin: &str) -> bool {
        self.0.instances.get(plugin).is_some_and(|&(list, _)| list == LISTS[0])
    }

    /// An error about a plugin, with the line of its entry if it has one.
    pub(crate) fn error_about(&self, plugin: &str, problem: &str) -> PluginError {
        self.0
            .entry(plugin)
            .map_or_else(|| self.error(problem), |it| self.0.error(it.span(), problem))
    }

    /// An error about the file as a whole.
    pub(super) fn error(&self, problem: &str) -> PluginError {
        let problem = escaped(problem).to_string();
        PluginError::Config { file: self.0.path.clone(), line: None, problem }
    }
}
