//! The cores. A virtual machine's move apart and together, and each has a speed of its own.

use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Release},
};
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::work::{Layout, each};

const STOP: u64 = u64::MAX;

/// Nanoseconds for one cache line to go to another thread and back.
pub fn round_trip() -> f64 {
    let ball = AtomicU64::new(0);
    let wait_for = |done: &dyn Fn(u64) -> bool| loop {
        match ball.load(Acquire) {
            number if done(number) => return number,
            _ => std::hint::spin_loop(),
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while let Some(number) = Some(wait_for(&|it| it % 2 == 1)).filter(|&it| it != STOP) {
                ball.store(number + 1, Release);
            }
        });
        let mut trips = 0;
        let mut volley = |span| {
            let (begun, before) = (Instant::now(), trips);
            while trips % 64 != 0 || begun.elapsed() < span {
                ball.store(2 * trips + 1, Release);
                wait_for(&|it| it % 2 == 0);
                trips += 1;
            }
            each(begun, trips - before)
        };
        // The first volley lets the scheduler move the threads apart.
        let [_, time] = [Duration::from_millis(10); 2].map(&mut volley);
        ball.store(STOP, Release);
        time
    })
}

/// Keeps this thread, and those that it starts, to the first core.
fn pin_to_one_core() {
    let allowed = sched_getaffinity(None).unwrap();
    let mut one = CpuSet::new();
    one.set((0..CpuSet::MAX_CPU).find(|&core| allowed.is_set(core)).unwrap());
    sched_setaffinity(None, &one).unwrap();
}

/// Keeps a rival that is laid out on one thread to one core, the same for each.
pub fn placed(layout: Layout, work: impl FnOnce() -> f64) -> f64 {
    let allowed = sched_getaffinity(None).unwrap();
    if layout == Layout::OneThread {
        pin_to_one_core();
    }
    let time = work();
    sched_setaffinity(None, &allowed).unwrap();
    time
}
