//! A random pipeline under traffic, which is reloaded into one random shape after another.
//!
//! In every shape each source has exactly one way to the sink. So whatever happens, the sink must get each
//! source's numbers once and in order, and none may have passed a stage twice.

use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ek_core::prelude::*;
use fastrand::Rng;
use serde::Deserialize;

use crate::{PATIENCE, quiet};

const SOURCES: usize = 2;
const STAGES: usize = 5;

#[derive(Clone, Copy)]
struct Item {
    source: usize,
    number: u64,
    /// A bit for each stage that it has passed.
    passed: u32,
}

#[derive(Default)]
struct Books {
    sent: [AtomicU64; SOURCES],
    arrived: [AtomicU64; SOURCES],
    broken: Mutex<Option<String>>,
}

#[derive(Deserialize)]
struct Params {
    stage: u32,
    fails: bool,
    /// It only makes the settings differ.
    #[serde(rename = "edition")]
    _edition: u32,
}

impl Params {
    fn checked(self) -> Result<Self, BoxError> {
        if self.fails { Err("as planned".into()) } else { Ok(self) }
    }

    fn stamp(&self, item: &Item) -> Item {
        assert_eq!(item.passed & 1 << self.stage, 0, "an item came to a stage again");
        Item { passed: item.passed | 1 << self.stage, ..*item }
    }
}

#[plugin(manual, publishes = [Item])]
struct Source(usize, Arc<Books>);

#[handlers]
impl Source {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) {
        let (source, books) = (self.0, self.1.clone());
        ctx.spawn(move |producer| {
            while !producer.is_stopped() {
                let number = books.sent[source].fetch_add(1, Relaxed);
                producer.publish(Item { source, number, passed: 0 }).send()?;
            }
            Ok(())
        });
    }
}

macro_rules! stage {
    ($name:ident { $($field:ident: $ty:ty)? } [$($key:tt)*] $($handlers:tt)*) => {
        #[plugin(manual, config = Params, publishes = [Item], $($key)*)]
        struct $name {
            params: Params,
            $($field: $ty)?
        }

        #[handlers]
        impl $name {
            #[new]
            fn new(params: Params) -> Result<Self, BoxError> {
                Ok(Self { params: params.checked()?, $($field: Default::default())? })
            }

            $($handlers)*
        }
    };
}

stage! { Plain {} []
    #[on_event]
    fn item(&mut self, ctx: &Ctx<Self>, item: &Item) -> Result<(), SendError> {
        ctx.publish(self.params.stamp(item)).send()
    }
}

stage! { Tunable {} [shared]
    #[on_event]
    async fn item(&mut self, ctx: &Ctx<Self>, item: &Item) -> Result<(), SendError> {
        ctx.publish(self.params.stamp(item)).await
    }

    #[on_config]
    fn apply(&mut self, new: Params) -> Result<(), BoxError> {
        new.checked().map(|new| self.params = new)
    }
}

stage! { WithTasks {} [tasks = 1]
    #[on_event]
    fn item(&mut self, ctx: &Ctx<Self>, item: &Item) {
        ctx.task(std::future::ready(self.params.stamp(item)), |_, ctx, item| Ok(ctx.publish(item).send()?));
    }
}

stage! { Batcher { held: Vec<Item> } [thread]
    #[on_event]
    fn item(&mut self, ctx: &Ctx<Self>, item: &Item) -> Result<(), SendError> {
        self.held.push(self.params.stamp(item));
        if self.held.len() < 7 { Ok(()) } else { self.flush(ctx) }
    }

    #[on_stop]
    fn flush(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        self.held.drain(..).try_for_each(|item| ctx.publish(item).send())
    }
}

#[plugin(manual)]
struct Sink;

#[handlers]
impl Sink {
    #[new]
    fn new() -> Self {
        Self
    }

    #[on_event]
    fn item(&mut self, ctx: &Ctx<Self>, item: &Item) -> Result<(), SendError> {
        ctx.notify("auditor", *item).send()
    }
}

#[plugin(manual)]
struct Auditor(Arc<Books>);

