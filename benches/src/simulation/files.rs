//! Recordings, beside serde_json used by hand on the same lines.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use ek_core::prelude::*;
use ek_record::{EventTypes, Events, Recorder, Replay};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::engines;
use crate::work::{each, sum_below};

#[derive(Serialize, Deserialize)]
struct Quote {
    sequence: u64,
    price: f64,
    levels: Vec<(f64, u32)>,
}

#[derive(Serialize, Deserialize)]
struct Line<'a> {
    time: Timestamp,
    #[serde(rename = "type")]
    kind: &'a str,
    data: Quote,
}

fn quotes(levels: u32, count: u64) -> impl Iterator<Item = Quote> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(move |sequence| {
        let price = f64::from(random.u32(9_000..11_000)) / 100.0;
        Quote {
            sequence,
            price,
            levels: (0..levels).map(|at| (price + f64::from(at), at * 100)).collect(),
        }
    })
}

fn events() -> Events<impl EventTypes> {
    Events::of::<Quote>("quote")
}

fn lines_in(path: &Path) -> u64 {
    BufReader::new(File::open(path).unwrap()).split(b'\n').count() as u64
}

fn record_in(path: &Path, levels: u32, count: u64) -> f64 {
    let engine = engines::builder().plugin(Recorder::new(path, &events())).start().unwrap();
    let begun = Instant::now();
    quotes(levels, count).for_each(|quote| engine.publish(quote).send().unwrap());
    engine.settle().unwrap();
    each(begun, count)
}

pub fn record(levels: u32, count: u64) -> f64 {
    let file = NamedTempFile::new().unwrap();
    let time = record_in(file.path(), levels, count);
    assert_eq!(lines_in(file.path()), 1 + count);
    time
}

pub fn write_by_hand(levels: u32, count: u64) -> f64 {
    let file = NamedTempFile::new().unwrap();
    let (mut writer, begun) = (BufWriter::with_capacity(64 << 10, file.as_file()), Instant::now());
    for data in quotes(levels, count) {
        serde_json::to_writer(&mut writer, &Line { time: Timestamp::now(), kind: "quote", data })
            .unwrap();
        writer.write_all(b"\n").unwrap();
    }
    writer.flush().unwrap();
    let time = each(begun, count);
    assert_eq!(lines_in(file.path()), count);
    time
}

#[plugin(manual)]
#[derive(Default)]
struct Total(u64);

#[handlers]
impl Total {
    #[on_event]
    fn quote(&mut self, quote: &Quote) {
        self.0 += quote.sequence;
    }

    #[on_req]
    fn total(&self) -> u64 {
        self.0
    }
}

pub fn replay(count: u64) -> f64 {
    let file = NamedTempFile::new().unwrap();
    record_in(file.path(), 0, count);
    let mut replay = Replay::open(file.path(), &events()).unwrap();
    let simulation = engines::builder().with::<Total>().simulate(replay.opening_time(), 0).unwrap();
    let begun = Instant::now();
    replay.run(&simulation).unwrap();
    let time = each(begun, count);
    assert_eq!(simulation.engine().get::<Total>().unwrap().total().wait(), Ok(sum_below(count)));
    time
}

pub fn read_by_hand(count: u64) -> f64 {
    let file = NamedTempFile::new().unwrap();
    record_in(file.path(), 0, count);
    let (lines, begun) = (BufReader::new(file.reopen().unwrap()).lines().skip(1), Instant::now());
    let sum: u64 = lines
        .map(|line| serde_json::from_str::<Line<'_>>(&line.unwrap()).unwrap().data.sequence)
        .sum();
    let time = each(begun, count);
    assert_eq!(sum, sum_below(count));
    time
}
