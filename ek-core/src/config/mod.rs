//! A plugin's settings. Without the `config` feature no type can be one.

#[cfg(feature = "config")]
mod duration;
#[cfg(feature = "config")]
mod file;
#[cfg(feature = "config")]
mod section;
mod settings;
#[cfg(feature = "config")]
mod sources;

#[cfg(feature = "config")]
pub use duration::duration;
pub(crate) use settings::Check;
pub use settings::{Config, ConfigFile};
#[cfg(feature = "config")]
pub(crate) use sources::load;
