//! How far apart the cores are just now. A virtual machine's can move between runs.

use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Release},
};
use std::time::{Duration, Instant};

use crate::work::each;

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