#[handlers]
impl Auditor {
    #[on_notice]
    fn item(&mut self, Item { source, number, .. }: Item) {
        let expected = self.0.arrived[source].fetch_add(1, Relaxed);
        if number != expected {
            self.0
                .broken
                .lock()
                .unwrap()
                .get_or_insert(format!("source {source}: {number} came for {expected}"));
        }
    }
}

/// A random file, and whether a plugin of it will fail.
fn random_file(rng: &mut Rng, edition: u32) -> (String, bool) {
    let mut stages: Vec<_> = (0..STAGES).filter(|_| rng.u8(..4) > 0).collect();
    rng.shuffle(&mut stages);
    // The last is the sink's. Each plugin feeds one that comes after it.
    let mut inputs = vec![Vec::new(); stages.len() + 1];
    for source in 0..SOURCES {
        inputs[rng.usize(..=stages.len())].push(format!("source{source}"));
    }
    for (at, stage) in stages.iter().enumerate() {
        inputs[rng.usize(at + 1..=stages.len())].push(format!("stage{stage}"));
    }
    let failing = (edition > 0 && rng.u8(..5) == 0).then(|| rng.choice(stages.clone())).flatten();
    let mut text = String::new();
    for (&stage, inputs) in stages.iter().zip(&inputs) {
        let kind = if rng.u8(..4) == 0 { rng.usize(..4) } else { stage % 4 };
        let connect = ["plain", "tunable", "tasks", "batcher"][kind];
        // Only a batcher that stops gives up what it holds.
        let edition = if connect == "batcher" || rng.u8(..4) == 0 { edition } else { 0 };
        let (fails, mailbox) = (failing == Some(stage), [1, 3, 64][rng.usize(..3)]);
        let _ = writeln!(
            text,
            "[[instances]]\nkey = 'stage{stage}'\nconnect = '{connect}'\ninputs = {inputs:?}\n\
             params = {{ stage = {stage}, fails = {fails}, edition = {edition} }}\n\
             [plugins.stage{stage}]\nmailbox = {mailbox}"
        );
    }
    let _ = writeln!(
        text,
        "[[instances]]\nkey = 'sink'\nconnect = 'sink'\ninputs = {:?}",
        inputs[stages.len()]
    );
    (text, failing.is_some())
}

/// Runs the scenario of this seed through so many reloads. Returns how many items arrived.
///
/// # Errors
/// What was lost, repeated or out of order.
pub fn run(seed: u64, reloads: u32) -> Result<u64, BoxError> {
    let mut rng = Rng::with_seed(seed);
    let books = Arc::new(Books::default());
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, random_file(&mut rng, 0).0)?;
    let builder =
        quiet().workers(rng.usize(1..=3)).close_timeout(PATIENCE).config_file(file.path());
    let builder =
        builder.source::<Plain>("plain").source::<Tunable>("tunable").source::<Sink>("sink");
    let mut builder =
        builder.source::<WithTasks>("tasks").source::<Batcher>("batcher").mailbox("sink", 8);
    for source in 0..SOURCES {
        builder = builder.plugin_as(&format!("source{source}"), Source(source, books.clone()));
    }
    let engine = builder.plugin(Auditor(books.clone())).start()?;

    for edition in 1..=reloads {
        let (text, fails) = random_file(&mut rng, edition);
        std::fs::write(&file, &text)?;
        match engine.reload() {
            Ok(_) if !fails => {}
            Err(PluginError::StartFailed { .. } | PluginError::ConfigRefused { .. }) if fails => {}
            outcome => return Err(format!("reload {edition} gave {outcome:?} for\n{text}").into()),
        }
        std::thread::sleep(Duration::from_micros(rng.u64(..1_000)));
    }
    engine.close()?;
    let [sent, arrived] =
        [&books.sent, &books.arrived].map(|counts| counts.each_ref().map(|it| it.load(Relaxed)));
    match books.broken.lock().unwrap().take() {
        None if sent == arrived => Ok(arrived.iter().sum()),
        broken => Err(format!("{sent:?} sent and {arrived:?} arrived: {broken:?}").into()),
    }
}
