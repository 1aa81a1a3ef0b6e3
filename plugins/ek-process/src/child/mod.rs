//! The side of a child that is written in Rust.

mod late;
mod plugin;
mod serve;
mod turns;

pub use serve::AsChild;
