//! Any `Send` value, with its type erased. Up to five words are stored in place.
//!
//! It is `unsafe` for speed: a `dyn Any` in a small box costs an indirect call and several copies
//! each time it is opened.
//!
//! Invariant: `space` holds a valid `T` if `fits::<T>()`, and otherwise a `Box<T>`, where `T` is the
//! type that `vtable` was made for.

#![expect(unsafe_code, reason = "see above")]

use std::any::{Any, TypeId};
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit, needs_drop};

type Space = [usize; 5];

pub(crate) struct Payload {
    space: UnsafeCell<MaybeUninit<Space>>,
    vtable: &'static VTable,
    /// `Send`, as every value put in is; and no more than that.
    holds: PhantomData<Box<dyn Send>>,
}

struct VTable {
    id: TypeId,
    drop: Option<unsafe fn(*mut Space)>,
    into_any: unsafe fn(*mut Space) -> Box<dyn Any + Send>,
}

/// # Safety
/// `space` must hold a valid `T`, which is not used again.
unsafe fn drop_as<T>(space: *mut Space) {
    // SAFETY: the caller's promise.
    unsafe { space.cast::<T>().drop_in_place() }
}

/// # Safety
/// `space` must hold what the invariant says for `T`, which is not used again.
unsafe fn into_any<T: Send + 'static>(space: *mut Space) -> Box<dyn Any + Send> {
    // SAFETY: the caller's promise.
    unsafe {
        if Payload::fits::<T>() {
            Box::new(space.cast::<T>().read())
        } else {
            space.cast::<Box<T>>().read()
        }
    }
}

impl Payload {
    #[inline]
    pub(crate) fn new<T: Send + 'static>(value: T) -> Self {
        let vtable = const {
            let drop: Option<unsafe fn(*mut Space)> =
                match (Payload::fits::<T>(), needs_drop::<T>()) {
                    (true, false) => None,
                    (true, true) => Some(drop_as::<T>),
                    (false, _) => Some(drop_as::<Box<T>>),
                };
            &VTable { id: TypeId::of::<T>(), drop, into_any: into_any::<T> }
        };
        let mut space = MaybeUninit::<Space>::uninit();
        if Payload::fits::<T>() {
            // SAFETY: `fits` has checked the size and the alignment.
            unsafe { space.as_mut_ptr().cast::<T>().write(value) }
        } else {
            // SAFETY: a box of a sized type is one word.
            unsafe { space.as_mut_ptr().cast::<Box<T>>().write(Box::new(value)) }
        }
        Self { space: UnsafeCell::new(space), vtable, holds: PhantomData }
    }

    /// Whether a `T` is stored in place.
    pub(crate) const fn fits<T>() -> bool {
        size_of::<T>() <= size_of::<Space>() && align_of::<T>() <= align_of::<Space>()
    }

    #[inline]
    pub(crate) fn type_id(&self) -> TypeId {
        self.vtable.id
    }

    #[inline]
    pub(crate) fn is<T: 'static>(&self) -> bool {
        self.vtable.id == TypeId::of::<T>()
    }

    #[inline]
    pub(crate) fn get<T: 'static>(&self) -> Option<&T> {
        let space = self.space.get();
        // SAFETY: by the invariant, since `T` is the type of `vtable`. The borrow is that of `self`.
        self.is::<T>().then(|| unsafe {
            if Payload::fits::<T>() { &*space.cast::<T>() } else { &**space.cast::<Box<T>>() }
        })
    }

    /// Takes the value out of `place`, if there is one and it is a `T`.
    #[inline]
    pub(crate) fn take<T: 'static>(place: &mut Option<Self>) -> Option<T> {
        let space = place.as_ref().filter(|payload| payload.is::<T>())?.space.get();
        // SAFETY: by the invariant, as in `get`. The payload is forgotten just below, before any
        // other code can run, so the value has one owner.
        let value = unsafe {
            if Payload::fits::<T>() {
                space.cast::<T>().read()
            } else {
                *space.cast::<Box<T>>().read()
            }
        };
        std::mem::forget(place.take());
        Some(value)
    }

    /// [`take`](Self::take), for a `T` that came from the bus, where its sender had to box it.
    pub(crate) fn take_boxed<T: 'static>(place: &mut Option<Self>) -> Option<T> {
        place.as_ref()?.get::<Box<dyn Any + Send>>().filter(|boxed| boxed.is::<T>())?;
        Some(*Self::take::<Box<dyn Any + Send>>(place)?.downcast().ok()?)
    }

    /// The value, for code that does not know its type.
    pub(crate) fn into_any(self) -> Box<dyn Any + Send> {
        let payload = ManuallyDrop::new(self);
        // SAFETY: by the invariant, `into_any` is for the type that `space` holds, and the payload
        // is not dropped.
        unsafe { (payload.vtable.into_any)(payload.space.get().cast()) }
    }
}

impl Drop for Payload {
    #[inline]
    fn drop(&mut self) {
        if let Some(drop) = self.vtable.drop {
            // SAFETY: by the invariant, `drop` is for the type that `space` holds.
            unsafe { drop(self.space.get().cast()) }
        }
    }
}
