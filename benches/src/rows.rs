//! The rows of the table: what is compared with what, and how many times as fast it should be.

use crate::event_loops::{self, Loop};
use crate::machine::placed;
use crate::peers::{self, Actix, Kameo, Peer, Ractor, Xtra, on_namesake};
use crate::work::Layout::{self, Apart, OneThread, TwoWorkers};
use crate::work::Work;
use crate::{build_time, nats, ours, tcp};

/// One way of doing a row's work. Given the count of operations, it returns nanoseconds.
pub struct Entry {
    pub library: &'static str,
    pub set_up: &'static str,
    pub run: Box<dyn Fn(u64) -> f64>,
}

pub struct Row {
    pub name: &'static str,
    pub count: u64,
    pub samples: usize,
    pub target: Option<f64>,
    /// Whether the rivals are other libraries, and not ek-core in another situation.
    pub against_peers: bool,
    pub ours: Entry,
    pub rivals: Vec<Entry>,
}

const ANY: &[Layout] = &[OneThread, TwoWorkers, Apart];
const SAMPLES: usize = 9;

fn entry(library: &'static str, run: impl Fn(u64) -> f64 + 'static) -> Entry {
    Entry { library, set_up: "", run: Box::new(run) }
}

fn entries<P: Peer>(work: Work, layouts: &[Layout]) -> Vec<Entry> {
    let possible =
        layouts.iter().copied().filter(|&layout| layout != TwoWorkers || P::CAN_STEAL_WORK);
    let entry = |layout| Entry {
        set_up: match layout {
            OneThread => "one thread",
            TwoWorkers => "two workers",
            Apart => "own threads",
        },
        ..entry(P::NAME, move |count| placed(layout, || peers::measure::<P>(work, layout, count)))
    };
    possible.map(entry).collect()
}

fn race(
    name: &'static str,
    work: Work,
    layout: Layout,
    theirs: &[Layout],
    count: u64,
    target: Option<f64>,
) -> Row {
    let rivals = [entries::<Actix>, entries::<Kameo>, entries::<Ractor>, entries::<Xtra>];
    let rivals = rivals.iter().flat_map(|entries| entries(work, theirs)).collect();
    let ours = entry("ek-core", move |count| placed(layout, || ours::measure(work, layout, count)));
    Row { name, count, samples: SAMPLES, target, against_peers: true, ours, rivals }
}

fn duel(
    name: &'static str,
    count: u64,
    target: f64,
    ours: impl Fn(u64) -> f64 + 'static,
    rival: Entry,
) -> Row {
    let (ours, rivals) = (entry("ek-core", ours), vec![rival]);
    Row { name, count, samples: SAMPLES, target: Some(target), against_peers: true, ours, rivals }
}

