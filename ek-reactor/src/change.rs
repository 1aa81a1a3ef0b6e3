//! What a system reports of the directories that are watched.

use std::ffi::OsStr;

/// Tells one watched directory from the others.
pub(crate) type DirectoryId = i32;

pub(crate) enum Change<'a> {
    /// An entry has changed. It `is_replaced` if it has been created, removed or renamed.
    Entry { directory: DirectoryId, name: &'a OsStr, is_replaced: bool },
    /// The directory itself has gone.
    Gone(DirectoryId),
    /// Changes have been lost.
    Unknown,
}
