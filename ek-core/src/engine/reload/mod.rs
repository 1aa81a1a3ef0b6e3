//! Making a running engine agree with its configuration file, wholly or not at all.
//!
//! `diff` reads the file and finds what is to happen to each plugin. `flow` finds where events must be held
//! back meanwhile. `apply` does it, or undoes it. `requests` serves plugins and SIGHUP.

mod apply;
mod diff;
mod flow;
mod report;
mod requests;

pub use report::Reloaded;
