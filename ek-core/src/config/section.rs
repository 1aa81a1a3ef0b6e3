//! A plugin's table of the file, read into a user's type. A key that the type has no use for is an error.

use serde::de::{DeserializeOwned, Deserializer, Visitor, value};
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::file::{File, HOST_KEYS, HostKeys, read, unknown};
use super::settings::{Config, ConfigFile};
use crate::error::PluginError;

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + 'static> Config for T {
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
