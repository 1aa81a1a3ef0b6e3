//! What the engine needs of a store.

use crate::error::BoxError;

/// Keeps the records of `persist` plugins. `ek-store` has one; give your own to
/// [`EngineBuilder::open_store`](crate::EngineBuilder::open_store).
///
/// A record is named by its plugin and its key, which is empty unless the plugin is keyed.
pub trait Store: Send + Sync + 'static {
    /// The record as it was last committed, if there is one. Any thread may call this, also during a commit.
    ///
    /// # Errors
    /// An error fails the start of the instance that wanted the record.
    fn load(&self, plugin: &str, key: &[u8]) -> Result<Option<Vec<u8>>, BoxError>;

    /// Makes all these writes or none, and returns `Ok` only once they would survive a crash. No two are for
    /// one record. Calls never overlap.
    ///
    /// # Errors
    /// After an error the same writes come again, perhaps with more.
    fn commit(&self, writes: &[Write<'_>]) -> Result<(), BoxError>;
}

/// One record's part of a [commit](Store::commit).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Write<'a> {
    /// The plugin's name.
    pub plugin: &'a str,
    /// The instance's key, in CBOR.
    pub key: &'a [u8],
    /// What [`Stored::parse`](crate::Stored::parse) reads. `None` deletes the record.
    pub record: Option<&'a [u8]>,
}
