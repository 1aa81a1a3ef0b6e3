//! Eight programs of the Savina suite (Imam and Sarkar, 2014), at their published sizes.
//!
//! Each file has one program twice: as plugins with default settings, and as an [`actor::Actor`],
//! which every rival runs. Both forms send the same messages, and name an actor by its place.

mod actor;
mod banking;
mod big;
mod chameneos;
mod counting;
mod fork_join;
mod libraries;
mod philosophers;
mod ping_pong;
mod reports;
mod thread_ring;

use crate::row::{Entry, Form, Group, Row};
use crate::work::Layout::{OneThread, TwoWorkers};
use actor::{Actor, Script};
pub use fork_join::compute;
use libraries::{Actix, Kameo, Library, Ractor, Tokio, Xtra, on_stakker};

pub fn group() -> Group {
    let rows = vec![
        row("Ping-pong", 40_000, ping_pong::ours, ping_pong::script),
        row("Thread ring", 100_000, thread_ring::ours, thread_ring::script),
        row("Counting", 1_000_000, counting::ours, counting::script),
        row("Fork-join throughput", 10_000, fork_join::ours, fork_join::script),
        row("Chameneos", 200_000, chameneos::ours, chameneos::script),
        row("Big", 20_000, big::ours, big::script).rounds(3),
        row("Philosophers", 10_000, philosophers::ours, philosophers::script),
        row("Banking", 50_000, banking::ours, banking::script),
    ];
    Group {
        name: "Savina",
        caption: "A time is for all of a program's messages, without its start-up.",
        form: Form::ListWithMean { target: 2.0 },
        charted: true,
        rows,
    }
}

fn row<A: Actor>(
    name: &str,
    count: u64,
    ours: fn(u64) -> f64,
    script: fn(u64) -> Script<A>,
) -> Row {
    let stakker = move |count| on_stakker::run(script(count));
    Row::new(name, count, ours)
        .beside_all(set_ups::<Actix, A>(script))
        .beside_all(set_ups::<Kameo, A>(script))
        .beside_all(set_ups::<Ractor, A>(script))
        .beside_all(set_ups::<Xtra, A>(script))
        .beside_all(set_ups::<Tokio, A>(script))
        .limit(Entry::laid_out("stakker", OneThread, stakker))
        .rounds(5)
}

fn set_ups<L: Library, A: Actor>(script: fn(u64) -> Script<A>) -> Vec<Entry> {
    let mut layouts = vec![OneThread];
    if L::CAN_STEAL_WORK {
        layouts.push(TwoWorkers);
    }
    let entry = |layout| {
        Entry::laid_out(L::NAME, layout, move |count| libraries::run::<L, A>(layout, script(count)))
    };
    layouts.into_iter().map(entry).collect()
}
