//! A plugin's settings. Without the `config` feature no type can be one.

#[cfg(feature = "config")]
mod compare;
#[cfg(feature = "config")]
mod duration;
#[cfg(feature = "config")]
mod file;
#[cfg(feature = "config")]
mod instances;
#[cfg(feature = "config")]
mod section;
mod settings;

#[cfg(feature = "config")]
pub use duration::duration;
#[cfg(feature = "config")]
pub(crate) use instances::{Known, load};
pub(crate) use settings::{Check, ConfigSource, Given};
pub use settings::{Config, ConfigFile};
