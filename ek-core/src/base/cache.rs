//! Hints that fetch a cache line before it is needed. They never fault and change no value, so any
//! address will do. Off x86-64 they do nothing.

#![cfg_attr(target_arch = "x86_64", expect(unsafe_code, reason = "there is no safe prefetch"))]

pub(crate) const LINE: usize = 64;

/// Takes the line from any other core that has it, so that a write need not wait for that.
#[inline(always)]
pub(crate) fn claim(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction accesses nothing, and every x86-64 processor has it or skips it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

#[inline(always)]
pub(crate) fn address<T: ?Sized>(of: &T) -> usize {
    std::ptr::from_ref(of).addr()
}
