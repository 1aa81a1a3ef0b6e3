//! Whole engines on virtual time, and recordings.

mod order;
mod outside;
mod recording;
mod repeating;
mod replaying;
mod time;

use std::time::{Duration, SystemTime};

use ek_core::prelude::*;
use ek_core::{EngineBuilder, Simulation};
use ek_tests::*;

const SECOND: Duration = Duration::from_secs(1);

/// 09:30 on 4 January 2027, in UTC.
fn opening() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_799_055_000)
}

/// The milliseconds since the opening.
fn millis(time: SystemTime) -> u128 {
    time.duration_since(opening()).unwrap().as_millis()
}

/// Keeps the lines of the log.
#[plugin(manual)]
struct Listener(Trace);

#[handlers]
impl Listener {
    #[on_event("eLog")]
    fn line(&mut self, record: &ek_core::LogRecord) {
        self.0.push(record.to_string());
    }
}

/// A simulation with puppets of these names, and its log.
fn stage_of<const N: usize>(
    mut builder: EngineBuilder,
    names: [&str; N],
    seed: u64,
) -> (Simulation, [PuppetRef; N], Trace) {
    for name in names {
        builder = builder.plugin_as(name, Puppet::default());
    }
    let log = Trace::default();
    let sim =
        builder.without_log().plugin(Listener(log.clone())).simulate(opening(), seed).unwrap();
    let puppets = names.map(|name| sim.engine().get_named::<Puppet>(name).unwrap());
    (sim, puppets, log)
}

trait Runs {
    /// Has the puppet run `job`, and waits for that in a way that a simulation can see.
    fn runs<T: Send + 'static>(&self, job: impl FnOnce(&Ctx<Puppet>) -> T + Send + 'static) -> T;
}

impl Runs for PuppetRef {
    fn runs<T: Send + 'static>(&self, job: impl FnOnce(&Ctx<Puppet>) -> T + Send + 'static) -> T {
        let result = self.starts(job);
        self.echo(0).wait().unwrap();
        result.try_recv().unwrap()
    }
}
