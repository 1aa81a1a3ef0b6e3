//! Reads the file, checks its outline, and takes the host's keys from each plugin's table.

use std::collections::HashMap;
use std::io::Read;
use std::num::NonZero;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use crate::error::{PluginError, escaped, nearest};

pub(super) const HOST_KEYS: [&str; 3] = ["enable", "mailbox", "pool"];
const PARTS: [&str; 3] = ["plugins", "instances", "sources"];
/// An error lists up to this many names.
const MOST_LISTED: usize = 20;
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
    /// For each entry that is switched on, the name of its list and its place there.
    pub(super) instances: HashMap<String, (&'static str, usize)>,
    /// The plugins that it takes out, sorted.
    pub(super) switched_off: Vec<String>,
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

impl File {
    pub(super) fn open(path: &Path) -> Result<Self, PluginError> {
        let unreadable =
            |problem| PluginError::Config { file: path.to_owned(), line: None, problem };
        let text = std::fs::File::open(path)
            .and_then(|file| std::io::read_to_string(file.take(LARGEST + 1)));
        let text = text.map_err(|error| unreadable(error.to_string()))?;
        if text.len() as u64 > LARGEST {
            return Err(unreadable(format!("it is larger than {} MiB", LARGEST >> 20)));
        }
        Self::parse(path, &text)
    }

    pub(super) fn parse(path: &Path, text: &str) -> Result<Self, PluginError> {
        // toml keeps the line ends inside a multi-line string as they are.
        let document = Document::try_new(text.replace("\r\n", "\n"), |text| {
            let invalid = |error: toml::de::Error| {
                error_in(path, text, error.span().unwrap_or(0..0), error.message())
            };
            DeTable::parse(text).map(Spanned::into_inner).map_err(invalid)
        })?;
        Ok(Self {
            path: path.to_owned(),
            document,
            instances: HashMap::new(),
            switched_off: Vec::new(),
        })
    }

    pub(super) fn check_outline(
        &self,
        names: &[&str],
        partial: bool,
        problems: &mut Vec<PluginError>,
    ) {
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
                let expected = match nearest(name.get_ref(), names.iter().copied()) {
                    Some(nearest) if names.len() > MOST_LISTED => {
                        format!("the nearest name is `{nearest}`")
                    }
                    _ => format!("expected `{}`", names.join("`, `")),
                };
                let problem = format!("unknown plugin {:?}; {expected}", name.get_ref());
                problems.push(self.error(name.span(), &problem));
            }
            problems.extend(self.as_table(table).err());
        }
    }

    pub(super) fn text(&self) -> &str {
        self.document.borrow_owner()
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

/// Reads a value into a type. A key that the type has no use for is an error.
pub(super) fn read<T: DeserializeOwned>(
    file: &File,
    place: &str,
    table: &Spanned<DeValue<'_>>,
    keys: &[&str],
) -> Result<T, PluginError> {
    let mut ignored = None;
    let note =
        |path: serde_ignored::Path<'_>| _ = ignored.get_or_insert_with(|| locate(table, &path));
    let outcome = serde_ignored::deserialize(ValueDeserializer::from(table.clone()), note);
    let at = |span, problem: &str| file.error(span, &format!("in {place}, {problem}"));
    // First, since a misspelt key also shows as a missing one.
    match ignored {
        Some((span, path)) if path.len() == 1 => Err(at(span, &unknown(&path[0], keys))),
        Some((span, path)) => Err(at(span, &format!("unknown key {:?}", path.join(".")))),
        None => outcome.map_err(|error| at(error.span().unwrap_or(table.span()), error.message())),
    }
}

pub(super) fn unknown(key: &str, expected: &[&str]) -> String {
    match expected {
        [] => format!("unknown key {key:?}"),
        _ if ["inputs", "uses"].contains(&key) && expected.starts_with(&HOST_KEYS) => {
            format!(
                "`{key}` belongs in an `[[instances]]` entry or on the builder, and is an unknown key here"
            )
        }
        _ => format!("unknown key {key:?}; expected `{}`", expected.join("`, `")),
    }
}

/// Where in the file a path leads, and its steps.
fn locate(
    table: &Spanned<DeValue<'_>>,
    path: &serde_ignored::Path<'_>,
) -> (Range<usize>, Vec<String>) {
    use serde_ignored::Path;

    fn steps(path: &Path<'_>) -> Vec<String> {
        match path {
            Path::Root => Vec::new(),
            Path::Seq { parent, index } => [steps(parent), vec![index.to_string()]].concat(),
            Path::Map { parent, key } => [steps(parent), vec![key.clone()]].concat(),
            Path::Some { parent }
            | Path::NewtypeStruct { parent }
            | Path::NewtypeVariant { parent } => steps(parent),
        }
    }
    let steps = steps(path);
    let value = steps.iter().fold(table, |value, step| {
        let by_index = || value.get_ref().get(step.parse::<usize>().ok()?);
        value.get_ref().get(step).or_else(by_index).unwrap_or(value)
    });
    (value.span(), steps)
}
