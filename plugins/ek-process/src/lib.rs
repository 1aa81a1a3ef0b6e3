//! Runs a plugin as a child process, which may be written in any language. Its crash does not end the host, and it
//! can be replaced while the host runs. It is no sandbox.
//!
//! ```no_run
//! use ek_core::prelude::*;
//! use ek_process::{Contract, Process, Program, Terms};
//!
//! #[service]
//! trait Pricing {
//!     #[on_req]
//!     fn quote(&mut self, symbol: String) -> u64;
//! }
//!
//! struct Pricer;
//!
//! impl Contract for Pricer {
//!     fn terms() -> Terms {
//!         Terms::new().provides::<dyn Pricing>("pricing")
//!     }
//! }
//!
//! let pricer = Process::<Pricer>::new(Program::new("python3").arg("pricer.py"));
//! let engine = MainEngine::builder().plugin_as("pricer", pricer).start()?;
//! println!("{}", engine.get::<dyn Pricing>()?.quote("ACME".into()).wait()?);
//! # Ok::<(), BoxError>(())
//! ```
//!
//! The repository's `docs/processes.md` is the manual, and `docs/process-protocol.md` has the protocol.

mod channel;
mod child;
mod contract;
mod host;
mod program;
mod sys;

pub use child::AsChild;
pub use contract::{Contract, Terms};
pub use ek_wire::json::Portable;
pub use ek_wire::methods::Remote;
pub use host::Process;
pub use program::Program;
