//! Threads, and the scheduler that runs tasks on them. This is the only module that starts a thread,
//! or decides when one sleeps. It knows nothing of mail or plugins.
//!
//! ```text
//!   a send from a worker ──▶ that worker's local queue ──▶ runs next, with no wake-up
//!                                     │ if it would wait too long there,
//!                                     │ or the worker blocks
//!                                     ▼
//!   a send from outside  ──▶ the global queue ──▶ a worker that is searching, woken or started
//! ```

mod backoff;
mod block_on;
mod current;
mod executor;
mod global_queue;
mod local_queue;
mod monitor;
mod park;
mod pool;
#[cfg(feature = "simulation")]
mod simulator;
mod spawned;
mod stop;
mod task;
mod threads;
mod worker;

pub(crate) use backoff::{Spin, pause};
pub(crate) use block_on::{block_on, block_until, park_blocked, spin_blocked, spin_in_poll};
pub(crate) use current::{Current, Role};
pub(crate) use executor::{Executor, Neighbours, neighbours, yield_now};
pub(crate) use park::Parker;
pub(crate) use pool::Pool;
#[cfg(feature = "simulation")]
pub(crate) use simulator::{Problem, Review, Simulator, Stall, Suspension, Witness};
pub(crate) use spawned::Spawned;
pub(crate) use stop::Pause;
pub use stop::StopToken;
pub(crate) use task::{Profile, Status, Task};
#[cfg(feature = "tracing")]
pub(crate) use threads::subscriber;
pub(crate) use threads::{
    Environment, Spawner, StartThread, Thread, cores, spawn, spawn_precise, try_spawn, unblock,
};
pub(crate) use worker::start_executor;
#[cfg(test)]
pub(crate) use {executor::block_in_place, monitor::look};
