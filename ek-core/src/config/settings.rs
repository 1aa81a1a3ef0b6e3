//! The trait of a plugin's settings, and the file that they are read from.

use std::any::{Any, type_name};
use std::sync::{Arc, Mutex};

#[cfg(feature = "config")]
use super::file::File;
use crate::error::PluginError;
use crate::sync::lock;

/// An engine's configuration file.
#[cfg(feature = "config")]
#[derive(Clone)]
pub struct ConfigFile(pub(super) Arc<File>);

/// There is none without the feature.
#[cfg(not(feature = "config"))]
#[derive(Clone)]
pub enum ConfigFile {}

#[cfg(not(feature = "config"))]
impl ConfigFile {
    pub(crate) fn refuse(&self, _: &str, _: &str) -> Result<(), PluginError> {
        match *self {}
    }

    pub(crate) fn switched_off(&self) -> &[String] {
        match *self {}
    }

    pub(crate) fn locate(&self, _: &str, _: &str, _: &str, _: PluginError) -> PluginError {
        match *self {}
    }
}

/// What a plugin's settings can be read into: any `serde::Deserialize` type that owns its data.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a plugin's `config`",
    label = "it must be `serde::Deserialize`, and ek-core must have its `config` feature"
)]
pub trait Config: Sized + 'static {
    /// Reads a plugin's table, or an empty one if there is none.
    #[doc(hidden)]
    fn __read(plugin: &str, file: Option<&ConfigFile>) -> Result<Self, PluginError>;
}

/// Reads a plugin's settings and drops the result.
pub(crate) type Check = fn(&str, &ConfigSource) -> Result<(), PluginError>;

/// Settings that the application has given in code. Each call makes a copy.
pub(crate) type Given = Arc<dyn Fn() -> Box<dyn Any> + Send + Sync>;

/// Where one plugin's settings come from.
pub(crate) struct ConfigSource {
    /// A reload changes it.
    file: Mutex<Option<ConfigFile>>,
    pub(crate) given: Option<Given>,
}

impl ConfigSource {
    pub(crate) fn new(file: Option<ConfigFile>, given: Option<Given>) -> Arc<Self> {
        Arc::new(Self { file: Mutex::new(file), given })
    }

    pub(crate) fn file(&self) -> Option<ConfigFile> {
        lock(&self.file).clone()
    }

    #[cfg(feature = "config")]
    pub(crate) fn set_file(&self, file: &ConfigFile) {
        let _old = lock(&self.file).replace(file.clone());
    }

    pub(crate) fn read<T: Config>(&self, plugin: &str) -> Result<T, PluginError> {
        let Some(given) = &self.given else { return T::__read(plugin, self.file().as_ref()) };
        given().downcast().map(|settings| *settings).map_err(|_| PluginError::Invalid {
            plugin: plugin.to_owned(),
            problem: format!("was given settings that are not a `{}`", type_name::<T>()),
        })
    }
}
