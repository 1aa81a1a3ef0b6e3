//! A live view of an ek-core engine in the browser: the graph of plugins with its traffic, and who is waiting for whom.
//!
//! ```
//! use ek_console::Console;
//! use ek_core::prelude::*;
//!
//! # fn main() -> Result<(), BoxError> {
//! let engine = MainEngine::builder().discover().with::<Console>().start()?;
//!
//! // The log has printed this link.
//! let link: String = engine.ask("console.link", ()).wait()?;
//! assert!(link.starts_with("http://127.0.0.1:"));
//! # Ok(()) }
//! ```

mod console;
mod health;
mod live;
mod recent;
mod server;
mod settings;

pub use console::Console;
pub use settings::Settings;
