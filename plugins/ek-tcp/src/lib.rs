//! A TCP source for ek-core. [`TcpSource`] cuts each connection's bytes into lines, records or
//! counted frames and publishes them as [`Batch`]es; what it cannot deliver it publishes as [`Rejected`].
//!
//! ```
//! use std::io::Write;
//!
//! let mut source = ek_tcp::TcpSource::new(ek_tcp::Settings { port: 0, ..Default::default() });
//! let address = source.start("syslog")?;
//! std::net::TcpStream::connect(address)?.write_all(b"hello\n")?;
//! let batch = source.recv().expect("it is open")?;
//! assert_eq!(batch.iter().collect::<Vec<_>>(), [b"hello"]);
//! # Ok::<(), ek_core::BoxError>(())
//! ```
//!
//! The repository's `docs/tcp.md` is the manual.

#![expect(clippy::result_large_err, reason = "a `Batch` is as large as a `Rejected`")]

#[cfg(feature = "arrow")]
mod arrow;
mod batch;
mod buffers;
mod connection;
mod counters;
mod decoder;
mod flow;
mod framing;
mod listener;
mod origin;
mod producer;
mod server;
mod settings;
mod source;
#[cfg(feature = "tls")]
mod tls;

#[cfg(feature = "arrow")]
pub use arrow::{Rows, TcpBatchSource, TcpBatchSourceRef};
/// The types of [`Rows::batch`].
#[cfg(feature = "arrow")]
pub use arrow_array;
/// The types of a schema.
#[cfg(feature = "arrow")]
pub use arrow_schema;
pub use batch::{Batch, Reason, Rejected};
pub use counters::{Counters, Monitor};
pub use framing::{Edge, Framer, Framing, Piece};
pub use origin::Origin;
pub use settings::{Column, DataFormat, Settings, Tls, Unit};
pub use source::{TcpSource, TcpSourceRef};
