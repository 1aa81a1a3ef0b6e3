//! Which order a seed gives.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;

/// Writes down what it is told, and passes that on to the next of `path`.
#[plugin(manual)]
struct Hop(Trace);

#[handlers]
impl Hop {
    #[on_notice]
    fn pass(&mut self, ctx: &Ctx<Self>, what: &'static str, path: &'static [&'static str]) {
        self.0.push(format!("{}:{what}", ctx.name()));
        if let [next, rest @ ..] = path {
            ctx.notify(&format!("{next}.pass"), (what, rest)).send().unwrap();
        }
    }
}

type Send = (&'static str, &'static str, &'static [&'static str]);

fn order_of(sends: &[Send], seed: u64) -> String {
    let trace = Trace::default();
    let hop = || Hop(trace.clone());
    let builder = quiet().plugin_as("a", hop()).plugin_as("b", hop()).plugin_as("c", hop());
    let sim = builder.thread("c").simulate(opening(), seed).unwrap();
    for &(to, what, path) in sends {
        sim.engine().get_named::<Hop>(to).unwrap().pass(what, path).send().unwrap();
    }
    assert!(trace.all().is_empty(), "nothing runs until it is driven");
    sim.advance(Duration::ZERO).unwrap();
    trace.all().join(" ")
}

#[test]
fn with_seed_0_what_is_sent_first_is_handled_first() {
    let sends: [Send; 4] =
        [("a", "1", &["c"]), ("a", "2", &["b"]), ("b", "3", &["a"]), ("c", "4", &[])];
    assert_eq!(order_of(&sends, 0), "a:1 a:2 b:3 c:4 c:1 b:2 a:3");
}

#[test]
fn other_seeds_give_every_order_that_the_promises_allow_and_no_other() {
    let sends: [Send; 3] = [("a", "1", &["c"]), ("a", "2", &[]), ("b", "3", &[])];
    let orders: BTreeSet<_> = (1..150).map(|seed| order_of(&sends, seed)).collect();
    // `a:1` comes before `a:2` and `c:1`, and `b:3` may be anywhere.
    assert_eq!(orders.len(), 8, "{orders:?}");
    for order in orders {
        assert!(
            order.find("a:1") < order.find("a:2") && order.find("a:1") < order.find("c:1"),
            "{order}"
        );
    }
}

struct Order(u64);
struct Checked(u64);
struct Priced(u64);

#[plugin(manual, publishes = [Checked])]
struct Risk;

#[handlers]
impl Risk {
    #[on_event]
    fn check(&mut self, ctx: &Ctx<Self>, order: &Order) -> Result<(), SendError> {
        ctx.publish(Checked(order.0)).send()
    }
}

#[plugin(manual, publishes = [Priced])]
struct Pricing;

#[handlers]
impl Pricing {
    #[on_event]
    fn price(&mut self, ctx: &Ctx<Self>, order: &Order) -> Result<(), SendError> {
        ctx.publish(Priced(order.0)).send()
    }
}

/// It has a race: it takes for granted that an order is priced before it is checked.
#[plugin(manual)]
#[derive(Default)]
struct Gateway {
    priced: Option<u64>,
    sent: u64,
}

#[handlers]
impl Gateway {
    #[on_event]
    fn priced(&mut self, priced: &Priced) {
        self.priced = Some(priced.0);
    }

    #[on_event]
    fn checked(&mut self, checked: &Checked) {
        self.sent += u64::from(self.priced == Some(checked.0));
    }

    #[on_req]
    fn sent(&self) -> u64 {
        self.sent
    }
}

fn assert_that_the_order_is_sent(seed: u64) {
    let sim = quiet()
        .plugin_as("a-pricing", Pricing)
        .plugin(Risk)
        .with::<Gateway>()
        .simulate(opening(), seed)
        .unwrap();
    sim.publish(Order(1)).unwrap();
    assert_eq!(sim.engine().get::<Gateway>().unwrap().sent().wait(), Ok(1));
}

#[test]
#[ignore = "it fails, and the next test runs it"]
fn the_planted_race() {
    (0..100).for_each(assert_that_the_order_is_sent);
}

