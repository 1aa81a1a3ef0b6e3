//! What the tests share: plugins that do as they are told, and ways to wait for a condition.

pub mod chaos;
#[cfg(feature = "process")]
pub mod children;
#[cfg(feature = "nats")]
pub mod nats;
mod process;
mod puppet;
mod system;
mod waiting;

pub use process::*;
pub use puppet::*;
pub use system::*;
pub use waiting::*;

/// Compiles and runs the code in the docs, which `build.rs` lists.
#[cfg(all(doctest, feature = "docs"))]
mod docs {
    include!(concat!(env!("OUT_DIR"), "/docs.rs"));
}
