//! Stacks for a simulation's steps, so that a task can block while the driver goes on.
//!
//! They are kept in thread-locals, so none ever leaves the thread that it began on.
#![expect(unsafe_code, reason = "a blocking call finds its coroutine through a thread-local")]

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use slab::Slab;

use crate::runtime::threads::STACK_SIZE;

/// How many unused stacks a thread keeps.
const SPARE_STACKS: usize = 16;

/// What a step that blocks tells the driver: how to keep the key that will resume it.
pub(super) type Keep = Box<dyn FnOnce(usize)>;

type Stepping = Coroutine<(), Keep, ()>;

thread_local! {
    /// That of the coroutine which is running.
    static YIELDER: Cell<Option<NonNull<Yielder<(), Keep>>>> = const { Cell::new(None) };
    static SPARE: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
    /// One that is never resumed is left behind, as a stuck thread is. To drop it would unwind a handler.
    static BLOCKED: RefCell<Slab<ManuallyDrop<Stepping>>> = const { RefCell::new(Slab::new()) };
}

/// Runs `step` until it returns or [blocks](block).
///
/// # Panics
/// If the system has no memory for a stack.
#[inline]
pub(super) fn start(step: impl FnOnce() + 'static) {
    let stack = SPARE.with_borrow_mut(Vec::pop).unwrap_or_else(|| {
        DefaultStack::new(STACK_SIZE).expect("too many handlers are blocked at once")
    });
    enter(Coroutine::with_stack(stack, |yielder, ()| {
        YIELDER.set(Some(yielder.into()));
        step();
    }));
}

/// Goes on with one that has blocked.
pub(super) fn resume(key: usize) {
    enter(ManuallyDrop::into_inner(BLOCKED.with_borrow_mut(|blocked| blocked.remove(key))));
}

#[inline]
fn enter(mut coroutine: Stepping) {
    let outer = YIELDER.take();
    let outcome = coroutine.resume(());
    YIELDER.set(outer);
    match outcome {
        CoroutineResult::Yield(keep) => {
            keep(BLOCKED.with_borrow_mut(|blocked| blocked.insert(ManuallyDrop::new(coroutine))));
        }
        CoroutineResult::Return(()) => SPARE.with_borrow_mut(|spare| {
            if spare.len() < SPARE_STACKS {
                spare.push(coroutine.into_stack());
            }
        }),
    }
}

/// Goes back to the driver, and returns when this coroutine is resumed.
pub(super) fn block(keep: Keep) {
    let yielder = YIELDER.get().expect("a step runs on a coroutine");
    // SAFETY: `enter` clears or restores the thread-local whenever a coroutine stops running. So it points to
    // the yielder of the one that this call is in, which lasts until that coroutine's function returns.
    unsafe { yielder.as_ref() }.suspend(keep);
    YIELDER.set(Some(yielder));
}
