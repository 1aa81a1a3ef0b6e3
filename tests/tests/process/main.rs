//! ek-process, with real children in Rust and in Python.

mod calls;
mod changes;
mod crashes;
#[cfg(unix)]
mod lifetime;
mod protocol;
mod starting;

use ek_core::EngineBuilder;
use ek_core::prelude::*;
use ek_process::{Process, Program};
use ek_tests::children::*;
use ek_tests::*;
use serde_json::json;

const CHILD: &str = env!("CARGO_BIN_EXE_child");
const PYTHON_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../plugins/ek-process/python");
const PYTHON_CHILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/process/worker.py");

/// The command of the worker in each language. Wine has no Python.
fn commands() -> Vec<Vec<&'static str>> {
    let python = cfg!(unix).then(|| vec!["python3", "-B", PYTHON_CHILD]);
    [vec![CHILD, "worker"]].into_iter().chain(python).collect()
}

fn workers() -> Vec<Program> {
    let program = |command: Vec<&str>| {
        command[1..].iter().copied().fold(Program::new(command[0]), Program::arg)
    };
    commands().into_iter().map(|it| program(it).env("PYTHONPATH", PYTHON_PATH)).collect()
}

fn with_motto(program: Program, motto: &str) -> Program {
    program.settings(json!({ "worker": { "motto": motto } }))
}

fn tick(number: u64) -> Tick {
    Tick { number, padding: String::new() }
}

/// An engine whose plugin `child` is a process.
struct Host {
    engine: MainEngine,
    work: WorkRef,
    books: Books,
    log: Trace,
}

impl Host {
    fn of(program: Program) -> Self {
        Self::start(quiet().plugin_as("child", Process::<Hired>::new(program))).unwrap()
    }

    fn start(builder: EngineBuilder) -> Result<Self, PluginError> {
        let (books, witness) = (Books::default(), Witness::default());
        let engine = builder.plugin(books.clone()).plugin(witness.clone()).start()?;
        Ok(Self { work: engine.get::<dyn Work>()?, engine, books, log: witness.log })
    }

    #[track_caller]
    fn obey(&self, order: &str) -> String {
        self.work.obey(order.into()).wait().unwrap()
    }
}

#[track_caller]
fn assert_says(error: impl ToString, words: &[&str]) {
    let text = error.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text:?} lacks one of {words:?}");
}
