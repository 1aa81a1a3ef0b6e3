//! State that outlives the process: what a store must do, the format of a record, and the thread that commits.

#[cfg(feature = "simulation")]
mod memory;
mod record;
mod saver;
#[cfg(feature = "persist")]
mod strict;
mod traits;

#[cfg(feature = "simulation")]
pub(crate) use memory::Memory;
pub(crate) use record::{Codec, Reader};
pub use record::{Persist, Readable, Stored};
pub(crate) use saver::{RecordId, Saver};
pub use traits::{Store, Write};
