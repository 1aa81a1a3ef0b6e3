//! An engine beside code that was written for ek-event alone.

use std::sync::Arc;

use ek_core::ek_event::{Event, EventEngine};
use ek_core::prelude::*;
use ek_tests::*;

fn on_a_bus<const N: usize>(names: [&str; N]) -> (Arc<EventEngine>, Stage<N>) {
    let bus = Arc::new(EventEngine::new());
    (bus.clone(), stage(quiet().bus(bus), names))
}

/// Blocks the bus thread until the gate is opened.
fn block(bus: &EventEngine) -> Gate {
    let gate = Gate::default();
    let inside = gate.clone();
    bus.register("eBlock", Arc::new(move |_| inside.pass()));
    bus.put(Event::new("eBlock")).unwrap();
    gate.await_arrivals(1);
    gate
}

#[test]
fn topic_events_are_plain_events_in_both_directions() {
    let (bus, Stage { engine, seen: [seen], .. }) = on_a_bus(["a"]);
    let raw = Trace::<u64>::default();
    let inside = raw.clone();
    bus.register(
        "eNumber",
        Arc::new(move |event| inside.push(*event.data.downcast_ref::<u64>().unwrap())),
    );
    engine.put("eNumber", 1u64).send().unwrap();
    bus.put(Event::with_data("eNumber", Arc::new(2u64))).unwrap();
    engine.settle().unwrap();
    assert_eq!((raw.all(), seen.all()), (vec![1, 2], vec![1, 2]));
    engine.close_all().unwrap();
}

#[test]
fn start_starts_a_supplied_bus_and_only_close_all_stops_it() {
    let bus = Arc::new(EventEngine::new());
    bus.put(Event::with_data("eNumber", Arc::new(1u64))).unwrap();
    let Stage { engine, seen: [seen], .. } = stage(quiet().bus(bus.clone()), ["a"]);
    engine.close().unwrap();
    assert!(bus.is_active());
    assert_eq!(seen.all(), [1]);
    engine.close_all().unwrap();
    assert!(!bus.is_active());
    eventually(|| bus.put(Event::new("eLate")).is_err());
    assert_eq!(quiet().bus(bus).start().unwrap_err(), PluginError::BusStopped);
}

#[test]
fn settle_waits_for_handlers_on_the_bus_and_what_they_put() {
    let (bus, Stage { engine, seen: [seen], .. }) = on_a_bus(["a"]);
    let again = Arc::downgrade(&bus);
    let count_down = move |event: &Event| {
        let left = *event.data.downcast_ref::<u64>().unwrap();
        let next = if left == 0 {
            Event::with_data("eNumber", Arc::new(0u64))
        } else {
            Event::with_data("eCount", Arc::new(left - 1))
        };
        again.upgrade().unwrap().put(next).unwrap();
    };
    bus.register("eCount", Arc::new(count_down));
    engine.put("eCount", 50u64).send().unwrap();
    engine.settle().unwrap();
    assert_eq!(seen.all(), [0]);
    engine.close_all().unwrap();
}

#[test]
fn engines_on_one_bus_share_its_names() {
    let bus = Arc::new(EventEngine::new());
    let on_it =
        |name| MainEngine::builder().bus(bus.clone()).plugin_as(name, Puppet::default()).start();
    let (first, second) = (on_it("a").unwrap(), on_it("b").unwrap());
    assert!(matches!(on_it("a").unwrap_err(), PluginError::Duplicate { name, .. } if name == "a"));
    assert_eq!(second.ask::<u64>("a.echo", 1u64).wait(), Ok(1));
    first.close().unwrap();
    assert!(matches!(second.ask::<u64>("a.echo", 1u64).wait(), Err(AskError::TargetGone { .. })));
    assert_eq!(second.ask::<u64>("b.echo", 1u64).wait(), Ok(1));
    second.close_all().unwrap();
}

#[test]
fn engines_on_their_own_buses_do_not_hear_each_other() {
    let [first, second] = [(); 2].map(|()| stage(quiet(), ["a"]));
    first.engine.publish(Ping(1)).send().unwrap();
    second.engine.put("eNumber", 2u64).send().unwrap();
    assert_eq!((first.engine.close(), second.engine.close()), (Ok(()), Ok(())));
    assert_eq!((first.seen[0].all(), second.seen[0].all()), (vec![1], vec![2]));
}

