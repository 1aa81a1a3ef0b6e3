//! Keeps the state of ek-core's `persist` plugins in one file, with no server.
//!
//! ```
//! use ek_core::prelude::*;
//! use ek_store::WithStore;
//!
//! #[plugin(persist)]
//! #[derive(Default, serde::Serialize, serde::Deserialize)]
//! struct Tickets(u64);
//!
//! #[handlers]
//! impl Tickets {
//!     #[on_req]
//!     fn next(&mut self) -> u64 {
//!         self.0 += 1;
//!         self.0
//!     }
//! }
//!
//! # fn main() -> Result<(), BoxError> {
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("tickets.db");
//! for expected in [1, 2] {
//!     let engine = MainEngine::builder().with::<Tickets>().store(&path).start()?;
//!     assert_eq!(engine.get::<Tickets>()?.next().wait()?, expected);
//!     engine.close()?;
//! }
//! # Ok(()) }
//! ```

mod contents;
mod error;
mod file;
mod json;
mod store;

use std::path::PathBuf;

pub use contents::{Contents, Record};
use ek_core::EngineBuilder;
pub use error::StoreError;
pub use store::FileStore;

/// Adds [`store`](Self::store) to the engine's builder.
pub trait WithStore {
    /// Keeps the state of `persist` plugins in this file, which `start` makes if there is none.
    ///
    /// The start fails if the file is in use, or is not a store.
    fn store(self, path: impl Into<PathBuf>) -> Self;
}

impl WithStore for EngineBuilder {
    fn store(self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        self.open_store(move || Ok(FileStore::open(&path)?))
    }
}
