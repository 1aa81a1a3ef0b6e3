//! A plugin's settings. Without the `config` feature no type can be one.

#[cfg(feature = "config")]
mod duration;
#[cfg(feature = "config")]
mod file;
#[cfg(feature = "config")]
mod section;
#[cfg(feature = "config")]
mod sources;

#[cfg(feature = "config")]
pub use duration::duration;
#[cfg(feature = "config")]
pub(crate) use file::load;
#[cfg(feature = "config")]
pub use section::ConfigFile;

use crate::error::PluginError;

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
