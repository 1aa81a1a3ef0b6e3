//! Plugins that block, and plugins that have nothing to do.

use std::sync::mpsc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ek_core::prelude::*;
use rustix::time::{ClockId, clock_gettime};

use crate::engines::{self, LONG, start_with_many};
use crate::work::{nanoseconds_since, percentile};

const SLEEP_AFTER_SEND: Duration = Duration::from_millis(5);
const BLOCKERS: usize = 200;
const BLOCK: Duration = Duration::from_millis(100);
const IDLERS: usize = 100;
/// The watchdog takes a few looks, a second apart, to be sure that nothing is happening.
const GOING_QUIET: Duration = Duration::from_secs(8);

#[plugin(manual)]
#[derive(Default)]
struct Receiver {
    delays: Vec<Duration>,
}

#[handlers]
impl Receiver {
    #[on_notice]
    fn stamp(&mut self, sent: Instant) {
        self.delays.push(sent.elapsed());
    }

    #[on_req]
    fn delays(&mut self) -> Vec<Duration> {
        std::mem::take(&mut self.delays)
    }
}

#[plugin(manual, deps = [Receiver])]
struct Sleeper;

#[handlers]
impl Sleeper {
    #[on_req]
    fn send_then_sleep(&self, ctx: &Ctx<Self>) {
        ctx.dep::<Receiver>().stamp(Instant::now()).send().unwrap();
        sleep(SLEEP_AFTER_SEND);
    }
}

/// This percentile of how long a notice waits when its sender goes on to sleep.
pub fn delay(wanted: usize, count: u64) -> f64 {
    let engine = engines::builder().plugin(Receiver::default()).plugin(Sleeper).start().unwrap();
    let sleeper = engine.get::<Sleeper>().unwrap();
    for _ in 0..count {
        sleeper.send_then_sleep().wait().unwrap();
    }
    let delays = engine.get::<Receiver>().unwrap().delays().wait().unwrap();
    assert_eq!(delays.len() as u64, count);
    engine.close().unwrap();
    percentile(delays, wanted)
}

/// The same between two plain threads.
pub fn wake_up(wanted: usize, count: u64) -> f64 {
    let (sender, stamps) = mpsc::channel::<Instant>();
    let receiver = std::thread::spawn(move || stamps.iter().map(|sent| sent.elapsed()).collect());
    sleep(SLEEP_AFTER_SEND);
    for _ in 0..count {
        sender.send(Instant::now()).unwrap();
        sleep(SLEEP_AFTER_SEND);
    }
    drop(sender);
    let delays: Vec<_> = receiver.join().unwrap();
    assert_eq!(delays.len() as u64, count);
    percentile(delays, wanted)
}

#[plugin(manual)]
struct Blocker;

#[handlers]
impl Blocker {
    #[on_notice]
    fn block(&self, done: mpsc::Sender<()>) {
        sleep(BLOCK);
        done.send(()).unwrap();
    }
}

/// The time until every one of many plugins has blocked once.
pub fn all_blocked() -> f64 {
    let (engine, blockers) = start_with_many(engines::builder(), BLOCKERS, |_| Blocker);
    let (done, finished) = mpsc::channel();
    let begun = Instant::now();
    for blocker in &blockers {
        blocker.block(done.clone()).send().unwrap();
    }
    for _ in 0..BLOCKERS {
        finished.recv_timeout(LONG).unwrap();
    }
    let time = nanoseconds_since(begun);
    engine.close().unwrap();
    time
}

/// The CPU time that an engine uses in this many milliseconds, once it has gone quiet.
pub fn idle(milliseconds: u64) -> f64 {
    let span = Duration::from_millis(milliseconds);
    let (engine, idlers) = start_with_many(engines::builder(), IDLERS, |_| Receiver::default());
    for idler in &idlers {
        assert!(idler.delays().wait().unwrap().is_empty());
    }
    sleep(span.min(GOING_QUIET));
    let before = cpu_seconds_of_other_threads();
    sleep(span);
    let used = cpu_seconds_of_other_threads() - before;
    engine.close().unwrap();
    used.max(0.0) * 1e9
}

fn cpu_seconds_of_other_threads() -> f64 {
    let seconds = |clock| Duration::try_from(clock_gettime(clock)).unwrap().as_secs_f64();
    seconds(ClockId::ProcessCPUTime) - seconds(ClockId::ThreadCPUTime)
}
