//! Runs an engine's tasks one at a time, in an order that depends only on a seed.
//!
//! The tasks are the ordinary ones, and all the engine's executors put them in one queue. A *step* takes one
//! out, and runs it for one message or until it blocks. A task that blocks keeps its stack, and its waker
//! queues it again.
//!
//! | | Steps are taken by | A task's stack is |
//! |---|---|---|
//! | A simulation | The thread that made it, called the *driver*, whenever that waits | A coroutine's |
//! | A test | A thread of the simulator's, as soon as a task is ready | A thread's |
//!
//! In both, a `thread` plugin has its own thread, and takes its turn like any other.

mod boundary;
mod carrier;
mod coroutine;
mod queue;
mod stepper;
mod suspension;

pub(crate) use boundary::{Problem, Witness};
pub(crate) use carrier::Lane;
pub(crate) use queue::Review;
pub(crate) use stepper::{Simulator, Stall};
pub(crate) use suspension::Suspension;
