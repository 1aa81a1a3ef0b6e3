//! Locks, ids, cached references and panic guards. Nothing here knows about threads' jobs, mail or
//! plugins.

mod handle;
mod id;
mod primitives;
mod unwind;

pub(crate) use handle::{Cached, Handle, HandleCache};
pub(crate) use id::{EngineId, InstanceId, InstanceIds, Part, PluginId, next_serial};
pub(crate) use primitives::{
    AtomicBool, AtomicU32, AtomicU64, Sleeper, SpinGuard, SpinLock, fence, lock, read,
    thread_local_const, write,
};
pub(crate) use unwind::{catch_panic, catch_panic_async, drop_safely, wake_safely};
