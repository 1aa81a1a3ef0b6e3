//! Making a running engine agree with its configuration file, wholly or not at all.
//!
//! `compare` reads the file and makes a `diff`, whose `wiring` is then checked. `flow` finds where events must
//! be held back meanwhile. `apply` does it, or undoes it. `requests` serves plugins and SIGHUP.

mod apply;
mod compare;
mod diff;
mod flow;
mod report;
mod requests;
mod wiring;

pub use report::Reloaded;
