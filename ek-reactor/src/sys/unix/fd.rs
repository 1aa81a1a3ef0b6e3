//! Descriptors.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

pub(crate) type RawFd = std::os::fd::RawFd;

pub(crate) fn raw(fd: BorrowedFd<'_>) -> RawFd {
    fd.as_raw_fd()
}

/// Says in words why the poll refused a descriptor.
pub(crate) fn explain(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(libc::EPERM) => io::Error::new(
            io::ErrorKind::InvalidInput,
            "this descriptor cannot be waited for: like a regular file, it is always ready, so read it on a thread",
        ),
        _ => error,
    }
}
