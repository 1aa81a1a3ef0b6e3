//! Requests and notices, over core NATS.

mod answers;
mod caller;
mod export;
mod import;
mod leave;
mod server;

pub use ek_wire::methods::Remote;
pub(crate) use export::Export;
pub(crate) use import::Import;

/// How many calls an importer or an exporter has under way.
const IN_FLIGHT: usize = 1024;
