//! Handlers that are marked `concurrent`.

use std::rc::Rc;

use ek_core::prelude::*;
use ek_core::{Cause, EngineBuilder};
use ek_tests::{BRIEFLY, Gate, Ping, Trace, begun, eventually, quiet};
use futures::channel::oneshot::{self, Receiver, Sender};
use futures::executor::block_on;

#[service]
trait Pages {
    #[on_req(concurrent = 2)]
    async fn page(&self, until: Receiver<()>) -> usize;
}

macro_rules! fetcher {
    ($name:ident, $across_await:expr, $($key:tt)*) => {
        #[plugin(manual, name = "fetcher", provides = [Pages], $($key)*)]
        struct $name(Trace);

        #[handlers]
        impl $name {
            #[on_req(concurrent = 3)]
            async fn fetch(&self, name: &'static str, until: Receiver<()>) -> &'static str {
                let _held = $across_await;
                self.0.push(format!("+{name}"));
                until.await.expect("it is told to panic");
                self.0.push(format!("-{name}"));
                name
            }

            #[on_notice]
            fn change(&mut self) {
                self.0.push("change");
            }

            #[on_req(concurrent = 3)]
            async fn nested(&self, ctx: &Ctx<Self>, depth: u32) -> Result<u32, AskError> {
                match depth {
                    0 => Ok(0),
                    _ => Ok(ctx.me().nested(depth - 1).await?? + 1),
                }
            }

            #[on_req(concurrent = 3)]
            async fn ask_exclusive(&self, ctx: &Ctx<Self>) -> Result<(), AskError> {
                ctx.me().exclusive().await
            }

            #[on_req]
            fn exclusive(&mut self) {}

            #[on_req(concurrent = 2, priority)]
            async fn urgent(&self) {}

            #[on_notice(priority)]
            fn urgent_change(&mut self) {
                self.0.push("urgent change");
            }

            #[on_req(concurrent = 2)]
            async fn ask_urgent(&self, ctx: &Ctx<Self>) -> Result<(), AskError> {
                ctx.me().change().await.unwrap();
                ctx.sleep(BRIEFLY).await;
                ctx.me().urgent().await
            }

            #[on_event(concurrent = 8)]
            async fn ping(&self, ctx: &Ctx<Self>, ping: &Ping) {
                ctx.sleep(BRIEFLY).await;
                self.0.push(ping.0.to_string());
            }
        }

        #[handlers]
        impl Pages for $name {
            async fn page(&self, until: Receiver<()>) -> usize {
                self.0.push("page");
                until.await.unwrap();
                self.0.all().len()
            }
        }
    };
}

fetcher!(Fetcher, (),);
fetcher!(NotSend, Rc::new(()),);
fetcher!(Restarting, (), shared, on_panic = restart);

fn start<P: ek_core::Plugin>(builder: EngineBuilder, make: fn(Trace) -> P) -> (MainEngine, Trace) {
    let trace = Trace::default();
    let shared = trace.clone();
    (builder.plugin_with("fetcher", move |_| Ok(make(shared.clone()))).start().unwrap(), trace)
}

/// A request that has been sent, and what ends its handler.
fn fetch(engine: &MainEngine, name: &'static str) -> (Sender<()>, ek_core::AskCall<&'static str>) {
    let (end, until) = oneshot::channel();
    (end, begun(engine.ask("fetcher.fetch", (name, until))))
}

fn every_kind() -> [(MainEngine, Trace); 5] {
    [
        start(quiet(), Fetcher),
        start(quiet().thread("fetcher"), Fetcher),
        start(quiet().shared_with("fetcher", "group"), NotSend),
        start(quiet(), NotSend),
        start(quiet(), Restarting),
    ]
}

#[test]
fn they_begin_in_order_and_overlap_up_to_the_limit() {
    for (engine, trace) in every_kind() {
        let (end_a, a) = fetch(&engine, "a");
        // The next ones come while the plugin is awaiting.
        eventually(|| trace.all() == ["+a"]);
        let [(end_b, b), (end_c, c), (end_d, d)] = ["b", "c", "d"].map(|it| fetch(&engine, it));
        eventually(|| trace.all() == ["+a", "+b", "+c"]);
        end_b.send(()).unwrap();
        assert_eq!(block_on(b), Ok("b"));
        eventually(|| trace.all() == ["+a", "+b", "+c", "-b", "+d"]);
        [end_a, end_c, end_d].into_iter().for_each(|end| end.send(()).unwrap());
        assert_eq!([a, c, d].map(block_on), [Ok("a"), Ok("c"), Ok("d")]);
        engine.close().unwrap();
    }
}

#[test]
fn another_handler_waits_for_them_and_later_mail_waits_behind_it() {
    for (engine, trace) in every_kind() {
        let (end_a, a) = fetch(&engine, "a");
        engine.notify("fetcher.change", ()).send().unwrap();
        let (end_b, b) = fetch(&engine, "b");
        end_b.send(()).unwrap();
        eventually(|| trace.all() == ["+a"]);
        end_a.send(()).unwrap();
        assert_eq!([a, b].map(block_on), [Ok("a"), Ok("b")]);
        assert_eq!(trace.all(), ["+a", "-a", "change", "+b", "-b"]);
    }
}

#[test]
fn priority_mail_passes_a_handler_that_waits_for_them() {
    for (engine, trace) in every_kind() {
        let (end_a, a) = fetch(&engine, "a");
        engine.notify("fetcher.change", ()).send().unwrap();
        // This gives the plugin time to find that the notice must wait.
        let behind = engine.ask::<()>("fetcher.exclusive", ()).timeout(BRIEFLY).wait();
        assert!(matches!(behind, Err(AskError::Timeout { .. })));
        assert_eq!(engine.ask("fetcher.urgent", ()).wait(), Ok(()));
        engine.notify("fetcher.urgent_change", ()).send().unwrap();
        end_a.send(()).unwrap();
        assert_eq!(block_on(a), Ok("a"));
        engine.settle().unwrap();
        assert_eq!(trace.all(), ["+a", "-a", "urgent change", "change"]);
        let own = engine.ask::<Result<(), AskError>>("fetcher.ask_urgent", ());
        assert_eq!(own.wait(), Ok(Ok(())));
    }
}

#[test]
fn a_service_can_say_so() {
    let (engine, trace) = start(quiet(), Fetcher);
    let pages = engine.get::<dyn Pages>().unwrap();
    let ((end_a, a), (end_b, b)) = (oneshot::channel(), oneshot::channel());
    let asks = [a, b].map(|until| begun(pages.page(until)));
    eventually(|| trace.all().len() == 2);
    [end_a, end_b].into_iter().for_each(|end| end.send(()).unwrap());
    assert_eq!(asks.map(block_on), [Ok(2), Ok(2)]);
}

#[test]
fn a_close_waits_for_them() {
    for (engine, trace) in every_kind() {
        (0..20).for_each(|number| engine.publish(Ping(number)).send().unwrap());
        engine.close().unwrap();
        assert_eq!((trace.all().len(), engine.stats()["fetcher"].handled), (20, 20));
    }
}

#[test]
fn a_panic_fails_one_and_the_restart_waits_for_the_rest() {
    let (engine, trace) = start(quiet(), Restarting);
    let [(end_a, a), (end_b, b)] = ["a", "b"].map(|name| fetch(&engine, name));
    engine.notify("fetcher.change", ()).send().unwrap();
    eventually(|| trace.all().len() == 2);
    drop(end_a);
    assert!(matches!(block_on(a), Err(AskError::TargetGone { cause: Cause::Panicked(_), .. })));
    end_b.send(()).unwrap();
    assert_eq!(block_on(b), Ok("b"));
    engine.close().unwrap();
    assert_eq!(trace.all(), ["+a", "+b", "-b", "change"]);
    assert_eq!(engine.stats()["fetcher"].restarts, 1);
}

#[test]
fn asking_their_own_plugin_is_a_deadlock_only_if_it_could_never_be_served() {
    for (engine, _) in every_kind() {
        let nested = |depth: u32| engine.ask::<Result<u32, AskError>>("fetcher.nested", depth);
        assert_eq!(nested(2).wait(), Ok(Ok(2)));
        assert!(matches!(nested(3).wait(), Ok(Err(AskError::Deadlock { .. }))));
        let exclusive = engine.ask::<Result<(), AskError>>("fetcher.ask_exclusive", ()).wait();
        assert_eq!(exclusive.unwrap().unwrap_err().to_string(), "deadlock: fetcher -> fetcher");
        engine.close().unwrap();
    }
}

#[test]
fn a_request_that_has_been_given_up_holds_nothing_back() {
    let (engine, trace) = start(quiet(), Fetcher);
    let (end_a, a) = fetch(&engine, "a");
    eventually(|| trace.all() == ["+a"]);
    let exclusive = engine.ask::<()>("fetcher.exclusive", ()).timeout(BRIEFLY).wait();
    assert!(matches!(exclusive, Err(AskError::Timeout { .. })));
    let (end_b, b) = fetch(&engine, "b");
    end_b.send(()).unwrap();
    assert_eq!(block_on(b), Ok("b"));
    end_a.send(()).unwrap();
    assert_eq!(block_on(a), Ok("a"));
}

#[plugin(manual)]
#[derive(Default)]
struct Asker;

#[handlers]
impl Asker {
    #[on_req(concurrent = 2)]
    async fn blocks(&self, ctx: &Ctx<Self>) -> Result<(), AskError> {
        ctx.me().overlapping().wait()
    }

    #[on_req(concurrent = 2)]
    async fn awaits(&self, ctx: &Ctx<Self>) -> Result<(), AskError> {
        ctx.me().exclusive().await
    }

    #[on_req(concurrent = 2)]
    async fn overlapping(&self) {}

    #[on_req]
    fn exclusive(&mut self) {}

    #[on_notice]
    fn hold(&mut self, gate: Gate) {
        gate.pass();
    }

    /// Waits for a handler of the other instance, which asks the pool for what must wait for both.
    #[on_req(concurrent = 2)]
    async fn through_other(&self, ctx: &Ctx<Self>) -> Result<(), AskError> {
        ctx.me().awaits().key(1).await?
    }

    #[on_notice(concurrent = 2)]
    async fn linger(&self, until: Receiver<()>) {
        until.await.unwrap();
    }
}

#[test]
fn one_that_blocks_for_its_own_plugin_is_a_deadlock() {
    let engine = quiet().with::<Asker>().start().unwrap();
    let reply = engine.get::<Asker>().unwrap().blocks().wait();
    assert!(matches!(reply, Ok(Err(AskError::Deadlock { .. }))), "{reply:?}");
}

#[test]
fn one_that_asks_its_pool_waits_for_another_instance() {
    let engine = quiet().with::<Asker>().pool("asker", 2).start().unwrap();
    let (pool, gate) = (engine.get::<Asker>().unwrap(), Gate::default());
    // The other instance is the busier one.
    (0..3).for_each(|_| pool.hold(gate.clone()).key(0).send().unwrap());
    gate.await_arrivals(1);
    let reply = begun(pool.awaits());
    eventually(|| engine.stats()["asker"].route("exclusive").unwrap().accepted == 1);
    gate.open();
    assert_eq!(block_on(reply), Ok(Ok(())));
}

#[test]
fn a_request_that_waits_for_them_moves_to_an_instance_that_becomes_idle() {
    let engine = quiet().with::<Asker>().pool("asker", 2).start().unwrap();
    let (pool, gate) = (engine.get::<Asker>().unwrap(), Gate::default());
    (0..3).for_each(|_| pool.hold(gate.clone()).key(0).send().unwrap());
    gate.await_arrivals(1);
    let (end, until) = oneshot::channel();
    pool.linger(until).key(1).send().unwrap();
    let exclusive = begun(pool.exclusive());
    let behind = begun(pool.overlapping().key(1));
    // This gives the instance time to find that the request must wait.
    assert!(pool.overlapping().key(1).timeout(BRIEFLY).wait().is_err());
    gate.open();
    assert_eq!([exclusive, behind].map(block_on), [Ok(()), Ok(())]);
    end.send(()).unwrap();
    engine.close().unwrap();
}

#[test]
fn a_request_that_no_instance_could_ever_take_is_a_deadlock() {
    let engine = quiet().with::<Asker>().pool("asker", 2).start().unwrap();
    let reply = engine.get::<Asker>().unwrap().through_other().key(0).wait();
    assert!(matches!(reply, Ok(Err(AskError::Deadlock { .. }))), "{reply:?}");
}

#[test]
fn a_request_begins_once_the_event_before_it_has_been_dropped() {
    #[plugin(manual, mailbox = 2, overflow = drop_oldest)]
    #[derive(Default)]
    struct Lossy;

    #[handlers]
    impl Lossy {
        #[on_req(concurrent = 2)]
        async fn hold(&self, until: Option<Receiver<()>>) {
            if let Some(until) = until {
                until.await.unwrap();
            }
        }

        #[on_event]
        fn ping(&mut self, _: &Ping) {}
    }

    let engine = quiet().with::<Lossy>().start().unwrap();
    let (lossy, (end, until)) = (engine.get::<Lossy>().unwrap(), oneshot::channel());
    let first = begun(lossy.hold(Some(until)));
    lossy.hold(None).wait().unwrap();
    engine.publish(Ping(1)).send().unwrap();
    let mut second = begun(lossy.hold(None));
    std::thread::sleep(BRIEFLY);
    assert_eq!(futures::FutureExt::now_or_never(&mut second), None);
    engine.publish(Ping(2)).send().unwrap();
    assert_eq!(block_on(second), Ok(()));
    end.send(()).unwrap();
    assert_eq!(block_on(first), Ok(()));
}
