//! Plugins in child processes. The child in Rust is this program again.

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use ek_core::prelude::*;
use ek_process::{AsChild, Contract, Process, Program, Terms};
use serde::{Deserialize, Serialize};

use crate::row::{Form, Group, Row};

/// The first argument of a child. The second says which it is.
pub const AS_CHILD: &str = "--as-child";

const LARGE: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Tick {
    price: u64,
    size: u64,
}

#[service]
trait Counting {
    #[on_req]
    fn add(&mut self, number: u64) -> u64;

    #[on_req]
    fn echo(&mut self, text: String) -> String;
}

struct Counter;

impl Contract for Counter {
    fn terms() -> Terms {
        Terms::new().provides::<dyn Counting>("counting").takes::<Tick>("tick")
    }
}

#[plugin(manual, provides = [Counting])]
struct Tally(u64);

#[handlers]
impl Counting for Tally {
    fn add(&mut self, number: u64) -> u64 {
        self.0 += number;
        self.0
    }

    fn echo(&mut self, text: String) -> String {
        text
    }
}

#[handlers]
impl Tally {
    #[on_event]
    fn tick(&mut self, tick: &Tick) {
        self.0 += tick.size;
    }
}

/// `which` is `plugin`, or the size of the messages that it is to send back as they are.
pub fn child(which: &str) -> Result<(), BoxError> {
    let Ok(size) = which.parse() else {
        return MainEngine::builder().plugin(Tally(0)).run_as_child::<Counter>();
    };
    let mut stream = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut message = vec![0; size];
    while stream.read_exact(&mut message).is_ok() {
        stream.write_all(&message)?;
    }
    Ok(())
}

fn in_rust() -> Program {
    Program::new(std::env::current_exe().unwrap()).arg(AS_CHILD).arg("plugin")
}

fn in_python() -> Program {
    let benches = env!("CARGO_MANIFEST_DIR");
    let program =
        Program::new("python3").arg("-B").arg(format!("{benches}/src/processes/child.py"));
    program.env("PYTHONPATH", format!("{benches}/../plugins/ek-process/python"))
}

fn each(count: u64, work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_nanos() as f64 / count as f64
}

fn hosting(program: Program, count: u64, work: impl FnOnce(&MainEngine, CountingRef)) -> f64 {
    let engine = MainEngine::builder().plugin(Process::<Counter>::new(program)).start().unwrap();
    let time = each(count, || work(&engine, engine.get::<dyn Counting>().unwrap()));
    engine.close().unwrap();
    time
}

fn asks(program: Program, count: u64) -> f64 {
    hosting(program, count, |_, counter| {
        (1..=count).for_each(|sum| assert_eq!(counter.add(1).wait().unwrap(), sum));
    })
}

fn large_asks(program: Program, count: u64) -> f64 {
    hosting(program, count, |_, counter| {
        let text = (0..count).fold("x".repeat(LARGE), |text, _| counter.echo(text).wait().unwrap());
        assert_eq!(text.len(), LARGE);
    })
}

fn events(program: Program, count: u64) -> f64 {
    hosting(program, count, |engine, counter| {
        (0..count).for_each(|price| engine.publish(Tick { price, size: 1 }).send().unwrap());
        assert_eq!(counter.add(0).wait().unwrap(), count);
    })
}

fn round_trips(size: usize, count: u64) -> f64 {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args([AS_CHILD, &size.to_string()])
        .stdin(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    let mut message = vec![0; size];
    let mut round_trip = || ours.write_all(&message).and_then(|()| ours.read_exact(&mut message));
    round_trip().unwrap();
    let time = each(count, || (0..count).for_each(|_| round_trip().unwrap()));
    drop(ours);
    assert!(child.wait().unwrap().success());
    time
}

pub fn group() -> Group {
    const BARE: &str = "a bare round trip";
    let rows = [
        Row::new("An ask, Rust", 20_000, |count| asks(in_rust(), count))
            .beside(BARE, |count| round_trips(64, count))
            .times_as_fast(0.5),
        Row::new("An ask, Python", 10_000, |count| asks(in_python(), count))
            .beside(BARE, |count| round_trips(64, count)),
        Row::new("64 KiB each way, Rust", 2000, |count| large_asks(in_rust(), count))
            .beside(BARE, |count| round_trips(LARGE, count)),
        Row::new("64 KiB each way, Python", 1000, |count| large_asks(in_python(), count))
            .beside(BARE, |count| round_trips(LARGE, count)),
        Row::new("An event, Rust", 500_000, |count| events(in_rust(), count))
            .under(Duration::from_micros(2)),
        Row::new("An event, Python", 300_000, |count| events(in_python(), count)),
    ];
    Group {
        name: "Child processes",
        caption: "A time is for one ask, or for one small event that the child has handled.",
        form: Form::List,
        charted: false,
        rows: rows.into_iter().map(|row| row.rounds(5)).collect(),
    }
}
