//! Making actors by the thousand, and asking them. Two of the programs are from the Savina suite.

mod ours;
mod rivals;

use rivals::{Kameo, Ractor, Spawner};

use crate::row::{Entry, Form, Group, Row};
use crate::work::Layout::{OneThread, TwoWorkers};

/// What each actor of a program does with its first message.
#[derive(Clone, Copy)]
enum Program {
    /// It stays.
    Creation,
    /// It does a tiny computation, and stops.
    ForkJoin,
    /// It makes two more, adds up their results, and stops.
    Fibonacci,
}

pub fn group() -> Group {
    let creating = |name: &str, count, program| {
        let row = Row::new(name, count, move |count| ours::run(program, count));
        row.beside_all(set_ups::<Kameo>(program))
            .beside_all(set_ups::<Ractor>(program))
            .times_as_fast(2.0)
    };
    let asking = |name: &str, count, keys, from_a_plugin| {
        let row = Row::new(name, count, move |count| ours::asks(Some(keys), from_a_plugin, count));
        row.beside("a plain ask", move |count| ours::asks(None, from_a_plugin, count))
            .times_as_fast(1.0 / 1.5)
    };
    let rows = [
        creating("Creation", 100_000, Program::Creation),
        creating("Fork-join creation", 40_000, Program::ForkJoin),
        creating("Fibonacci", 150_049, Program::Fibonacci),
        asking("Ask from a thread, 1 key", 200_000, 1, false),
        asking("Ask from a thread, 100,000 keys", 200_000, 100_000, false),
        asking("Ask from a plugin, 1 key", 500_000, 1, true),
        asking("Ask from a plugin, 100,000 keys", 500_000, 100_000, true),
    ];
    Group {
        name: "Keyed plugins",
        caption: "A time is for one actor or one ask.",
        form: Form::List,
        charted: false,
        rows: rows.into_iter().map(|row| row.rounds(5)).collect(),
    }
}

fn set_ups<S: Spawner>(program: Program) -> [Entry; 2] {
    [OneThread, TwoWorkers].map(|layout| {
        Entry::laid_out(S::NAME, layout, move |count| rivals::run::<S>(layout, program, count))
    })
}

fn fibonacci(index: u64) -> u64 {
    (0..index).fold((0, 1), |(a, b), _| (b, a + b)).0
}

/// The first Fibonacci number that takes at least this many actors, and how many it takes.
fn tree_of(actors: u64) -> (u64, u64) {
    (1..).map(|index| (index, 2 * fibonacci(index) - 1)).find(|(_, size)| *size >= actors).unwrap()
}
