//! macOS and the BSDs.

mod calls;

pub use super::portable::make_timeouts_precise;
pub(crate) use super::portable::{Alarm, Directories, WATCHES_ALL_THE_WAY, name_key};
pub(crate) use calls::{duplicate_onto, each_once, exit_descriptor, now};
