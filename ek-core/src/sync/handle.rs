//! An `Arc` that a thread can clone and drop without an atomic operation.
//!
//! Every call owns a reference to its target, so that it can outlive the stub that made it. A thread
//! keeps the references that it drops, and takes one back instead of cloning. An engine's own threads keep
//! any, since they end with it. Other threads may outlive it, so they keep only a few that are light.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::sync::Arc;
use std::thread::LocalKey;

/// How many buckets a thread has that no engine owns.
const OUTSIDE_BUCKETS: usize = 4;

/// A type that has a cache on each thread.
pub(crate) trait Cached: Sized + 'static {
    const CACHE: &'static LocalKey<HandleCache<Self>>;

    /// Whether all that it keeps alive after its engine has gone is a few kilobytes of plain memory.
    fn is_light(&self) -> bool {
        false
    }
}

/// Use it as an `Arc<T>`.
pub(crate) struct Handle<T: Cached>(Option<Arc<T>>);

/// A thread's spare references.
pub(crate) struct HandleCache<T> {
    /// By the hash of their address. A bucket holds two, since `ctx.dep::<P>().call()` needs two at once.
    buckets: RefCell<Vec<[Option<Arc<T>>; 2]>>,
    /// Whether it also keeps those that are not light.
    is_enabled: Cell<bool>,
}

impl<T: Cached> HandleCache<T> {
    pub(crate) const fn new() -> Self {
        Self { buckets: RefCell::new(Vec::new()), is_enabled: Cell::new(false) }
    }

    #[inline]
    fn bucket(buckets: &[[Option<Arc<T>>; 2]], target: &Arc<T>) -> usize {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let hash = (Arc::as_ptr(target).addr() as u64).wrapping_mul(GOLDEN_RATIO) >> 40;
        hash as usize & buckets.len().wrapping_sub(1)
    }

    #[inline]
    fn take(&self, target: &Arc<T>) -> Option<Arc<T>> {
        let mut buckets = self.buckets.borrow_mut();
        let at = Self::bucket(&buckets, target);
        let [first, second] = buckets.get_mut(at)?;
        let is_same = |spare: &mut Arc<T>| Arc::ptr_eq(spare, target);
        first.take_if(is_same).or_else(|| second.take_if(is_same))
    }

    /// Returns the reference that there is no room for.
    #[inline]
    fn keep(&self, spare: Arc<T>) -> Option<Arc<T>> {
        let mut buckets = self.buckets.borrow_mut();
        if !self.is_enabled.get() {
            if !spare.is_light() {
                return Some(spare);
            }
            if buckets.is_empty() {
                buckets.resize_with(OUTSIDE_BUCKETS, Default::default);
            }
        }
        let at = Self::bucket(&buckets, &spare);
        let [first, second] = &mut buckets[at];
        second.replace(first.replace(spare)?)
    }
}

impl<T: Cached> Handle<T> {
    /// Makes this thread keep references of any kind to about `count` targets, which is a power of two. Zero undoes that.
    pub(crate) fn enable_cache(count: usize) {
        let buckets = std::iter::repeat_with(Default::default).take(count).collect();
        // What it has kept is dropped once the cache is no longer borrowed.
        drop(T::CACHE.try_with(|cache| {
            cache.is_enabled.set(count > 0);
            cache.buckets.replace(buckets)
        }));
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn has_cache() -> bool {
        T::CACHE.with(|cache| cache.is_enabled.get())
    }

    /// Inlined, it would make its callers too large to be, and they would return whole calls through memory.
    #[inline(never)]
    pub(crate) fn new(target: &Arc<T>) -> Self {
        let spare = T::CACHE.try_with(|cache| cache.take(target)).ok().flatten();
        Self(Some(spare.unwrap_or_else(|| target.clone())))
    }
}

impl<T: Cached> Clone for Handle<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self)
    }
}

impl<T: Cached> Deref for Handle<T> {
    type Target = Arc<T>;

    #[inline]
    fn deref(&self) -> &Arc<T> {
        self.0.as_ref().expect("it is held until the drop")
    }
}

impl<T: Cached> Drop for Handle<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(spare) = self.0.take() {
            // What is pushed out is dropped once the cache is no longer borrowed.
            drop(T::CACHE.try_with(|cache| cache.keep(spare)));
        }
    }
}
