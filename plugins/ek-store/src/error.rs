//! What can go wrong with a store.

use std::io;
use std::path::{Path, PathBuf};

use ek_core::BoxError;

/// Why a store could not be opened, read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Another engine or process has the file open.
    #[error("{0:?} is in use by another engine or process")]
    InUse(PathBuf),
    /// The file cannot be used.
    #[error("{path:?}: {cause}")]
    #[non_exhaustive]
    File {
        /// The store's file.
        path: PathBuf,
        /// What is wrong.
        cause: BoxError,
    },
    /// One record cannot be read.
    #[error("the record of `{}` for key {key} cannot be read: {cause}", plugin.escape_debug())]
    #[non_exhaustive]
    Record {
        /// The plugin's name.
        plugin: String,
        /// The key, as JSON.
        key: String,
        /// What is wrong.
        cause: BoxError,
    },
    /// An export could not be written.
    #[error("the export could not be written: {0}")]
    Export(io::Error),
}

impl StoreError {
    pub(crate) fn in_file(path: &Path, cause: impl Into<BoxError>) -> Self {
        let cause = cause.into();
        match cause.downcast_ref() {
            Some(redb::DatabaseError::DatabaseAlreadyOpen) => Self::InUse(path.to_owned()),
            _ => Self::File { path: path.to_owned(), cause },
        }
    }
}
