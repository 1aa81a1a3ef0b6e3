//! Where a plugin runs: on the pool, where it may block, or on one thread for its whole life.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::rc::Rc;
use std::thread::{self, ThreadId};

use ek_core::prelude::*;
use ek_core::{EngineBuilder, Envelope, Options, Plugin, Route};
use ek_tests::*;

#[test]
fn two_hundred_plugins_can_block_until_all_have_arrived() {
    let names: [String; 200] = std::array::from_fn(|n| format!("p{n}"));
    let Stage { engine, puppets, .. } =
        stage(quiet().workers(2), names.each_ref().map(String::as_str));
    let gate = Gate::default();
    let finished = puppets.map(|puppet| {
        let inside = gate.clone();
        puppet.starts(move |_| inside.pass())
    });
    gate.await_arrivals(200);
    gate.open();
    assert!(finished.iter().all(|it| it.recv_timeout(PATIENCE).is_ok()));
    engine.close().unwrap();
}

#[test]
fn a_blocked_plugin_holds_up_only_itself() {
    let Stage { engine, puppets: [a, b, c], seen: [seen, ..], .. } =
        stage(quiet().workers(1), ["a", "b", "c"]);
    let gate = a.held();
    a.note(1).send().unwrap();
    assert_eq!(b.does(move |_| c.echo(2).wait()), Ok(2));
    assert!(seen.all().is_empty());
    gate.open();
    engine.close().unwrap();
    assert_eq!(seen.all(), [1]);
}

#[test]
fn a_receiver_runs_although_its_sender_goes_on_blocking() {
    for workers in [1, 2] {
        let Stage { engine: _engine, puppets: [a, b], .. } =
            stage(quiet().workers(workers), ["a", "b"]);
        // The pool learns which senders block, so this one changes its habit now and then.
        for round in 0..200 {
            let b = b.clone();
            if round % 50 < 25 {
                assert_eq!(a.does(move |_| b.does(move |_| round)), round);
            } else {
                let sent = a.does(move |_| b.starts(move |_| round));
                assert_eq!(sent.recv_timeout(PATIENCE), Ok(round));
            }
        }
    }
}

#[test]
fn a_receiver_runs_although_its_sender_goes_on_computing() {
    let Stage { engine: _engine, puppets: [a, b], .. } = stage(quiet().workers(1), ["a", "b"]);
    let answer = a.does(move |_| {
        let answer = b.starts(|_| 7);
        while answer.is_empty() {
            std::hint::spin_loop();
        }
        answer.recv()
    });
    assert_eq!(answer, Ok(7));
}

/// Records its thread at each step of its life.
#[derive(Clone, Default)]
struct Diary(Trace<ThreadId>);

impl Diary {
    fn write(&self) {
        self.0.push(thread::current().id());
    }
}

macro_rules! diarist {
    ($name:ident, $marker:ty, $($key:tt)*) => {
        #[plugin(manual, name = "diarist", $($key)*)]
        struct $name(Diary, PhantomData<$marker>);

        #[handlers]
        impl $name {
            #[on_start]
            fn start(&self) {
                self.0.write();
            }

            #[on_req]
            async fn visit(&self, ctx: &Ctx<Self>) {
                self.0.write();
                ctx.ask::<u64>("a.echo", 0u64).await.unwrap();
                self.0.write();
            }

            #[on_stop]
            fn stop(&self) {
                self.0.write();
            }
        }

        impl Drop for $name {
            fn drop(&mut self) {
                self.0.write();
            }
        }
    };
}

diarist!(Keyed, (), thread);
diarist!(Movable, (),);
diarist!(Unsendable, Rc<()>,);
diarist!(SharedUnsendable, Rc<()>, shared);

struct HandWritten(Diary);

impl Plugin for HandWritten {
    fn name() -> &'static str {
        "diarist"
    }

    fn options() -> Options {
        Options::new().thread()
    }

    fn routes() -> Vec<Route> {
        vec![Route::request::<(), ()>("visit")]
    }

    fn on_mail(&mut self, _: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
        mail.handle(|(): ()| self.0.write())?;
        Ok(())
    }

    fn on_stop(&mut self, _: &Ctx<Self>) -> Result<(), BoxError> {
        self.0.write();
        Ok(())
    }
}

/// Asks the plugin from the pool, which would run it there if it could move.
fn keeps_one_thread<P: Plugin>(builder: EngineBuilder, build: fn(Diary) -> P) {
    let diary = Diary::default();
    let inside = diary.clone();
    let builder = builder.plugin_with("diarist", move |_| {
        inside.write();
        Ok(build(inside.clone()))
    });
    let Stage { engine, puppets: [_, b], .. } = stage(builder, ["a", "b"]);
    let mut askers = HashSet::from([thread::current().id()]);
    for _ in 0..50 {
        engine.ask::<()>("diarist.visit", ()).wait().unwrap();
        askers.insert(b.does(|ctx| {
            ctx.ask::<()>("diarist.visit", ()).wait().unwrap();
            thread::current().id()
        }));
    }
    engine.close().unwrap();
    assert!(diary.0.all().len() >= 102);
    let threads = HashSet::from_iter(diary.0.all());
    assert_eq!(threads.len(), 1);
    assert!(threads.is_disjoint(&askers));
}

