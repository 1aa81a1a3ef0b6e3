//! A plugin's table of the file, read into a user's type. A key that the type has no use for is an error.

use std::ops::Range;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Deserializer, Visitor, value};
use serde_ignored::Path;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::Config;
use super::file::{File, HOST_KEYS, HostKeys};
use crate::error::PluginError;

/// An engine's configuration file.
#[derive(Clone)]
pub struct ConfigFile(pub(super) Arc<File>);

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned> Config for T {
    fn __read(plugin: &str, file: Option<&ConfigFile>) -> Result<Self, PluginError> {
        let invalid = |problem| PluginError::Invalid { plugin: plugin.to_owned(), problem };
        let fields = fields_of::<T>();
        if let Some(ConfigFile(file)) = file
            && let Some(params) = file.params(plugin)
        {
            file.refuse(
                file.own_keys(plugin),
                &HOST_KEYS,
                plugin,
                "takes its settings from `params`",
            )?;
            return read(file, &format!("the `params` of `{plugin}`"), &params, fields);
        }
        if let Some(key) = fields.iter().find(|field| HOST_KEYS.contains(field)) {
            return Err(invalid(format!(
                "has a setting `{key}`, which is the engine's own key; rename it"
            )));
        }
        if let Some(ConfigFile(file)) = file
            && let Some(table) = file.own_keys(plugin)
        {
            return read(
                file,
                &format!("`[plugins.{plugin}]`"),
                &table,
                &[&HOST_KEYS, fields].concat(),
            );
        }
        let empty = ValueDeserializer::from(Spanned::new(0..0, DeValue::Table(DeTable::new())));
        T::deserialize(empty).map_err(|error| {
            let place = file
                .map_or("a file given to `config_file`".into(), |it| format!("{:?}", it.0.path));
            invalid(format!("needs `[plugins.{plugin}]` in {place}: {}", error.message()))
        })
    }
}

impl ConfigFile {
    pub(crate) fn host_keys(&self, plugin: &str) -> Result<HostKeys, PluginError> {
        self.0.host_keys(plugin)
    }

    /// Fails if there are any settings, since nothing would read them.
    pub(crate) fn refuse(&self, plugin: &str, why: &str) -> Result<(), PluginError> {
        self.0.refuse(self.0.own_keys(plugin), &HOST_KEYS, plugin, why)?;
        self.0.refuse(self.0.params(plugin), &[], plugin, why)
    }
}

impl File {
    fn refuse(
        &self,
        table: Option<Spanned<DeValue<'_>>>,
        expected: &[&str],
        plugin: &str,
        why: &str,
    ) -> Result<(), PluginError> {
        let keys =
            table.iter().filter_map(|table| table.get_ref().as_table()).flat_map(DeTable::keys);
        keys.min_by_key(|key| key.span().start).map_or(Ok(()), |key| {
            let problem = format!("{}, since `{plugin}` {why}", unknown(key.get_ref(), expected));
            Err(self.error(key.span(), &problem))
        })
    }
}

pub(super) fn read<T: DeserializeOwned>(
    file: &File,
    place: &str,
    table: &Spanned<DeValue<'_>>,
    keys: &[&str],
) -> Result<T, PluginError> {
    let mut ignored = None;
    let note = |path: Path<'_>| _ = ignored.get_or_insert_with(|| locate(table, &path));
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
        _ => format!("unknown key {key:?}; expected `{}`", expected.join("`, `")),
    }
}

/// Where in the file a path leads, and its steps.
fn locate(table: &Spanned<DeValue<'_>>, path: &Path<'_>) -> (Range<usize>, Vec<String>) {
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

/// The fields of a struct, which it names to any deserializer that it is offered.
fn fields_of<T: DeserializeOwned>() -> &'static [&'static str] {
    struct Asking<'a>(&'a mut &'static [&'static str]);

    impl<'de> Deserializer<'de> for Asking<'_> {
        type Error = value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(serde::de::Error::custom("only asking"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields: &[&str] = &[];
    let _ = T::deserialize(Asking(&mut fields));
    fields
}
