//! Hints that bring a cache line to this core before it is needed. They never fault and change no
//! value, so any address will do. Off x86-64 they do nothing.

#![cfg_attr(
    all(target_arch = "x86_64", not(miri)),
    expect(unsafe_code, reason = "there is no safe prefetch")
)]

pub(crate) const LINE: usize = 64;

macro_rules! hint {
    ($instruction:literal, $address:ident) => {
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        // SAFETY: a prefetch accesses nothing. Processors since 2006 run both kinds, or skip them.
        unsafe {
            std::arch::asm!($instruction, in(reg) $address, options(nomem, nostack, preserves_flags));
        }
        let _ = $address;
    };
}

/// Other cores keep their copies.
#[inline(always)]
pub(crate) fn fetch(address: usize) {
    hint!("prefetcht0 [{}]", address);
}

/// Other cores lose their copies, so that a write need not wait for that.
#[inline(always)]
pub(crate) fn claim(address: usize) {
    hint!("prefetchw [{}]", address);
}

#[inline(always)]
pub(crate) fn address<T: ?Sized>(of: &T) -> usize {
    std::ptr::from_ref(of).addr()
}