pub fn all() -> Vec<Row> {
    let (ask, ring) = (Work::Ask { pairs: 1 }, Work::Ring { size: 8 });
    let [one, four] = [1, 4].map(|senders| Work::Notices { senders });
    let broadcast = Work::Broadcast { subscribers: 8 };
    let [p50, p99] = [50, 99].map(|percentile| Work::Paced { percentile });
    let paced = |name, work, layout| Row {
        samples: 5,
        ..race(name, work, layout, &[layout], 500, Some(1.0))
    };
    let alone = |row| Row { against_peers: false, ..row };
    let crowded = |name, pairs, pinned| {
        let parking =
            entry("parking at once", move |count| ours::crowded_asks(pairs, pinned, false, count));
        alone(duel(
            name,
            40_000,
            1.0,
            move |count| ours::crowded_asks(pairs, pinned, true, count),
            parking,
        ))
    };
    let ring_of = |size| {
        move |count| placed(OneThread, || ours::measure(Work::Ring { size }, OneThread, count))
    };
    let juggling = |size| move |count| placed(OneThread, || ours::juggle(size, count));
    let scaling = |name, removing| {
        let each = move |count| ours::life_cycle(OneThread, count, removing) / count as f64;
        alone(duel(
            name,
            10_000,
            1.0 / 1.5,
            each,
            entry("1,000 plugins", move |count| each(count / 10)),
        ))
    };
    let dispatching = |which, watched| move |count| event_loops::dispatch(which, watched, count);
    let dispatch = |name, watched| {
        duel(
            name,
            500_000,
            1.0,
            dispatching(Loop::Ours, watched),
            entry("calloop", dispatching(Loop::Calloop, watched)),
        )
    };
    let late = |which, wanted| move |count| event_loops::lateness(which, wanted, count);
    let lateness = |name, wanted, library, which| Row {
        samples: 5,
        ..duel(name, 500, 1.0, late(Loop::Ours, wanted), entry(library, late(which, wanted)))
    };
    // The machine's speed changes within a second, and short rounds keep each pair at one speed.
    let fine = |row| Row { samples: 31, ..row };
    let untargeted = |row| Row { target: None, ..row };
    let lines = |name, connections, count, target, library, read: tcp::Reader| {
        let rival = entry(library, move |count| read(connections, count));
        duel(name, count, target, move |count| tcp::ours(connections, count), rival)
    };
    let remote = |name, workers, at_once, count| {
        let bare = entry("bare async-nats", move |count| nats::bare_asks(workers, at_once, count));
        duel(name, count, 1.0 / 1.2, move |count| nats::our_asks(at_once, count), bare)
    };
    vec![
        fine(race("Ask, own threads", ask, Apart, &[TwoWorkers, Apart], 20_000, Some(2.5))),
        fine(race("Ask, same shared worker", ask, OneThread, &[OneThread], 100_000, Some(3.0))),
        fine(duel(
            "Ask by name",
            5_000,
            2.0,
            ours::ask_by_name,
            entry(on_namesake::NAME, on_namesake::ask_by_name),
        )),
        fine(race("Notices, one sender", one, Apart, ANY, 250_000, Some(2.0))),
        race("Notices, one sender, shared", one, OneThread, ANY, 500_000, None),
        race("Notices, four senders", four, Apart, ANY, 500_000, Some(1.5)),
        race("Broadcast to 8", broadcast, Apart, ANY, 100_000, Some(3.0)),
        race("Broadcast to 8, shared", broadcast, OneThread, ANY, 100_000, None),
        fine(race(
            "Ring of 8, shared",
            ring,
            OneThread,
            &[OneThread, TwoWorkers],
            150_000,
            Some(2.0),
        )),
        race("Ring of 8, own threads", ring, Apart, ANY, 10_000, None),
        paced("An ask a millisecond, own threads, p50", p50, Apart),
        paced("An ask a millisecond, own threads, p99", p99, Apart),
        paced("An ask a millisecond, shared, p50", p50, OneThread),
        paced("An ask a millisecond, shared, p99", p99, OneThread),
        duel(
            "Start and close 100 plugins",
            100,
            10.0,
            |count| ours::life_cycle(Apart, count, false),
            entry(on_namesake::NAME, on_namesake::start_and_close),
        ),
        Row {
            samples: 5,
            ..duel(
                "Clean build of the README's program",
                1,
                1.0,
                |_| build_time::measure("on-ek-core"),
                entry("kameo", |_| build_time::measure("on-kameo")),
            )
        },
        dispatch("Loop: dispatch, 10 descriptors", 10),
        dispatch("Loop: dispatch, 10,000 descriptors", 10_000),
        untargeted(duel(
            "Loop: dispatch, beside the limit",
            500_000,
            1.0,
            dispatching(Loop::Ours, 10_000),
            entry("bare epoll", dispatching(Loop::Other, 10_000)),
        )),
        Row {
            samples: 1,
            ..duel(
                "Loop: arm and cancel, each of 100,000 timers",
                100_000,
                1.0,
                |count| event_loops::arm_and_cancel(Loop::Ours, count),
                entry("calloop", |count| event_loops::arm_and_cancel(Loop::Calloop, count)),
            )
        },
        lateness("Loop: lateness of a 1 ms timer, p50", 50, "tokio", Loop::Other),
        lateness("Loop: lateness of a 1 ms timer, p99", 99, "tokio", Loop::Other),
        untargeted(lateness("Loop: the same p50, beside calloop", 50, "calloop", Loop::Calloop)),
        lines("TCP line, beside the limit", 1, 2_000_000, 0.8, "bare read", tcp::bare),
        lines("TCP line, beside tokio", 1, 1_000_000, 2.0, "LinesCodec", tcp::lines_codec),
        untargeted(lines("TCP line, beside rsyslog", 1, 200_000, 1.0, "rsyslog", tcp::rsyslog)),
        lines(
            "TCP line, 1,000 senders, beside the limit",
            1000,
            2_000_000,
            0.8,
            "bare read",
            tcp::bare,
        ),
        lines(
            "TCP line, 1,000 senders, beside tokio",
            1000,
            1_000_000,
            2.0,
            "LinesCodec",
            tcp::lines_codec,
        ),
        untargeted(lines(
            "TCP line, 1,000 senders, beside rsyslog",
            1000,
            200_000,
            1.0,
            "rsyslog",
            tcp::rsyslog,
        )),
        Row { samples: 21, ..remote("NATS ask, beside tokio's default runtime", 2, 1, 2_000) },
        untargeted(remote("NATS ask, beside one thread", 0, 1, 2_000)),
        untargeted(remote("NATS ask, 64 at once", 0, 64, 40_000)),
        duel(
            "NATS event",
            50_000,
            0.8,
            nats::our_events,
            entry("bare JetStream", nats::bare_events),
        ),
        crowded("Ask, 16 busy plugins", 8, false),
        crowded("Ask, pinned to one core", 1, true),
        fine(alone(duel(
            "Ring of 1,000, shared",
            400_000,
            1.0 / 1.5,
            ring_of(1_000),
            entry("ring of 10", ring_of(10)),
        ))),
        untargeted(fine(alone(duel(
            "At random among 1,000, shared",
            400_000,
            1.0 / 1.5,
            juggling(1_000),
            entry("among 10", juggling(10)),
        )))),
        scaling("Start and close, each of 10,000 shared", false),
        scaling("Start and remove, each of 10,000 shared", true),
    ]
}
