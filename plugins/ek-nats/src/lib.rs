//! Carries ek-core's services and events between processes, over NATS. No handler or caller changes.
//!
//! ```no_run
//! use ek_core::prelude::*;
//! use ek_nats::OverNats;
//!
//! #[service]
//! trait Credit {
//!     #[on_req]
//!     fn reserve(&mut self, amount: u64) -> bool;
//! }
//!
//! let engine = MainEngine::builder().import::<dyn Credit>("credit").start()?;
//! assert!(engine.get::<dyn Credit>()?.reserve(40).wait()?);
//! # Ok::<(), BoxError>(())
//! ```
//!
//! The repository's `docs/nats.md` is the manual, and `docs/nats-wire.md` has the format.

mod builder;
mod events;
mod link;
mod naming;
mod service;
mod settings;
mod wire;

pub use builder::OverNats;
pub use service::Remote;
pub use settings::{Nats, Secret, Settings, Tls};
pub use wire::Portable;
