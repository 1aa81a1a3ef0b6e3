//! Linux.

mod calls;
mod clocks;
mod directories;

pub use calls::make_timeouts_precise;
pub(crate) use calls::{duplicate_onto, each_once, exit_descriptor};
pub(crate) use clocks::{Alarm, now};
pub(crate) use directories::{Directories, WATCHES_ALL_THE_WAY, name_key};
