//! Replacing a plugin and reloading the file, and what wiring costs an event.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ek_core::prelude::*;

use crate::row::{Form, Group, Row};
use crate::work::each;

pub fn group() -> Group {
    let reloading = |instances, changed| {
        let name = format!("Reload of {instances} instances, {changed} replaced");
        Row::new(name, 20, move |count| reloads(instances, changed, count))
    };
    let rows = [
        Row::new("Pause in a replacement, p50", 1_000, |count| pauses(50, count))
            .under(Duration::from_millis(1)),
        Row::new("Pause in a replacement, p99", 1_000, |count| pauses(99, count))
            .under(Duration::from_millis(1)),
        reloading(10, 1),
        reloading(1_000, 0),
        reloading(1_000, 1),
        reloading(1_000, 100),
        reloading(1_000, 1_000),
        Row::new("Event to one of 1,000 wired sinks", 500_000, |count| events(true, count))
            .beside("one sink, not wired", |count| events(false, count)),
    ];
    Group {
        name: "Changes",
        caption: "A time is for one pause, reload or event.",
        form: Form::List,
        charted: false,
        rows: rows.into_iter().map(|row| row.rounds(5)).collect(),
    }
}

/// Notes how long it is from the last notice of one value to the first of the next.
#[plugin(manual)]
struct Timed {
    last: Instant,
    is_new: bool,
    pauses: Vec<Duration>,
}

#[handlers]
impl Timed {
    #[on_notice]
    fn note(&mut self) {
        let now = Instant::now();
        if std::mem::take(&mut self.is_new) {
            self.pauses.push(now - self.last);
        }
        self.last = now;
    }

    #[on_req]
    fn pauses(&self) -> Vec<Duration> {
        self.pauses.clone()
    }
}

/// Another thread keeps the plugin's mailbox full.
fn pauses(percentile: usize, count: u64) -> f64 {
    let first = Timed { last: Instant::now(), is_new: false, pauses: Vec::new() };
    let engine = MainEngine::builder().plugin(first).start().unwrap();
    let (timed, is_done) = (engine.get::<Timed>().unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                timed.note().send().unwrap();
            }
        });
        for _ in 0..count {
            std::thread::sleep(Duration::from_micros(300));
            let next = |old: &mut Timed| {
                Ok(Timed { last: old.last, is_new: true, pauses: std::mem::take(&mut old.pauses) })
            };
            engine.replace_with("timed", next).unwrap();
        }
        is_done.store(true, Relaxed);
    });
    let mut pauses = timed.pauses().wait().unwrap();
    pauses.sort_unstable();
    pauses[pauses.len() * percentile / 100].as_nanos() as f64
}

#[derive(serde::Deserialize)]
struct Step {
    add: u64,
}

#[plugin(manual, config = Step, publishes = [u64])]
struct Stage(u64);

#[handlers]
impl Stage {
    #[new]
    fn new(step: Step) -> Self {
        Self(step.add)
    }

    #[on_event]
    fn number(&mut self, ctx: &Ctx<Self>, number: &u64) -> Result<(), SendError> {
        ctx.publish(number + self.0).send()
    }
}

/// The stages form chains of ten. Each reload changes the settings of the first `changed`.
fn reloads(instances: u64, changed: u64, count: u64) -> f64 {
    let file = tempfile::NamedTempFile::new().unwrap();
    let write = |edition: u64| {
        let mut text = String::new();
        for at in 0..instances {
            let input = if at % 10 == 0 { String::new() } else { format!("'s{}'", at - 1) };
            let add = if at < changed { edition } else { 0 };
            let wiring = format!("key = 's{at}'\nconnect = 'stage'\ninputs = [{input}]");
            writeln!(text, "[[instances]]\n{wiring}\nparams = {{ add = {add} }}").unwrap();
        }
        std::fs::write(&file, text).unwrap();
    };
    write(0);
    let engine =
        MainEngine::builder().source::<Stage>("stage").config_file(file.path()).start().unwrap();
    let reload = |edition| {
        write(edition);
        let begun = Instant::now();
        assert_eq!(engine.reload().unwrap().replaced.len() as u64, changed);
        each(begun, count)
    };
    (1..=count).map(reload).sum()
}

#[plugin(manual, publishes = [u64])]
struct Feed;

#[handlers]
impl Feed {
    #[on_notice]
    fn feed(&mut self, ctx: &Ctx<Self>, count: u64) -> Result<(), SendError> {
        (0..count).try_for_each(|number| ctx.publish(number).send())
    }
}

#[plugin(manual)]
struct Sink(u64, std::sync::mpsc::Sender<()>);

#[handlers]
impl Sink {
    #[on_event]
    fn number(&mut self, number: &u64) {
        if number + 1 == self.0 {
            self.1.send(()).unwrap();
        }
    }
}

/// One feed publishes. If they are wired, 999 other pairs of a feed and a sink stand by.
fn events(is_wired: bool, count: u64) -> f64 {
    let (done, finished) = std::sync::mpsc::channel();
    let mut builder = MainEngine::builder();
    for at in 0..if is_wired { 1_000 } else { 1 } {
        let (feed, sink) = (format!("feed{at}"), format!("sink{at}"));
        builder = builder.plugin_as(&feed, Feed).plugin_as(&sink, Sink(count, done.clone()));
        if is_wired {
            builder = builder.inputs(&sink, [feed]);
        }
    }
    let engine = builder.start().unwrap();
    let begun = Instant::now();
    engine.notify("feed0", count).send().unwrap();
    finished.recv().unwrap();
    each(begun, count)
}
