//! The trait of a plugin's settings, and the file that they are read from.

#[cfg(feature = "config")]
use super::file::File;
use crate::error::PluginError;

/// An engine's configuration file.
#[cfg(feature = "config")]
#[derive(Clone)]
pub struct ConfigFile(pub(super) std::sync::Arc<File>);

/// There is none without the feature.
#[cfg(not(feature = "config"))]
#[derive(Clone)]
pub enum ConfigFile {}

#[cfg(not(feature = "config"))]
impl ConfigFile {
    pub(crate) fn refuse(&self, _: &str, _: &str) -> Result<(), PluginError> {
        match *self {}
    }
}

/// What a plugin's settings can be read into: any `serde::Deserialize` type that owns its data.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a plugin's `config`",
    label = "it must be `serde::Deserialize`, and ek-core must have its `config` feature"
)]
pub trait Config: Sized {
    /// Reads a plugin's table, or an empty one if there is none.
    #[doc(hidden)]
    fn __read(plugin: &str, file: Option<&ConfigFile>) -> Result<Self, PluginError>;
}

/// Reads a plugin's settings and drops the result.
pub(crate) type Check = fn(&str, Option<&ConfigFile>) -> Result<(), PluginError>;
