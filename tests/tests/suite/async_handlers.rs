//! Everything here runs twice: on threads of their own, and together on one shared worker.

use std::rc::Rc;

use ek_core::prelude::*;
use ek_tests::*;
use futures::channel::oneshot;
use futures::future::{LocalBoxFuture, join_all};

type Task =
    Box<dyn for<'a> FnOnce(&'a Ctx<Awaiter>) -> LocalBoxFuture<'a, Result<u64, AskError>> + Send>;

#[plugin(manual, mailbox = 1)]
struct Awaiter(Rc<u64>);

#[handlers]
impl Awaiter {
    #[new]
    async fn new(ctx: &Ctx<Self>) -> Result<Self, AskError> {
        Ok(Self(Rc::new(ctx.ask("a-base.echo", 1u64).await?)))
    }

    #[on_start]
    async fn start(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        let not_send = self.0.clone();
        ctx.notify("a-base.note", *not_send + 1).await?;
        drop(not_send);
        Ok(())
    }

    #[on_stop]
    async fn stop(&mut self, ctx: &Ctx<Self>) -> Result<(), AskError> {
        ctx.ask::<u64>("a-base.echo", 3u64).await.map(drop)
    }

    #[on_req]
    async fn run(&mut self, ctx: &Ctx<Self>, task: Task) -> Result<u64, AskError> {
        task(ctx).await
    }

    #[on_notice]
    async fn volley(&mut self, ctx: &Ctx<Self>, left: u32) -> Result<(), SendError> {
        let other = if ctx.name() == "y" { "awaiter.volley" } else { "y.volley" };
        for _ in 0..left.min(1) * 2 {
            ctx.notify(other, left - 1).await?;
        }
        Ok(())
    }
}

fn both_ways(test: impl Fn(&Stage<1>, AwaiterRef, AwaiterRef)) {
    for shared in [false, true] {
        let mut builder = quiet().with::<Awaiter>().plugin_with("y", |_| Ok(Awaiter(Rc::new(1))));
        if shared {
            builder = builder.shared_with("awaiter", "group").shared_with("y", "group");
        }
        let stage = stage(builder, ["a-base"]);
        test(
            &stage,
            stage.engine.get::<Awaiter>().unwrap(),
            stage.engine.get_named::<Awaiter>("y").unwrap(),
        );
        stage.engine.close().unwrap();
    }
}

#[test]
fn constructors_and_hooks_can_await() {
    both_ways(|stage, _, _| {
        stage.engine.close().unwrap();
        assert_eq!(stage.seen[0].all(), [1, 2, 2, 3, 3]);
    });
}

#[test]
fn an_instance_takes_one_message_at_a_time_even_while_it_awaits() {
    both_ways(|stage, x, y| {
        let (release, released) = oneshot::channel();
        let first = begun(x.run(Box::new(|_| Box::pin(async { Ok(released.await.unwrap()) }))));
        let second = begun(x.run(Box::new(|_| Box::pin(async { Ok(2) }))));
        assert_eq!(y.run(Box::new(|_| Box::pin(async { Ok(3) }))).wait(), Ok(Ok(3)));
        assert_eq!(stage.engine.stats()["awaiter"].handled, 0);
        release.send(1).unwrap();
        assert_eq!((first.wait(), second.wait()), (Ok(Ok(1)), Ok(Ok(2))));
    });
}

#[test]
fn a_cycle_of_awaited_asks_is_a_deadlock() {
    both_ways(|_, x, y| {
        let back = x.clone();
        let inner: Task = Box::new(move |_| {
            Box::pin(async move { back.run(Box::new(|_| unreachable!())).await? })
        });
        let result = x.run(Box::new(move |_| Box::pin(async move { y.run(inner).await? }))).wait();
        assert!(
            matches!(result, Ok(Err(AskError::Deadlock { ref cycle, .. })) if cycle.len() == 3),
            "{result:?}"
        );
    });
}

#[test]
fn a_cycle_of_awaited_sends_overdraws() {
    both_ways(|stage, x, _| {
        x.volley(9).send().unwrap();
        stage.engine.settle().unwrap();
        let stats = stage.engine.stats();
        assert_eq!(stats["awaiter"].handled + stats["y"].handled, (1 << 10) - 1);
    });
}

#[test]
fn several_asks_can_be_in_flight_and_each_times_out_alone() {
    both_ways(|stage, x, _| {
        let base = stage.puppets[0].clone();
        let task: Task = Box::new(move |_| {
            Box::pin(async move {
                // No reply is sent until all four requests have been handled.
                let (keep, kept) = crossbeam_channel::unbounded::<Reply<u64>>();
                let ask = |keep: crossbeam_channel::Sender<_>| {
                    base.later(Box::new(move |reply| keep.send(reply).unwrap()))
                };
                let asks: Vec<_> = (0..4).map(|_| ask(keep.clone())).collect();
                std::thread::spawn(move || {
                    kept.iter().take(4).collect::<Vec<_>>().into_iter().for_each(|it| it.send(5))
                });
                let (silent, _kept) = crossbeam_channel::unbounded();
                let (replies, late) = futures::join!(join_all(asks), ask(silent).timeout(BRIEFLY));
                assert!(matches!(late, Err(AskError::Timeout { .. })));
                replies.into_iter().sum()
            })
        });
        assert_eq!(x.run(task).wait(), Ok(Ok(20)));
    });
}

#[test]
fn a_panic_after_an_await_stays_local() {
    both_ways(|_, x, y| {
        let task: Task = Box::new(|ctx| {
            Box::pin(async { panic!("after {:?}", ctx.ask::<u64>("a-base.echo", 7u64).await) })
        });
        assert!(x.run(task).wait().unwrap_err().to_string().contains("after Ok(7)"));
        for stub in [x, y] {
            assert_eq!(stub.run(Box::new(|_| Box::pin(async { Ok(1) }))).wait(), Ok(Ok(1)));
        }
    });
}
