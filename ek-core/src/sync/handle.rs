//! An `Arc` that a worker can clone and drop without an atomic operation.
//!
//! Every call owns a reference to its target, so that it can outlive the stub that made it. A worker
//! keeps the references that it drops, and takes one back instead of cloning. So does the thread of
//! a simulation, while that lasts. Other threads keep none, so nothing outlives its engine's threads.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Arc;
use std::thread::LocalKey;

/// A type that has a cache on each thread.
pub(crate) trait Cached: Sized + 'static {
    const CACHE: &'static LocalKey<HandleCache<Self>>;
}

/// Use it as an `Arc<T>`.
pub(crate) struct Handle<T: Cached>(Option<Arc<T>>);

/// A thread's spare references, by the hash of their address. A bucket holds two, since
/// `ctx.dep::<P>().call()` needs two at once.
pub(crate) struct HandleCache<T>(RefCell<Vec<[Option<Arc<T>>; 2]>>);

impl<T> HandleCache<T> {
    /// One that keeps nothing until it is enabled.
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    #[inline]
    fn bucket(buckets: &[[Option<Arc<T>>; 2]], target: &Arc<T>) -> usize {
        const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
        let hash = (Arc::as_ptr(target).addr() as u64).wrapping_mul(GOLDEN_RATIO) >> 40;
        hash as usize & buckets.len().wrapping_sub(1)
    }

    #[inline]
    fn take(&self, target: &Arc<T>) -> Option<Arc<T>> {
        let mut buckets = self.0.borrow_mut();
        let at = Self::bucket(&buckets, target);
        let [first, second] = buckets.get_mut(at)?;
        let is_same = |spare: &mut Arc<T>| Arc::ptr_eq(spare, target);
        first.take_if(is_same).or_else(|| second.take_if(is_same))
    }

    /// Returns the reference that there is no room for.
    #[inline]
    fn keep(&self, spare: Arc<T>) -> Option<Arc<T>> {
        let mut buckets = self.0.borrow_mut();
        let at = Self::bucket(&buckets, &spare);
        let Some([first, second]) = buckets.get_mut(at) else { return Some(spare) };
        second.replace(first.replace(spare)?)
    }
}

impl<T: Cached> Handle<T> {
    /// Makes this thread keep references to about `count` targets, which is zero or a power of two.
    pub(crate) fn enable_cache(count: usize) {
        let buckets = std::iter::repeat_with(Default::default).take(count).collect();
        // What it has kept is dropped once the cache is no longer borrowed.
        drop(T::CACHE.try_with(|cache| cache.0.replace(buckets)));
    }

    #[cfg(feature = "simulation")]
    pub(crate) fn has_cache() -> bool {
        T::CACHE.with(|cache| !cache.0.borrow().is_empty())
    }

    #[inline]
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
