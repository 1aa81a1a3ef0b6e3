//! What this process holds, from Linux's `/proc`.

use std::fs;

fn status(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

/// The number of threads.
pub fn thread_count() -> u64 {
    status("Threads:")
}

/// Resident memory, in KiB. It is 0 on other systems.
pub fn resident_kib() -> u64 {
    if cfg!(target_os = "linux") { status("VmRSS:") } else { 0 }
}

/// The number of open descriptors.
pub fn descriptor_count() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}
