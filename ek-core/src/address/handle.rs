//! A counted reference to an [`Address`] that a worker can clone and drop without an atomic operation.
//!
//! Every stub and every call owns one, so that it can outlive whatever made it. A worker keeps the
//! ones that it drops, and takes them back instead of cloning. Other threads keep none, so no
//! address outlives its engine's threads.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use super::Address;

pub(crate) struct Handle(Option<Arc<Address>>);

/// Two for each address, since `ctx.dep::<P>().call()` holds two at once.
type Pair = [Option<Arc<Address>>; 2];

thread_local! {
    /// `Spares` empties it. Having no destructor, it needs no check on each use.
    static SPARE: ManuallyDrop<RefCell<Vec<Pair>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// While this lives, the thread keeps dropped handles.
pub(crate) struct Spares(());

impl Spares {
    /// For this many addresses, which is a power of two.
    pub(crate) fn keep(count: usize) -> Self {
        SPARE.with(|spare| spare.replace(vec![Pair::default(); count]));
        Self(())
    }
}

impl Drop for Spares {
    fn drop(&mut self) {
        drop(SPARE.with(|spare| spare.take()));
    }
}

#[inline(always)]
fn with_pair<T>(serial: usize, work: impl FnOnce(&mut Pair) -> Option<T>) -> Option<T> {
    let look = |spare: &ManuallyDrop<RefCell<Vec<Pair>>>| {
        let mut spare = spare.borrow_mut();
        let at = serial & spare.len().wrapping_sub(1);
        spare.get_mut(at).and_then(work)
    };
    // Unlike `with`, this is inlined.
    SPARE.try_with(look).ok()?
}

impl Handle {
    #[inline(always)]
    pub(crate) fn to(address: &Arc<Address>) -> Self {
        let same = |spare: &mut Arc<Address>| Arc::ptr_eq(spare, address);
        let spare = with_pair(address.serial as usize, |[first, second]| {
            first.take_if(same).or_else(|| second.take_if(same))
        });
        Self(Some(spare.unwrap_or_else(|| address.clone())))
    }
}

impl Clone for Handle {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self::to(self)
    }
}

impl Deref for Handle {
    type Target = Arc<Address>;

    #[inline(always)]
    fn deref(&self) -> &Arc<Address> {
        self.0.as_ref().expect("held until dropped")
    }
}

impl Handle {
    /// Lets go of the address, as dropping does.
    #[inline(always)]
    pub(super) fn release(&mut self) {
        let Some(address) = &self.0 else { return };
        let serial = address.serial as usize;
        // What is pushed out is left in `self`, to be dropped once the list is no longer borrowed.
        with_pair(serial, |[first, second]| {
            std::mem::swap(first, &mut self.0);
            if self.0.is_some() {
                std::mem::swap(second, &mut self.0);
            }
            Some(())
        });
        self.0 = None;
    }
}

impl Drop for Handle {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}
