//! Why a replay stopped.

use std::io;
use std::path::PathBuf;

use ek_core::PluginError;
use thiserror::Error;

/// Why a replay stopped. The events before the line have been published.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// The file cannot be opened.
    #[non_exhaustive]
    #[error("cannot open {path:?}: {error}")]
    Open {
        /// The file.
        path: PathBuf,
        /// What the system said.
        error: io::Error,
    },
    /// A line cannot be read, or is not in the format.
    #[non_exhaustive]
    #[error("line {line} of the recording: {problem}")]
    Line {
        /// Its number, from 1.
        line: u64,
        /// What is wrong with it.
        problem: String,
    },
    /// The simulation could not go on.
    #[non_exhaustive]
    #[error("at line {line} of the recording: {error}")]
    Simulation {
        /// The number of the line that was being replayed.
        line: u64,
        /// Why not.
        error: PluginError,
    },
    /// The [`Events`](crate::Events) have a type or a name twice.
    #[error("{0}")]
    Events(String),
}
