//! Runs random engines, with faults, for as long as you say. Fails if a promise breaks or memory
//! grows. Many short engines follow, for a further tenth of that time.
//!
//! `cargo run --release -p ek-tests --bin soak -- SECONDS [FIRST_SEED]`

use std::time::{Duration, Instant};

use ek_core::{BoxError, Counts};
use ek_tests::{chaos, resident_kib};

/// How many engines share the time. Each has another shape.
const ROUNDS: u32 = 20;
/// How many short engines run at once. That is more than a small machine has cores, on purpose.
const AT_ONCE: u64 = 6;
/// How much more the second half of the run may hold than the first.
const SLACK_KIB: u64 = 8 * 1024;

fn main() -> Result<(), BoxError> {
    const USAGE: &str = "usage: soak SECONDS [FIRST_SEED]";
    let mut args = std::env::args().skip(1).map(|arg| arg.parse::<u64>().map_err(|_| USAGE));
    let seconds = args.next().ok_or(USAGE)??;
    let first_seed = args.next().transpose()?.unwrap_or(0);
    let round = Duration::from_secs(seconds) / ROUNDS;

    let (mut totals, mut peaks) = (Counts::default(), Vec::new());
    for seed in (0..u64::from(ROUNDS)).map(|n| first_seed.wrapping_add(n)) {
        let (begun, mut peak) = (Instant::now(), 0);
        let enough = |_| {
            peak = peak.max(resident_kib());
            begun.elapsed() >= round
        };
        let counts =
            chaos::run(seed, false, enough).map_err(|broken| format!("seed {seed}: {broken}"))?;
        println!("seed {seed}: {} accepted, peak {peak} KiB", counts.accepted);
        totals = [totals, counts].into_iter().sum();
        peaks.push(peak);
    }
    let (early, late) = peaks.split_at(peaks.len() / 2);
    let [early, late] = [early, late].map(|half| half.iter().copied().max().unwrap_or(0));
    println!("{totals:?}");
    println!(
        "all accounted for; peak memory {early} KiB in the first half, {late} KiB in the second"
    );
    if late > early + SLACK_KIB {
        return Err("memory grew".into());
    }

    let until = Instant::now() + 2 * round;
    let start = |lane: u64| std::thread::spawn(move || short_engines(first_seed, lane, until));
    let threads: Vec<_> = (0..AT_ONCE).map(start).collect();
    let mut engines = 0;
    for thread in threads {
        engines += thread.join().map_err(|_| "a short engine panicked")??;
    }
    println!("{engines} short engines kept every promise");
    Ok(())
}

/// Starts and closes one engine after another, since most races are there. Returns how many.
fn short_engines(first_seed: u64, lane: u64, until: Instant) -> Result<u64, String> {
    let mut engines = 0;
    while Instant::now() < until {
        let seed = first_seed.wrapping_add(engines * AT_ONCE + lane);
        let mut looks = 0;
        let enough = |handled| {
            looks += 1;
            handled >= 1_500 || looks > 100
        };
        chaos::run(seed, true, enough).map_err(|broken| format!("seed {seed}: {broken}"))?;
        #[cfg(feature = "config")]
        chaos::pipelines::run(seed, 10).map_err(|broken| format!("pipeline {seed}: {broken}"))?;
        engines += 1;
    }
    Ok(engines)
}