#[test]
fn the_thread_key_keeps_one_thread() {
    keeps_one_thread(quiet(), |diary| Keyed(diary, PhantomData));
}

#[test]
fn thread_on_the_builder_keeps_one_thread() {
    keeps_one_thread(quiet().thread("diarist"), |diary| Movable(diary, PhantomData));
}

#[test]
fn thread_in_options_keeps_one_thread() {
    keeps_one_thread(quiet(), HandWritten);
}

#[test]
fn state_that_is_not_send_keeps_one_thread() {
    keeps_one_thread(quiet(), |diary| Unsendable(diary, PhantomData));
    keeps_one_thread(quiet(), |diary| SharedUnsendable(diary, PhantomData));
}

/// A plugin whose state is `Send`, and whose futures are not, or not as far as rustc can tell.
macro_rules! awaiter {
    ($name:ident, $($key:tt)*) => {
        #[plugin(manual, name = "awaiter", $($key)*)]
        #[derive(Default)]
        struct $name;

        #[handlers]
        impl $name {
            /// Whether it goes on where it began.
            #[on_req]
            async fn stays(&self, ctx: &Ctx<Self>) -> bool {
                let began = Rc::new(thread::current().id());
                ctx.ask::<u64>("a.echo", 0u64).await.unwrap();
                *began == thread::current().id()
            }
        }
    };
}

awaiter!(Awaiter,);
awaiter!(SharedAwaiter, shared);

#[test]
fn a_future_that_is_not_send_stays_on_its_thread() {
    for builder in [quiet().with::<Awaiter>(), quiet().with::<SharedAwaiter>()] {
        let Stage { engine, puppets: [a, b], .. } = stage(builder.workers(1), ["a", "b"]);
        for round in 0..50 {
            let gate = a.held();
            let stays = begun(engine.ask::<bool>("awaiter.stays", ()));
            eventually(|| engine.stats()["a"].route("echo").unwrap().accepted > round);
            assert_eq!(b.echo(round).wait(), Ok(round));
            gate.open();
            assert_eq!(stays.wait(), Ok(true));
        }
    }
}

/// A plugin whose futures `tokio::spawn` would refuse: "implementation of `FnOnce` is not general
/// enough", and the like.
macro_rules! higher_ranked {
    ($name:ident, $($key:tt)*) => {
        #[plugin(manual, name = "ranked", $($key)*)]
        #[derive(Default)]
        struct $name;

        #[handlers]
        impl $name {
            #[on_req]
            async fn flattened(&self, ctx: &Ctx<Self>, rows: Vec<Vec<u64>>) -> u64 {
                let mut sum = 0;
                for number in rows.iter().map(|row| &row[1..]).flat_map(|row| row.iter()) {
                    sum += ctx.ask::<u64>("a.echo", *number).await.unwrap();
                }
                sum
            }

            #[on_req]
            async fn buffered(&self, ctx: &Ctx<Self>, rows: Vec<Vec<u64>>) -> u64 {
                use futures::StreamExt;
                let asks = futures::stream::iter(&rows)
                    .map(|row| async move { ctx.ask::<u64>("a.echo", row[1]).await.unwrap() });
                asks.buffered(2).collect::<Vec<_>>().await.iter().sum()
            }

            #[on_req]
            async fn lent(&self, ctx: &Ctx<Self>, rows: Vec<Vec<u64>>) -> u64 {
                sum_by(&rows, async |row| ctx.ask::<u64>("a.echo", row[1]).await.unwrap()).await
            }
        }
    };
}

higher_ranked!(Ranked,);
higher_ranked!(SharedRanked, shared);

async fn sum_by(rows: &[Vec<u64>], value: impl AsyncFn(&[u64]) -> u64) -> u64 {
    let mut sum = 0;
    for row in rows {
        sum += value(row).await;
    }
    sum
}

#[test]
fn futures_that_are_hard_to_prove_send_compile_and_run() {
    for builder in [quiet().with::<Ranked>(), quiet().with::<SharedRanked>()] {
        let Stage { engine, .. } = stage(builder, ["a"]);
        for route in ["ranked.flattened", "ranked.buffered", "ranked.lent"] {
            assert_eq!(engine.ask::<u64>(route, vec![vec![1u64, 2], vec![3, 4]]).wait(), Ok(6));
        }
    }
}
