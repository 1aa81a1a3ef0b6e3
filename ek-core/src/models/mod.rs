//! The mailbox, the oneshot and the scheduler under loom, which runs each model through its possible
//! interleavings. A lost wake-up shows as a deadlock.

mod harness;
mod mailboxes;
mod oneshots;
mod scheduling;
