//! All that differs between systems: the stream, and how a child is kept from outliving its host.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(crate) use unix::{Group, Stream, connect_to_host, spawn};
#[cfg(windows)]
pub(crate) use windows::{Group, Stream, connect_to_host, spawn};
