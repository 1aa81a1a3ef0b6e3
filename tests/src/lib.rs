//! What the tests share: plugins that do as they are told, and ways to wait for a condition.

pub mod chaos;
mod process;
mod puppet;
mod waiting;

pub use process::*;
pub use puppet::*;
pub use waiting::*;
