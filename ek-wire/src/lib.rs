//! What ek-core's plugins share to carry values out of a process, as JSON. Applications need not name this crate.

pub mod json;
mod lossless;
mod text;

pub use text::brief;
