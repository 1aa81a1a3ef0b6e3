//! Keeps the commands in a file running, and prints their output under their names.
//!
//! `cargo run -p supervisor -- FILE`, where each line of the file is `name: shell command`.
//! A command that exits is started again, after a pause that grows while it keeps doing so.
//! SIGHUP reads the file again. SIGTERM or Ctrl-C stops them all.
//! It needs Linux, where a process can adopt its children's orphans.

#[cfg(target_os = "linux")]
mod commands;
#[cfg(target_os = "linux")]
mod process;
#[cfg(target_os = "linux")]
mod supervisor;

#[cfg(target_os = "linux")]
fn main() -> Result<(), ek_core::BoxError> {
    supervisor::run()
}

#[cfg(not(target_os = "linux"))]
fn main() -> Result<(), &'static str> {
    Err("this example needs Linux")
}
