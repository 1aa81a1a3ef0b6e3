//! The random shape of one engine.

use ek_core::{OnPanic, Options, Overflow};
use fastrand::Rng;

pub(super) const NODES: usize = 7;
/// How many of them are made by the macros.
pub(super) const ANNOTATED: usize = 3;
pub(super) const LARGEST_POOL: usize = 3;

pub(super) struct Plan {
    pub(super) nodes: Vec<Shape>,
    pub(super) workers: usize,
    pub(super) sink_capacity: usize,
    /// One handler call in this many panics; none if zero.
    pub(super) panic_in: u32,
    /// One handler call in this many sleeps, if it may block; none if zero.
    pub(super) sleep_in: u32,
    /// One handler call in this many starts side work; none if zero.
    pub(super) side_work_in: u32,
    /// Whether nodes have a periodic timer, which sends to others.
    pub(super) ticks: bool,
    pub(super) removes: bool,
    pub(super) replaces: bool,
    /// Whether mailboxes are large, and outside senders fill them in bursts.
    pub(super) floods: bool,
    /// Whether a node may ask any other. If not it asks only its dependencies, and no cycle of
    /// asks can form.
    pub(super) asks_anyone: bool,
    pub(super) fails_to_start: Option<usize>,
}

#[derive(Clone, Default)]
pub(super) struct Shape {
    pub(super) deps: Vec<usize>,
    pub(super) capacity: usize,
    pub(super) options: Options,
    pub(super) on_panic: OnPanic,
    pub(super) shared: bool,
    pub(super) is_pool: bool,
    pub(super) batch: usize,
    /// It is handed over built. A hand-written plugin then runs on the pool.
    pub(super) is_value: bool,
    /// The builder gives it a thread of its own.
    pub(super) is_pinned: bool,
}

pub(super) fn name(node: usize) -> &'static str {
    ["node0", "node1", "node2", "node3", "node4", "node5", "node6"][node]
}

impl Plan {
    pub(super) fn random(rng: &mut Rng, may_fail_to_start: bool) -> Self {
        let mut order: Vec<_> = (0..NODES).collect();
        rng.shuffle(&mut order);
        let mut nodes = vec![Shape::default(); NODES];
        // In half the engines no hand-written node is a pool or drops events.
        let plain = rng.bool();
        for (place, &node) in order.iter().enumerate() {
            let deps = order[..place].iter().copied().filter(|_| rng.bool()).collect();
            nodes[node] = Shape::random(rng, deps, plain);
        }
        // The first three are annotated, and their attributes have the last word.
        let annotated =
            [(OnPanic::Continue, false), (OnPanic::Restart, true), (OnPanic::Quarantine, false)];
        for (node, (on_panic, shared)) in nodes.iter_mut().zip(annotated) {
            let is_pinned = !shared && rng.u8(..4) == 0;
            let capacity = node.capacity;
            *node = Shape {
                capacity,
                on_panic,
                shared,
                is_pinned,
                is_pool: on_panic == OnPanic::Quarantine,
                ..Shape::default()
            };
        }
        let floods = rng.u8(..3) == 0;
        nodes.iter_mut().filter(|_| floods).for_each(|node| node.capacity = 1024);
        Self {
            nodes,
            floods,
            workers: rng.usize(1..=LARGEST_POOL),
            sink_capacity: rng.usize(1..8),
            panic_in: if floods { 100_000 } else { pick(rng, &[0, 0, 3, 50, 1_000]) },
            sleep_in: if floods { 20_000 } else { pick(rng, &[0, 20, 300]) },
            side_work_in: if floods { 1_000 } else { pick(rng, &[0, 2, 20]) },
            ticks: rng.bool(),
            removes: rng.bool(),
            replaces: rng.bool(),
            asks_anyone: rng.bool(),
            fails_to_start: (may_fail_to_start && rng.u8(..10) == 0).then(|| rng.usize(..NODES)),
        }
    }
}

impl Shape {
    fn random(rng: &mut Rng, deps: Vec<usize>, plain: bool) -> Self {
        let on_panic = pick(
            rng,
            &[OnPanic::Continue, OnPanic::Continue, OnPanic::Restart, OnPanic::Quarantine],
        );
        let overflow = pick(
            rng,
            &[
                Overflow::Wait,
                Overflow::Wait,
                Overflow::Wait,
                Overflow::DropNewest,
                Overflow::DropOldest,
            ],
        );
        let pool = if plain { 1 } else { pick(rng, &[1, 1, 2, LARGEST_POOL]) };
        let overflow = if plain { Overflow::Wait } else { overflow };
        let options = Options::new()
            .on_panic(on_panic)
            .overflow(overflow)
            .pool(pool)
            .tasks(pick(rng, &[1, 4, 1024]));
        let mut is_value = pool == 1 && on_panic != OnPanic::Restart && rng.bool();
        let (options, shared) = match rng.u8(..6) {
            0 if !plain => {
                is_value = false;
                (options.pool_per_core(), true)
            }
            3 => (options.thread(), false),
            1 => (options.shared(), true),
            2 => (options.shared_with("group"), true),
            _ => (options, false),
        };
        Self {
            deps,
            capacity: pick(rng, &[1, 1, 2, 5, 64, 1024]),
            options,
            on_panic,
            shared,
            batch: pick(rng, &[1, 1, 4]),
            is_pool: pool > 1 || (shared && !plain),
            is_value,
            is_pinned: false,
        }
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
