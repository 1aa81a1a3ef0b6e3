//! The source, connection and sender that data came from.

use std::net::SocketAddr;
use std::sync::Arc;

/// Where data came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The source's key, which in an engine is its plugin's name.
    pub source: Arc<str>,
    /// The connection's number in that source, from 1.
    pub connection: u64,
    /// The sender.
    pub peer: SocketAddr,
}
