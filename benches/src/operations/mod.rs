//! Single operations: ek-core with default settings, beside each rival in its best set-up.

mod build_time;
mod ours;
mod peers;
mod plugins;

use crate::row::{Entry, Form, Group, Row};
use crate::work::Layout::{self, Apart, OneThread, TwoWorkers};
use peers::{Actix, Kameo, Peer, Ractor, Tokio, Xtra, on_namesake};

/// What is measured, in terms that every library can follow.
#[derive(Clone, Copy)]
enum Work {
    /// One ask after another. ek-core blocks unless they are `awaited`, and the rivals always await.
    /// A blocking ask crosses threads, so theirs must too.
    Ask { awaited: bool },
    /// Senders share the count between them, all to one actor.
    Notices { senders: usize },
    /// One publisher, and this many subscribers that each get everything.
    Broadcast { subscribers: usize },
    /// One token goes round this many actors.
    Ring { size: usize },
    /// One ask a millisecond. The result is this percentile of their times.
    Paced { awaited: bool, percentile: usize },
}

pub fn group() -> Group {
    let paced = |name, awaited, percentile| {
        race(name, Work::Paced { awaited, percentile }, 300).rounds(5).times_as_fast(1.0)
    };
    let rows = vec![
        race("Ask between threads, with .wait()", Work::Ask { awaited: false }, 50_000)
            .times_as_fast(2.0),
        race("Ask, awaited", Work::Ask { awaited: true }, 50_000).times_as_fast(2.0),
        race("Notices, one sender", Work::Notices { senders: 1 }, 400_000).times_as_fast(2.0),
        race("Notices, four senders", Work::Notices { senders: 4 }, 400_000).times_as_fast(2.0),
        race("Broadcast to 8", Work::Broadcast { subscribers: 8 }, 50_000).times_as_fast(2.0),
        race("Ring of 8", Work::Ring { size: 8 }, 150_000).times_as_fast(2.0),
        race("Ring of 1,000", Work::Ring { size: 1_000 }, 150_000),
        paced("An ask a millisecond between threads, p50", false, 50),
        paced("An ask a millisecond between threads, p99", false, 99),
        paced("An ask a millisecond in one group, p50", true, 50),
        paced("An ask a millisecond in one group, p99", true, 99),
        Row::new("Start and close 100 plugins", 100, ours::start_and_close)
            .beside(on_namesake::NAME, on_namesake::start_and_close)
            .times_as_fast(10.0),
        Row::new("Ask by name", 10_000, ours::ask_by_name)
            .beside(on_namesake::NAME, on_namesake::ask_by_name)
            .times_as_fast(2.0),
        Row::new("Clean build of the README's program", 1, |_| build_time::measure("on-ek-core"))
            .beside("kameo", |_| build_time::measure("on-kameo"))
            .rounds(1)
            .always_slow(),
    ];
    Group {
        name: "Single operations",
        caption: "A time is for one ask, notice, published event or hop.",
        form: Form::List,
        charted: true,
        rows,
    }
}

fn race(name: &str, work: Work, count: u64) -> Row {
    Row::new(name, count, move |count| ours::measure(work, count))
        .beside_all(set_ups::<Actix>(work))
        .beside_all(set_ups::<Kameo>(work))
        .beside_all(set_ups::<Ractor>(work))
        .beside_all(set_ups::<Xtra>(work))
        .beside_all(set_ups::<Tokio>(work))
}

fn set_ups<P: Peer>(work: Work) -> Vec<Entry> {
    let mut layouts = Vec::new();
    if !matches!(work, Work::Ask { awaited: false } | Work::Paced { awaited: false, .. }) {
        layouts.push(OneThread);
    }
    // One that sleeps between asks holds its worker, so on two the answer never changes thread.
    if P::CAN_STEAL_WORK && !matches!(work, Work::Paced { awaited: false, .. }) {
        layouts.push(TwoWorkers);
    }
    // A thread for each actor of a ring costs a wake-up for each hop, so it is never the best.
    if !matches!(work, Work::Ring { .. }) {
        layouts.push(Apart);
    }
    let entry = |layout: Layout| {
        Entry::laid_out(P::NAME, layout, move |count| peers::measure::<P>(work, layout, count))
    };
    layouts.into_iter().map(entry).collect()
}
