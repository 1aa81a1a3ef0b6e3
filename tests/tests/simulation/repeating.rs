//! One program that uses all that can be simulated, run again and again.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::*;

struct Tick(u64);
struct Sweep;

impl Tick {
    fn account(&self) -> u64 {
        self.0 % 97
    }
}

thread_local!(static DIARY: Trace = Trace::default());

fn diary() -> Trace {
    DIARY.with(Trace::clone)
}

fn note(diary: &Trace, ctx: &ek_core::PluginContext, what: impl std::fmt::Debug) {
    diary.push(format!("{} {}#{} {what:?}", millis(ctx.wall_time()), ctx.name(), ctx.instance()));
}

/// It panics now and then, several times in a row.
#[plugin(manual, pool = 3, mailbox = 2, on_panic = restart)]
struct Pricer(Trace);

#[handlers]
impl Pricer {
    #[on_req]
    async fn price(&mut self, ctx: &Ctx<Self>, tick: u64) -> u64 {
        note(&self.0, ctx, tick);
        if tick % 50 < 6 {
            std::panic::resume_unwind(Box::new("no price"));
        }
        ctx.sleep(Duration::from_millis(tick % 7 * 10)).await;
        tick * 2
    }
}

#[plugin(manual, keyed = u64, idle = "2s", persist)]
#[derive(Default, Serialize, Deserialize)]
struct Account(u64);

#[handlers]
impl Account {
    #[on_event(key = Tick::account)]
    fn tick(&mut self, tick: &Tick) {
        self.0 += tick.0;
    }

    #[on_event(all)]
    fn sweep(&mut self, ctx: &Ctx<Self>, _: &Sweep) {
        note(&diary(), ctx, (ctx.key(), self.0));
    }

    #[on_req]
    fn total(&mut self, ctx: &Ctx<Self>, also: Option<u64>) -> Result<u64, AskError> {
        Ok(self.0 + also.map_or(Ok(0), |other| ctx.me().at(other).total(None).wait()?)?)
    }
}

#[plugin(manual, thread, mailbox = 4, deps = [Pricer, Account])]
struct Blocking(Trace);

#[handlers]
impl Blocking {
    #[on_event]
    fn tick(&mut self, ctx: &Ctx<Self>, tick: &Tick) {
        let price = ctx.dep::<Pricer>().price(tick.0).timeout(Duration::from_millis(45)).wait();
        let total = ctx.dep::<Account>().at(tick.account()).total(Some(tick.0 % 5)).wait();
        note(&self.0, ctx, (price, total));
    }
}

#[plugin(manual, deps = [Pricer, Account], publishes = [Sweep], tasks = 3)]
struct Awaiting(Rc<Trace>);

#[handlers]
impl Awaiting {
    #[on_event]
    async fn tick(&mut self, ctx: &Ctx<Self>, tick: &Tick) {
        let (pricer, accounts) = (ctx.dep::<Pricer>(), ctx.dep::<Account>());
        let both = futures::join!(
            pricer.price(tick.0 + 1),
            accounts.at(tick.0 % 5).total(Some(tick.account()))
        );
        note(&self.0, ctx, both);
        let (pause, number) = (ctx.sleep(Duration::from_millis(tick.0 % 300)), tick.0);
        let task = async move {
            pause.await;
            pricer.price(number + 2).wait()
        };
        ctx.task(task, |this, ctx, price| {
            note(&this.0, ctx, price);
            Ok(())
        });
    }

    #[on_timer(every = "700ms")]
    fn sweep(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        ctx.publish(Sweep).send()
    }
}

#[plugin(manual, shared, pool = per_core)]
struct Counting(Trace);

#[handlers]
impl Counting {
    #[on_event(batch = 4)]
    fn ticks(&mut self, ctx: &Ctx<Self>, ticks: Vec<std::sync::Arc<Tick>>) {
        note(&self.0, ctx, ticks.len());
    }
}

/// All that happened, with the log and the counts.
fn run(seed: u64) -> Vec<String> {
    let run = move || {
        let (diary, theirs) = (diary(), diary());
        let sim = quiet()
            .plugin(Listener(diary.clone()))
            .plugin(Blocking(diary.clone()))
            .with::<Account>()
            .plugin_with("pricer", move |_| Ok(Pricer(theirs.clone())))
            .plugin_with("awaiting", |_| Ok(Awaiting(self::diary().into())))
            .plugin_with("counting", |_| Ok(Counting(self::diary())))
            .simulate(opening(), seed)
            .unwrap();
        for tick in 0..300 {
            sim.advance(Duration::from_millis(tick * 7 % 40)).unwrap();
            sim.publish(Tick(tick)).unwrap();
            if tick == 150 {
                sim.engine().replace("blocking", Blocking(diary.clone())).unwrap();
            }
        }
        sim.engine().close().unwrap();
        let stats = sim.engine().stats();
        assert_eq!([stats["blocking"].handled, stats["account"].failed], [300, 0]);
        assert!(stats["pricer"].restarts > 10);
        diary.push(format!("{} {stats}", millis(sim.wall_time())));
        diary.all()
    };
    std::thread::spawn(run).join().unwrap()
}

#[test]
fn one_seed_gives_one_run_however_busy_the_machine_is() {
    let mut runs = BTreeSet::new();
    for seed in 0..4 {
        let again = [(); 3].map(|()| std::thread::spawn(move || run(seed)));
        let first = run(seed);
        for other in again.map(|it| it.join().unwrap()) {
            assert_eq!(other.iter().zip(&first).find(|(a, b)| a != b), None, "seed {seed}");
            assert_eq!(other.len(), first.len());
        }
        for sign in ["Timeout", "Deadlock", "Panicked", "account#0"] {
            assert!(first.iter().any(|line| line.contains(sign)), "seed {seed} has no {sign}");
        }
        runs.insert(first);
    }
    assert_eq!(runs.len(), 4);
}

fn digest() -> String {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    format!("digest {:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one([run(0), run(9)]))
}

#[test]
#[ignore = "the next test runs it"]
fn print_the_digest_on_one_core() {
    #[cfg(target_os = "linux")]
    {
        let mut one = rustix::thread::CpuSet::new();
        one.set(rustix::thread::sched_getcpu());
        rustix::thread::sched_setaffinity(None, &one).unwrap();
        assert_eq!(std::thread::available_parallelism().unwrap().get(), 1);
    }
    println!("{}", digest());
}

#[test]
fn another_process_with_one_core_has_the_same_run() {
    let mut test = std::process::Command::new(std::env::current_exe().unwrap());
    let name = "repeating::print_the_digest_on_one_core";
    let output = test.args(["--ignored", "--nocapture", "--exact", name]).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.contains(&digest()), "{printed}");
}
