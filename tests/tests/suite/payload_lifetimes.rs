//! The engine holds a bounded number of payloads, and none after it has been handled.
//! Each payload has a clone of one `Arc`, whose count says how many are alive.

use std::sync::Arc;
use std::thread;

use ek_core::EngineBuilder;
use ek_core::ek_event::{Event, EventEngine};
use ek_core::prelude::*;
use ek_tests::*;

#[derive(Clone, Default)]
struct Token(Arc<()>);

impl Token {
    fn clones(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

struct Batched(#[expect(dead_code, reason = "it is only dropped")] Token);

#[plugin(manual)]
#[derive(Default)]
struct Sink;

#[handlers]
impl Sink {
    #[on_req]
    fn request(&self, _token: Token) {}

    #[on_req]
    fn back(&self, token: Token) -> Token {
        token
    }

    #[on_req]
    async fn awaited(&self, _token: Token) {}

    #[on_req(inline)]
    fn in_place(&self, _token: Token) {}

    #[on_req(priority)]
    fn urgent_request(&self, _token: Token) {}

    #[on_notice]
    fn notice(&self, _token: Token) {}

    #[on_notice]
    fn large(&self, _token: Token, _padding: [u64; 32]) {}

    #[on_notice(priority)]
    fn urgent_notice(&self, _token: Token) {}

    #[on_notice(batch = 8)]
    fn notices(&self, _tokens: Vec<Token>) {}

    #[on_notice]
    fn panics(&self, _token: Token) {
        panic!("boom");
    }

    #[on_event]
    fn event(&self, _: &Token) {}

    #[on_event(batch = 8)]
    fn events(&self, _events: Vec<Arc<Batched>>) {}

    #[on_event("eToken")]
    fn topic(&self, _: &Token) {}

    #[on_event("eIgnored")]
    fn ignored(&self) {}

    #[on_req]
    fn set_timer(&self, ctx: &Ctx<Self>, token: Token) {
        let callback = move |_: &mut Self, _: &Ctx<Self>| {
            assert!(token.clones() > 0);
            Ok(())
        };
        ctx.after(BRIEFLY / 10, callback).unwrap();
    }

    #[on_notice]
    fn hold(&self, gate: Gate) {
        gate.pass();
    }
}

/// Checks that the token goes with no further mail to push it out, wherever the plugin runs.
fn is_let_go(send: impl Fn(&MainEngine, &SinkRef, Token)) {
    let builders = [
        quiet(),
        quiet().thread("sink"),
        quiet().shared_with("sink", "group"),
        quiet().bus(EventEngine::new()),
    ];
    for builder in builders {
        let engine = builder.with::<Sink>().start().unwrap();
        let token = Token::default();
        send(&engine, &engine.get::<Sink>().unwrap(), token.clone());
        eventually(|| token.clones() == 0);
        engine.close_all().unwrap();
        assert!(engine.stats()["sink"].accepted > 0);
    }
}

#[test]
fn no_request_outlives_its_handling() {
    is_let_go(|_, sink, token| sink.request(token).wait().unwrap());
    is_let_go(|_, sink, token| sink.awaited(token).wait().unwrap());
    is_let_go(|_, sink, token| {
        (0..100).for_each(|_| sink.in_place(token.clone()).wait().unwrap());
    });
}

#[test]
fn no_reply_outlives_its_asker() {
    is_let_go(|_, sink, token| drop(sink.back(token).wait().unwrap()));
    is_let_go(|engine, sink, token| {
        let gate = Gate::default();
        sink.hold(gate.clone()).send().unwrap();
        let (withdrawn, unread) = (begun(sink.back(token.clone())), begun(sink.back(token)));
        drop(withdrawn);
        gate.open();
        engine.settle().unwrap();
        drop(unread);
    });
}

#[test]
fn no_notice_outlives_its_handling() {
    is_let_go(|_, sink, token| sink.notice(token).send().unwrap());
    is_let_go(|_, sink, token| sink.large(token, [0; 32]).send().unwrap());
    is_let_go(|_, sink, token| sink.panics(token).send().unwrap());
}

#[test]
fn no_priority_mail_outlives_its_handling() {
    is_let_go(|_, sink, token| sink.urgent_request(token).wait().unwrap());
    is_let_go(|_, sink, token| sink.urgent_notice(token).send().unwrap());
}

#[test]
fn no_event_outlives_its_handling() {
    is_let_go(|engine, _, token| engine.publish(token).send().unwrap());
    is_let_go(|engine, _, token| engine.put("eToken", token).send().unwrap());
    is_let_go(|engine, _, token| engine.put("eIgnored", token).send().unwrap());
}

#[test]
fn no_batch_outlives_its_handling() {
    is_let_go(|_, sink, token| (0..20).for_each(|_| sink.notices(token.clone()).send().unwrap()));
    is_let_go(|engine, _, token| {
        (0..20).for_each(|_| engine.publish(Batched(token.clone())).send().unwrap());
    });
}

#[test]
fn no_mail_by_name_outlives_its_handling() {
    is_let_go(|engine, _, token| engine.ask::<()>("sink.request", token).wait().unwrap());
    is_let_go(|engine, _, token| engine.notify("sink.notice", token).send().unwrap());
}

#[test]
fn no_callback_outlives_its_timer() {
    is_let_go(|_, sink, token| sink.set_timer(token).wait().unwrap());
}

/// Far fewer than are put, and more than a mailbox and the backlog of a bus hold together.
const BOUND: usize = 4_000;

/// The most payloads that are alive while four threads put as fast as they can.
fn peak_of_puts(builder: EngineBuilder, topic: &str) -> usize {
    let engine = builder.with::<Sink>().start().unwrap();
    let token = Token::default();
    let put = |_| {
        engine.put(topic, token.clone()).send().unwrap();
        token.clones()
    };
    let peak = thread::scope(|scope| {
        let putters = [(); 4].map(|()| scope.spawn(|| (0..10_000).map(put).max().unwrap()));
        putters.map(|it| it.join().unwrap()).into_iter().max().unwrap()
    });
    eventually(|| token.clones() == 0);
    engine.close_all().unwrap();
    peak
}

#[test]
fn puts_do_not_pile_up_whether_or_not_anyone_subscribes() {
    for topic in ["eUnheard", "eToken"] {
        let peaks = [quiet(), quiet().bus(EventEngine::new())].map(|it| peak_of_puts(it, topic));
        assert!(peaks.iter().all(|&peak| peak < BOUND), "{topic}: {peaks:?}");
    }
}

/// Puts until there is no room, and checks that a put then waits until the gate is opened.
fn fills_up(engine: &MainEngine, topic: &str, gate: &Gate) {
    let token = Token::default();
    let put = || engine.put(topic, token.clone());
    gate.await_arrivals(1);
    let refusal = (0..BOUND).find_map(|_| put().try_send().err());
    assert!(matches!(refusal, Some(SendError::Full { .. })), "{refusal:?}");
    let waiting = begun(put());
    gate.open();
    assert_eq!(futures::executor::block_on(waiting), Ok(()));
    eventually(|| token.clones() == 0);
    engine.close_all().unwrap();
}

#[test]
fn a_put_waits_for_a_subscriber_that_is_behind() {
    for builder in [quiet(), quiet().bus(EventEngine::new())] {
        let (engine, gate) = (builder.with::<Sink>().start().unwrap(), Gate::default());
        engine.get::<Sink>().unwrap().hold(gate.clone()).send().unwrap();
        fills_up(&engine, "eToken", &gate);
    }
}

#[test]
fn a_put_waits_for_a_supplied_bus_that_is_behind() {
    let (bus, gate) = (Arc::new(EventEngine::new()), Gate::default());
    let engine = quiet().bus(bus.clone()).start().unwrap();
    let inside = gate.clone();
    bus.register("eBlock", Arc::new(move |_| inside.pass()));
    bus.put(Event::new("eBlock")).unwrap();
    fills_up(&engine, "eUnheard", &gate);
}

#[test]
fn the_error_of_a_hook_goes_with_its_engine_though_this_thread_has_sent_mail() {
    #[derive(Debug)]
    struct Holding(#[expect(dead_code, reason = "it is only held")] std::sync::Arc<()>);

    impl std::fmt::Display for Holding {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("it holds something")
        }
    }

    impl std::error::Error for Holding {}

    let token = std::sync::Arc::new(());
    let held = token.clone();
    let puppet = Puppet::default().stopping(move |_| Err(Holding(held.clone()).into()));
    let engine = quiet().plugin(puppet).start().unwrap();
    assert_eq!(engine.get::<Puppet>().unwrap().echo(1).wait(), Ok(1));
    assert!(engine.close().is_err());
    drop(engine);
    eventually(|| std::sync::Arc::strong_count(&token) == 1);
}
