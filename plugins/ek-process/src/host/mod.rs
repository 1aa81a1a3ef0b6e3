//! The host's side.
//!
//! The child is spoken to only in the plugin's own handlers, one *turn* at a time. So it has all that any plugin has:
//! its mail waits in a mailbox, its waits are seen by deadlock detection, and a close waits for it.

mod connection;
mod output;
mod plugin;
mod supervised;

pub use plugin::Process;
