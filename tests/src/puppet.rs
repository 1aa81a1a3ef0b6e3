//! A plugin that runs the closures it is sent, and one that records what the engine reports.

use std::sync::Arc;

use ek_core::prelude::*;
use ek_core::{DeadLetter, EngineBuilder, LogRecord, PluginEvent};

use crate::{Gate, PATIENCE, Trace};

/// Work for a [`Puppet`].
pub type Job = Box<dyn FnOnce(&Ctx<Puppet>) + Send>;
type Hook = Arc<dyn Fn(&Ctx<Puppet>) -> Result<(), BoxError> + Send + Sync>;

/// A typed event.
pub struct Ping(pub u64);

/// A value whose `Drop` panics.
pub struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("bomb");
    }
}

/// Records the numbers it is sent, by any route, and runs closures on its worker.
#[plugin(manual, publishes = [Ping, Bomb])]
#[derive(Clone, Default)]
pub struct Puppet {
    /// The numbers so far.
    pub seen: Trace<u64>,
    start: Option<Hook>,
    stop: Option<Hook>,
    crashes: u32,
}

#[handlers]
impl Puppet {
    /// With this as its `on_start`.
    pub fn starting(
        self,
        hook: impl Fn(&Ctx<Self>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { start: Some(Arc::new(hook)), ..self }
    }

    /// With this as its `on_stop`.
    pub fn stopping(
        self,
        hook: impl Fn(&Ctx<Self>) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { stop: Some(Arc::new(hook)), ..self }
    }

    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        self.start.as_ref().map_or(Ok(()), |hook| hook(ctx))
    }

    #[on_stop]
    fn stop(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        self.stop.as_ref().map_or(Ok(()), |hook| hook(ctx))
    }

    #[on_notice]
    fn note(&mut self, number: u64) {
        self.seen.push(number);
    }

    #[on_notice(priority)]
    fn urgent(&mut self, number: u64) {
        self.seen.push(number);
    }

    #[on_req]
    fn echo(&mut self, number: u64) -> u64 {
        self.seen.push(number);
        number
    }

    #[on_req(priority)]
    fn health(&mut self) -> usize {
        self.seen.all().len()
    }

    #[on_event]
    fn ping(&mut self, ping: &Ping) {
        self.seen.push(ping.0);
    }

    #[on_event("eNumber")]
    fn number(&mut self, number: &u64) {
        self.seen.push(*number);
    }

    #[on_event]
    fn bomb(&mut self, _: &Bomb) {}

    #[on_event("eAnything")]
    fn anything(&mut self) {}

    #[on_notice]
    fn go(&mut self, ctx: &Ctx<Self>, job: Job) {
        job(ctx);
    }

    #[on_req]
    fn run(&mut self, ctx: &Ctx<Self>, job: Job) {
        job(ctx);
    }

    #[on_req]
    fn later(&mut self, keep: Box<dyn FnOnce(Reply<u64>) + Send>, reply: Reply<u64>) {
        keep(reply);
    }

    /// Panics until the puppet is quarantined, whatever else is queued.
    #[on_notice(priority)]
    fn crash(&mut self, ctx: &Ctx<Self>) {
        self.crashes += 1;
        if !self.crashes.is_multiple_of(3) {
            ctx.me().crash().send().unwrap();
        }
        panic!("crash");
    }

    #[on_notice]
    fn fail(&mut self, why: &'static str) -> Result<(), BoxError> {
        Err(why.into())
    }
}

impl PuppetRef {
    /// Runs `job` on the puppet's worker, and returns what it returns.
    pub fn does<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Ctx<Puppet>) -> T + Send + 'static,
    ) -> T {
        self.starts(job).recv_timeout(PATIENCE).expect("the job finishes")
    }

    /// Queues `job`, and returns where its result will come.
    pub fn starts<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Ctx<Puppet>) -> T + Send + 'static,
    ) -> crossbeam_channel::Receiver<T> {
        let (result, receiver) = crossbeam_channel::bounded(1);
        self.go(Box::new(move |ctx| drop(result.send(job(ctx))))).send().unwrap();
        receiver
    }

    /// Blocks the puppet in a handler until the gate is opened.
    pub fn held(&self) -> Gate {
        self.held_then(|_| ())
    }

    /// [`held`](Self::held), and then runs `job` in the same handler.
    pub fn held_then(&self, job: impl FnOnce(&Ctx<Puppet>) + Send + 'static) -> Gate {
        let gate = Gate::default();
        let inside = gate.clone();
        self.starts(move |ctx| {
            inside.pass();
            job(ctx);
        });
        gate.await_arrivals(1);
        gate
    }

    /// Queues a job that panics.
    pub fn panics(&self) {
        self.go(Box::new(|_| panic!("boom"))).send().unwrap();
    }
}

/// Records the log, the dead letters and the changes of plugins.
#[plugin(manual, name = "a-witness")]
#[derive(Clone, Default)]
pub struct Witness {
    /// Each log line.
    pub log: Trace,
    /// Each dead letter.
    pub dead: Trace<DeadLetter>,
    /// Each change, as its topic and the plugin's name.
    pub changes: Trace,
}

#[handlers]
impl Witness {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) -> Result<(), PluginError> {
        ["ePlugUp", "ePlugDown", "ePlugQDown", "ePlugQDown.a"]
            .iter()
            .try_for_each(|it| ctx.subscribe(it))
    }

    #[on_event("eLog")]
    fn line(&mut self, record: &LogRecord) {
        self.log.push(record.to_string());
    }

    #[on_event]
    fn letter(&mut self, letter: &DeadLetter) {
        self.dead.push(letter.clone());
    }

    #[on_event("ePlug")]
    fn change(&mut self, topic: &str, event: &PluginEvent) {
        self.changes.push(format!("{topic} {}", event.name));
    }
}

/// A builder that prints nothing, and whose asks outlast a busy machine.
pub fn quiet() -> EngineBuilder {
    MainEngine::builder().without_log().ask_timeout(PATIENCE)
}

/// A running engine with a witness, and a puppet under each of some names.
pub struct Stage<const N: usize> {
    /// The engine.
    pub engine: MainEngine,
    /// The puppets' stubs.
    pub puppets: [PuppetRef; N],
    /// What each puppet has seen.
    pub seen: [Trace<u64>; N],
    /// The witness.
    pub witness: Witness,
}

/// Starts a [`Stage`].
pub fn stage<const N: usize>(builder: EngineBuilder, names: [&str; N]) -> Stage<N> {
    let (witness, values) = (Witness::default(), names.map(|_| Puppet::default()));
    let add =
        |builder: EngineBuilder, (name, it): (&&str, &Puppet)| builder.plugin_as(name, it.clone());
    let engine =
        names.iter().zip(&values).fold(builder.plugin(witness.clone()), add).start().unwrap();
    let puppets = names.map(|name| engine.get_named::<Puppet>(name).unwrap());
    Stage { engine, puppets, seen: values.map(|it| it.seen), witness }
}

/// The numbers of a range, for comparing with what a puppet has seen.
pub fn numbers(range: std::ops::Range<u64>) -> Vec<u64> {
    range.collect()
}

/// What a close left undone, which must be something. Each is in its own words.
#[track_caller]
pub fn undone(closed: Result<(), PluginError>) -> Vec<String> {
    match closed {
        Err(PluginError::Unfinished(undone)) => undone.iter().map(ToString::to_string).collect(),
        other => panic!("the close gave {other:?}"),
    }
}