#[test]
fn many_seeds_find_a_race_and_print_the_seed_that_shows_it() {
    let mut test = std::process::Command::new(std::env::current_exe().unwrap());
    let output = test.args(["--ignored", "--exact", "order::the_planted_race"]).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let seed = printed.lines().find_map(|line| line.strip_prefix("the simulation had seed "));
    let seed: u64 = seed.expect(&printed).parse().unwrap();
    assert_ne!(seed, 0);
    assert!(std::panic::catch_unwind(|| assert_that_the_order_is_sent(seed)).is_err());
}

#[test]
fn seeds_choose_among_the_timers_of_one_moment() {
    let order = |seed| {
        let ((sim, puppets, _), trace) =
            (stage_of(quiet(), ["a", "b"], seed), Trace::<String>::default());
        for puppet in puppets {
            let trace = trace.clone();
            puppet.runs(move |ctx| {
                ctx.after(SECOND, move |_, ctx| {
                    trace.push(ctx.name());
                    Ok(())
                })
                .unwrap();
            });
        }
        sim.advance(SECOND).unwrap();
        trace.all().concat()
    };
    assert_eq!(order(0), "ab");
    assert_eq!(Vec::from_iter((1..30).map(order).collect::<BTreeSet<_>>()), ["ab", "ba"]);
}

#[test]
fn handlers_on_threads_of_their_own_never_overlap() {
    let names = ["a", "b", "c"];
    let (sim, puppets, _) = stage_of(quiet().thread("a").thread("b"), names, 7);
    let (inside, most) = (Arc::new(AtomicUsize::new(0)), Trace::<usize>::default());
    let threads = puppets.clone().map(|puppet| puppet.runs(|_| std::thread::current().id()));
    assert_eq!(BTreeSet::from(threads.map(|it| format!("{it:?}"))).len(), 3);
    for puppet in puppets.iter().cycle().take(60) {
        let (inside, most) = (inside.clone(), most.clone());
        puppet.starts(move |_| {
            most.push(inside.fetch_add(1, SeqCst));
            std::thread::yield_now();
            inside.fetch_sub(1, SeqCst);
        });
    }
    sim.advance(Duration::ZERO).unwrap();
    assert_eq!(most.all(), [0; 60]);
}

#[test]
fn a_blocked_handler_goes_on_before_one_that_blocked_after_it() {
    let (sim, [first, second, server], _) = stage_of(quiet(), ["first", "second", "server"], 0);
    let to_first = first.clone();
    let one = first.starts(move |_| server.runs(|_| 1));
    let two = second.starts(move |_| to_first.runs(|_| 2));
    sim.advance(Duration::ZERO).unwrap();
    assert_eq!((one.try_recv(), two.try_recv(), millis(sim.wall_time())), (Ok(1), Ok(2), 0));
}

#[test]
fn two_simulations_share_a_thread() {
    let (one, [a], _) = stage_of(quiet(), ["a"], 0);
    let (other, [b], _) = stage_of(quiet(), ["a"], 0);
    one.advance(SECOND).unwrap();
    other.advance(SECOND * 2).unwrap();
    assert_eq!([a, b].map(|puppet| puppet.runs(|ctx| millis(ctx.wall_time()))), [1000, 2000]);
}

#[plugin(manual)]
struct Ticking(Trace);

#[handlers]
impl Ticking {
    #[on_event("eTimer")]
    fn tick(&mut self, ctx: &Ctx<Self>) {
        self.0.push(ctx.name());
    }
}

#[test]
fn the_buss_timer_reaches_its_subscribers_in_one_order() {
    let order = |_| {
        let trace = Trace::default();
        let add = |builder: EngineBuilder, name| builder.plugin_as(name, Ticking(trace.clone()));
        let sim =
            ["a", "b", "c", "d"].into_iter().fold(quiet(), add).simulate(opening(), 0).unwrap();
        sim.advance(SECOND).unwrap();
        trace.all().concat()
    };
    assert_eq!(Vec::from_iter((0..10).map(order).collect::<BTreeSet<_>>()), ["abcd"]);
}
