//! The live instances of one keyed plugin.
//!
//! An instance that has work is *bound* to a *slot*, which is an ordinary mailbox with its actor. So it has all
//! that any plugin has. Once it is idle it is *dormant*: its value goes into a table, and the slot is free for
//! another key. Invariants:
//!
//! 1. A key has one entry, and that changes only under its shard's lock. So a key never has two instances.
//! 2. Mail enters a slot under the same lock, and a slot lets go of its key only while it is empty. So mail
//!    reaches its own key, in order.
//! 3. An entry that is *due* has work and no slot. While there are any, some slot has yet to begin, and that one
//!    binds the next as it does. So a million of them need few slots, unless their handlers wait.

mod gate;
mod retiring;
mod sending;
mod slots;
mod table;

pub(crate) use sending::Refused;
pub(crate) use slots::{Launch, Slot};
pub(crate) use table::{KeyLimits, Keys};