#[test]
fn a_listener_hears_of_a_request_and_can_neither_take_nor_answer_it() {
    let (bus, Stage { engine, puppets: [a, spy], witness, .. }) = on_a_bus(["a", "spy"]);
    let overheard = Trace::<bool>::default();
    let inside = overheard.clone();
    bus.register("eReq.a", Arc::new(move |event| inside.push(event.data.is::<()>())));
    assert!(spy.does(|ctx| ctx.subscribe("eReq.a")).is_err());
    assert_eq!(engine.put("eTo.a", 1u64).send(), Err(SendError::ReservedTopic("eTo.a".into())));
    assert_eq!(engine.ask::<u64>("a.echo", 7u64).wait(), Ok(7));
    engine.settle().unwrap();
    assert_eq!(overheard.all(), [true]);

    bus.put(Event::with_data("eTo.a", Arc::new(8u64))).unwrap();
    engine.settle().unwrap();
    assert_eq!((a.health().wait(), engine.stats()["a"].refused), (Ok(1), 1));
    assert!(witness.log.mentions(&["ERROR a: refused \"eTo.a\""]));
    engine.close_all().unwrap();
}

#[test]
fn a_handler_on_the_bus_may_ask_a_plugin_that_uses_the_bus() {
    let (bus, Stage { engine, puppets: [a, _], .. }) = on_a_bus(["a", "b"]);
    let (results, inside) = (Trace::<Result<u64, AskError>>::default(), engine.clone());
    let trace = results.clone();
    let handler = move |_: &Event| {
        trace.push(inside.ask::<u64>("a.echo", 1u64).wait());
        let trace = trace.clone();
        a.run(Box::new(move |ctx| trace.push(ctx.ask::<u64>("b.echo", 2u64).wait())))
            .wait()
            .unwrap();
        inside.close().unwrap();
    };
    let id = bus.register("eGo", Arc::new(handler));
    bus.put(Event::new("eGo")).unwrap();
    eventually(|| engine.state("a") == Some(PluginState::Exited));
    assert_eq!(results.all(), [Ok(1), Ok(2)]);
    bus.unregister(id);
    engine.close_all().unwrap();
}

#[test]
fn a_bus_that_is_stopped_takes_no_accepted_mail_with_it() {
    let (bus, Stage { engine, puppets: [a], seen: [seen], .. }) = on_a_bus(["a"]);
    let gate = block(&bus);
    engine.notify("a.note", 0u64).send().unwrap();
    engine.put("eNumber", 1u64).send().unwrap();
    a.note(2).send().unwrap();
    let stopping = bus.clone();
    std::thread::spawn(move || stopping.stop());
    eventually(|| !bus.is_active());
    gate.open();

    eventually(|| seen.all() == [0, 1, 2]);
    assert_eq!(engine.ask::<u64>("a.echo", 3u64).wait(), Ok(3));
    assert_eq!(engine.put("eNumber", 3u64).send(), Err(SendError::BusStopped));
    assert_eq!(a.echo(3).wait(), Ok(3));
    engine.close().unwrap();
}

#[test]
fn a_bus_whose_thread_dies_takes_no_accepted_mail_with_it() {
    let (bus, Stage { engine, seen: [seen], .. }) = on_a_bus(["a"]);
    let gate = block(&bus);
    bus.put(Event::with_data("eNotOurs", Arc::new(Bomb))).unwrap();
    engine.notify("a.note", 0u64).send().unwrap();
    gate.open();
    engine.close_all().unwrap();
    assert_eq!(seen.all(), [0]);
}

#[test]
fn a_plugin_can_hear_the_timer_of_an_engine_without_a_bus() {
    #[plugin(manual)]
    #[derive(Default)]
    struct Ticker;

    #[handlers]
    impl Ticker {
        #[on_event("eTimer")]
        fn tick(&self, ctx: &Ctx<Self>) {
            ctx.request_close();
        }
    }

    let engine = quiet().with::<Ticker>().start().unwrap();
    engine.run().unwrap();
    assert!(engine.stats()["ticker"].handled >= 1);
}

#[test]
fn close_fails_if_the_bus_does_not_drain() {
    let (bus, Stage { engine, .. }) = on_a_bus(["a"]);
    let gate = block(&bus);
    bus.put(Event::with_data("eNumber", Arc::new(1u64))).unwrap();
    let closed = engine.close_within(BRIEFLY);
    gate.open();
    assert!(closed.unwrap_err().to_string().contains("the bus did not drain"));
    engine.close_all().unwrap_err();
}

#[test]
fn close_delivers_a_notice_that_was_still_on_the_bus() {
    let (bus, Stage { engine, puppets: [a], seen: [seen], .. }) = on_a_bus(["a"]);
    let gate = block(&bus);
    let parcel: Box<dyn std::any::Any + Send> = Box::new(7u64);
    bus.put(Event::with_data("eTo.a.note", Arc::new(std::sync::Mutex::new(Some(parcel))))).unwrap();
    let closing = std::thread::spawn(move || engine.close());
    eventually(|| a.go(Box::new(|_| ())).send().is_err());
    gate.open();
    closing.join().unwrap().unwrap();
    assert_eq!(seen.all(), [7]);
}
