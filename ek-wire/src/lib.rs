//! What ek-core's plugins share to carry values and calls out of a process, as JSON. Applications need not name
//! this crate.

pub mod call;
pub mod compose;
pub mod json;
mod lossless;
pub mod methods;
mod text;

pub use text::brief;
