//! The requests that a thread is running in place. Their askers' waits are recorded only if a handler
//! has to wait for another.

use std::cell::RefCell;
use std::num::NonZeroU64;
use std::sync::Arc;

use super::edge::{Awaited, Edge, Key};
use super::graph::{GRAPH, Graph};
use crate::mailbox::shared::Mailbox;
use crate::runtime::Current;
use crate::sync::{Handle, InstanceId, lock};

/// How many requests may run in place, one inside another, and how much of the asker's stack they
/// may have used, before the next is queued.
const DEEPEST_IN_PLACE: usize = 32;
const STACK_IN_PLACE: usize = 128 << 10;

/// A request that this thread is running in place.
struct Frame {
    asker: Option<InstanceId>,
    member: Option<NonZeroU64>,
    target: Handle<Mailbox>,
    /// Where the thread's stack had got to.
    stack: usize,
    /// The asker's wait, once the handler has had to wait for another.
    wait: Option<Box<Key>>,
}

thread_local!(static IN_PLACE: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) });

/// While this lives, any wait on this thread is also one of the asker for `target`.
pub(crate) struct InPlace(());

impl InPlace {
    /// `None` if requests are nested too deeply on this thread.
    #[inline]
    pub(crate) fn enter(target: &Arc<Mailbox>) -> Option<Self> {
        let Current { instance: asker, member, .. } = Current::get();
        let local = 0u8;
        let stack = (&raw const local).addr();
        let push = |frames: &RefCell<Vec<Frame>>| {
            let mut frames = frames.borrow_mut();
            let used = frames.first().map_or(0, |outermost| outermost.stack.abs_diff(stack));
            if frames.len() == DEEPEST_IN_PLACE || used > STACK_IN_PLACE {
                return None;
            }
            let frame = || Frame { asker, member, target: Handle::new(target), stack, wait: None };
            // `push` would build it on the stack, and stall as it copied that.
            frames.extend(std::iter::once_with(frame));
            Some(Self(()))
        };
        IN_PLACE.try_with(push).ok()?
    }
}

impl Drop for InPlace {
    #[inline]
    fn drop(&mut self) {
        let frame = IN_PLACE.try_with(|frames| frames.borrow_mut().pop());
        if let Ok(Some(Frame { wait: Some(key), .. })) = &frame {
            let _edge = lock(&GRAPH).remove(**key);
        }
    }
}

pub(super) fn record_in_place(graph: &mut Graph) {
    // A thread that is ending runs nothing in place.
    let _ = IN_PLACE.try_with(|frames| {
        for frame in frames.borrow_mut().iter_mut().filter(|frame| frame.wait.is_none()) {
            if let Some(asker) = frame.asker {
                let awaited = Awaited::InPlace(Arc::clone(&frame.target));
                let edge = Edge { member: frame.member, awaited };
                frame.wait = Some(Box::new(graph.insert(asker, frame.target.id, edge)));
            }
        }
    });
}
