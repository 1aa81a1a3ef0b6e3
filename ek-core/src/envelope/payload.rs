//! Any `Send` value, with its type erased. Up to five words are stored in place.
//!
//! It is `unsafe` for speed: a `dyn Any` in a small box costs an indirect call and several copies
//! each time it is opened.
//!
//! Invariant: `space` holds a valid `T` if `fits::<T>()`, and otherwise a `Box<T>`, where `T` is the
//! type that `kind` was made for.

#![expect(unsafe_code, reason = "see above")]

use std::any::TypeId;
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::{MaybeUninit, needs_drop};

type Space = [usize; 5];

pub(crate) struct Payload {
    space: UnsafeCell<MaybeUninit<Space>>,
    kind: &'static Kind,
    /// `Send`, as every value put in is; and no more than that.
    holds: PhantomData<Box<dyn Send>>,
}

struct Kind {
    id: TypeId,
    drop: Option<unsafe fn(*mut Space)>,
}

const fn fits<T>() -> bool {
    size_of::<T>() <= size_of::<Space>() && align_of::<T>() <= align_of::<Space>()
}

/// # Safety
/// `space` must hold a valid `T`, which is not used again.
unsafe fn drop_as<T>(space: *mut Space) {
    // SAFETY: the caller's promise.
    unsafe { space.cast::<T>().drop_in_place() }
}

impl Payload {
    #[inline(always)]
    pub(crate) fn new<T: Send + 'static>(value: T) -> Self {
        let kind = const {
            let drop: Option<unsafe fn(*mut Space)> = match (fits::<T>(), needs_drop::<T>()) {
                (true, false) => None,
                (true, true) => Some(drop_as::<T>),
                (false, _) => Some(drop_as::<Box<T>>),
            };
            &Kind { id: TypeId::of::<T>(), drop }
        };
        let mut space = MaybeUninit::<Space>::uninit();
        if fits::<T>() {
            // SAFETY: `fits` has checked the size and the alignment.
            unsafe { space.as_mut_ptr().cast::<T>().write(value) }
        } else {
            // SAFETY: a box of a sized type is one word.
            unsafe { space.as_mut_ptr().cast::<Box<T>>().write(Box::new(value)) }
        }
        Self { space: UnsafeCell::new(space), kind, holds: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn is<T: 'static>(&self) -> bool {
        self.kind.id == TypeId::of::<T>()
    }

    #[inline(always)]
    pub(crate) fn get<T: 'static>(&self) -> Option<&T> {
        let space = self.space.get();
        // SAFETY: by the invariant, since `T` is the type of `kind`. The borrow is that of `self`.
        self.is::<T>().then(|| unsafe {
            if fits::<T>() { &*space.cast::<T>() } else { &**space.cast::<Box<T>>() }
        })
    }

    #[inline(always)]
    pub(crate) fn get_mut<T: 'static>(&mut self) -> Option<&mut T> {
        let space = self.space.get();
        // SAFETY: as in `get`, and the borrow of `self` is exclusive.
        self.is::<T>().then(|| unsafe {
            if fits::<T>() { &mut *space.cast::<T>() } else { &mut **space.cast::<Box<T>>() }
        })
    }

    /// Takes the value out of `place`, if there is one and it is a `T`.
    #[inline(always)]
    pub(crate) fn take<T: 'static>(place: &mut Option<Self>) -> Option<T> {
        let space = place.as_ref().filter(|payload| payload.is::<T>())?.space.get();
        // SAFETY: by the invariant, as in `get`. The payload is forgotten just below, before any
        // other code can run, so the value has one owner.
        let value = unsafe {
            if fits::<T>() { space.cast::<T>().read() } else { *space.cast::<Box<T>>().read() }
        };
        std::mem::forget(place.take());
        Some(value)
    }

    /// Moves `from` into the empty `to`. `Option::take` would copy it twice, by way of the stack.
    #[inline(always)]
    pub(crate) fn shift(from: &mut Option<Self>, to: &mut Option<Self>) {
        debug_assert!(to.is_none());
        // SAFETY: two exclusive borrows are valid and apart. `from` is overwritten without being
        // dropped, so the value has one owner.
        unsafe {
            std::ptr::copy_nonoverlapping(from, to, 1);
            std::ptr::write(from, None);
        }
    }
}

impl Drop for Payload {
    #[inline]
    fn drop(&mut self) {
        if let Some(drop) = self.kind.drop {
            // SAFETY: by the invariant, `drop` is for the type that `space` holds.
            unsafe { drop(self.space.get().cast()) }
        }
    }
}
