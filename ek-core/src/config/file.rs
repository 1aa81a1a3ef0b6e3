//! Reads the file, checks its outline, and takes the host's keys from each plugin's table.

use std::collections::HashMap;
use std::io::Read;
use std::num::NonZero;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::section::{ConfigFile, read, unknown};
use super::sources::Source;
use crate::address::escaped;
use crate::error::PluginError;

pub(super) const HOST_KEYS: [&str; 3] = ["enable", "mailbox", "pool"];
const PARTS: [&str; 2] = ["plugins", "sources"];
const LARGEST: u64 = 16 << 20;

self_cell::self_cell! {
    struct Document {
        owner: String,
        #[covariant]
        dependent: DeTable,
    }
}

pub(super) struct File {
    pub(super) path: PathBuf,
    document: Document,
    /// For each source that is switched on, its place in `[[sources]]`.
    pub(super) sources: HashMap<String, usize>,
}

/// What the file tells the engine about a plugin.
pub(crate) struct HostKeys {
    pub(crate) enable: Option<bool>,
    pub(crate) mailbox: Option<NonZero<u32>>,
    pub(crate) pool: Option<NonZero<u32>>,
}

fn error_in(path: &Path, text: &str, span: Range<usize>, problem: &str) -> PluginError {
    let line = 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
    PluginError::Config {
        file: path.to_owned(),
        line: Some(line),
        problem: escaped(problem).to_string(),
    }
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
    let unreadable = |problem| PluginError::Config { file: path.to_owned(), line: None, problem };
    let text =
        std::fs::File::open(path).and_then(|file| std::io::read_to_string(file.take(LARGEST + 1)));
    let text = text.map_err(|error| unreadable(error.to_string()))?;
    if text.len() as u64 > LARGEST {
        return Err(unreadable(format!("it is larger than {} MiB", LARGEST >> 20)));
    }
    // toml keeps the line ends inside a multi-line string as they are.
    let document = Document::try_new(text.replace("\r\n", "\n"), |text| {
        let invalid = |error: toml::de::Error| {
            error_in(path, text, error.span().unwrap_or(0..0), error.message())
        };
        DeTable::parse(text).map(Spanned::into_inner).map_err(invalid)
    })?;
    let mut file = File { path: path.to_owned(), document, sources: HashMap::new() };
    let sources = file.read_sources(connectors, names, partial, problems);
    let mut names: Vec<_> =
        names.iter().copied().chain(sources.iter().map(|it| &*it.key)).collect();
    names.sort_unstable();
    file.check_outline(&names, partial, problems);
    Ok((ConfigFile(Arc::new(file)), sources))
}

impl File {
    fn check_outline(&self, names: &[&str], partial: bool, problems: &mut Vec<PluginError>) {
        let strays = self
            .document
            .borrow_dependent()
            .keys()
            .filter(|key| !PARTS.contains(&&**key.get_ref()));
        problems.extend(strays.map(|key| self.error(key.span(), &unknown(key.get_ref(), &PARTS))));
        let plugins = self
            .top("plugins")
            .and_then(|it| self.as_table(it).map_err(|error| problems.push(error)).ok());
        for (name, table) in plugins.into_iter().flatten() {
            if !partial && names.binary_search(&&**name.get_ref()).is_err() {
                let problem = format!(
                    "unknown plugin {:?}; expected `{}`",
                    name.get_ref(),
                    names.join("`, `")
                );
                problems.push(self.error(name.span(), &problem));
            }
            problems.extend(self.as_table(table).err());
        }
    }

    pub(super) fn top(&self, key: &str) -> Option<&Spanned<DeValue<'_>>> {
        self.document.borrow_dependent().get(key)
    }

    pub(super) fn error(&self, span: Range<usize>, problem: &str) -> PluginError {
        error_in(&self.path, self.document.borrow_owner(), span, problem)
    }

    fn as_table<'a, 'i>(
        &self,
        value: &'a Spanned<DeValue<'i>>,
    ) -> Result<&'a DeTable<'i>, PluginError> {
        let problem = || {
            format!("expected a table `[plugins.<name>]`, not this {}", value.get_ref().type_str())
        };
        value.get_ref().as_table().ok_or_else(|| self.error(value.span(), &problem()))
    }

    fn table(&self, plugin: &str) -> Option<&Spanned<DeValue<'_>>> {
        self.top("plugins")?.get_ref().get(plugin)
    }

    pub(super) fn host_keys(&self, plugin: &str) -> Result<HostKeys, PluginError> {
        Ok(HostKeys {
            enable: self.key(plugin, "enable")?,
            mailbox: self.key(plugin, "mailbox")?,
            pool: self.key(plugin, "pool")?,
        })
    }

    fn key<T: DeserializeOwned>(&self, plugin: &str, key: &str) -> Result<Option<T>, PluginError> {
        let value = self.table(plugin).and_then(|table| table.get_ref().get(key));
        value.map(|value| read(self, &format!("`[plugins.{plugin}]`"), value, &[])).transpose()
    }

    /// A plugin's table, less the host's keys.
    pub(super) fn own_keys(&self, plugin: &str) -> Option<Spanned<DeValue<'_>>> {
        let table = self.table(plugin)?;
        let mut own = table.get_ref().as_table()?.clone();
        for key in HOST_KEYS {
            own.remove(key);
        }
        Some(Spanned::new(table.span(), DeValue::Table(own)))
    }
}
