//! Code that knows only ek-event and std asks and notifies a plugin.

use std::any::Any;
use std::sync::{Arc, Mutex, mpsc};

use ek_core::Cause;
use ek_core::ek_event::{Event, EventEngine};
use ek_core::prelude::*;
use ek_tests::*;

type Parcel = Mutex<Option<Box<dyn Any + Send>>>;
type Answer = Result<Box<dyn Any + Send>, BoxError>;
type Request = (Parcel, mpsc::Sender<Answer>);
type Keep = Box<dyn FnOnce(Reply<u64>) + Send>;

fn parcel(value: impl Any + Send) -> Parcel {
    Mutex::new(Some(Box::new(value)))
}

fn notify(bus: &EventEngine, target: &str, value: impl Any + Send) {
    bus.put(Event::with_data(format!("eTo.{target}"), Arc::new(parcel(value)))).unwrap();
}

fn ask(bus: &EventEngine, target: &str, value: impl Any + Send) -> mpsc::Receiver<Answer> {
    let (reply_to, answer) = mpsc::channel();
    let request: Request = (parcel(value), reply_to);
    bus.put(Event::with_data(format!("eReq.{target}"), Arc::new(request))).unwrap();
    answer
}

fn number(answer: mpsc::Receiver<Answer>) -> Result<u64, AskError> {
    match answer.recv_timeout(PATIENCE).unwrap() {
        Ok(value) => Ok(*value.downcast().unwrap()),
        Err(error) => Err(*error.downcast().unwrap()),
    }
}

fn on_a_bus(builder: ek_core::EngineBuilder) -> (Arc<EventEngine>, Stage<1>) {
    let bus = Arc::new(EventEngine::new());
    (bus.clone(), stage(builder.bus(bus), ["a"]))
}

#[test]
fn notices_and_requests_arrive_in_order() {
    let (bus, Stage { engine, seen: [seen], .. }) = on_a_bus(quiet());
    notify(&bus, "a.note", 0u64);
    notify(&bus, "a.note", 1u64);
    assert_eq!(number(ask(&bus, "a.echo", 2u64)), Ok(2));
    // Only one request takes this type, so the plugin's name is enough.
    assert_eq!(number(ask(&bus, "a", 3u64)), Ok(3));
    assert_eq!(seen.all(), numbers(0..4));
    engine.close_all().unwrap();
    assert_eq!(engine.stats()["a"].handled, 4);
}

#[test]
fn the_bus_waits_neither_for_room_nor_for_an_answer() {
    let (bus, Stage { engine, puppets: [a], seen: [seen], .. }) = on_a_bus(quiet().mailbox("a", 2));
    let gate = a.held();
    let answers: Vec<_> = (0..10u64).map(|n| ask(&bus, "a.echo", n)).collect();
    notify(&bus, "a.urgent", 99u64);
    eventually(|| engine.stats()["a"].accepted == 12);
    gate.open();
    assert_eq!(answers.into_iter().map(number).collect::<Result<_, _>>(), Ok(numbers(0..10)));
    assert_eq!(seen.all()[0], 99);
    engine.close_all().unwrap();
}

#[test]
fn an_answer_may_come_later_and_the_asker_hears_if_none_will() {
    let (bus, Stage { engine, .. }) = on_a_bus(quiet());
    let (keep, kept) = mpsc::channel::<Reply<u64>>();
    let answer = ask(&bus, "a.later", Box::new(move |reply| drop(keep.send(reply))) as Keep);
    kept.recv_timeout(PATIENCE).unwrap().send(7);
    assert_eq!(number(answer), Ok(7));

    let cause = |keep: Keep| match number(ask(&bus, "a.later", keep)) {
        Err(AskError::TargetGone { cause, delivered: true, .. }) => cause,
        other => panic!("{other:?}"),
    };
    assert_eq!(cause(Box::new(drop)), Cause::NoReply);
    assert_eq!(cause(Box::new(|_reply| panic!("boom"))), Cause::Panicked("boom".into()));
    engine.close_all().unwrap();
}

#[test]
fn an_asker_that_has_gone_does_no_harm() {
    let (bus, Stage { engine, puppets: [a], .. }) = on_a_bus(quiet());
    let gate = a.held();
    drop(ask(&bus, "a.echo", 1u64));
    gate.open();
    assert_eq!(number(ask(&bus, "a.echo", 2u64)), Ok(2));
    engine.close_all().unwrap();
}

#[test]
fn a_value_of_the_wrong_type_is_refused_and_logged() {
    let (bus, Stage { engine, seen: [seen], witness, .. }) = on_a_bus(quiet());
    let error = number(ask(&bus, "a.echo", "one")).unwrap_err();
    assert!(matches!(error, AskError::InvalidPayload { delivered: false, .. }), "{error}");
    notify(&bus, "a.note", "two");
    bus.put(Event::with_data("eReq.a.echo", Arc::new(3u64))).unwrap();
    engine.settle().unwrap();
    assert_eq!((seen.all(), engine.stats()["a"].refused), (vec![], 3));
    assert!(witness.log.mentions(&["ERROR a: refused \"eTo.a.note\"", "u64"]));
    assert!(witness.log.mentions(&["ERROR a: refused \"eReq.a.echo\"", "must be a"]));
    engine.close_all().unwrap();
}

#[test]
fn an_unknown_name_is_an_error_for_the_asker() {
    let (bus, Stage { engine, witness, .. }) = on_a_bus(quiet());
    notify(&bus, "nobody", 1u64);
    let error = number(ask(&bus, "nobody", 1u64)).unwrap_err();
    assert!(matches!(error, AskError::TargetGone { cause: Cause::UnknownName, .. }), "{error}");
    let error = number(ask(&bus, "a.nothing", 1u64)).unwrap_err();
    assert!(matches!(error, AskError::UnknownRoute { .. }), "{error}");
    engine.settle().unwrap();
    assert!(!witness.log.mentions(&["nobody"]), "other code on the bus may have that name");
    engine.close_all().unwrap();
}

#[test]
fn an_event_that_is_put_twice_is_delivered_once() {
    let (bus, Stage { engine, seen: [seen], witness, .. }) = on_a_bus(quiet());
    let data = Arc::new(parcel(1u64));
    (0..2).for_each(|_| bus.put(Event::with_data("eTo.a.note", data.clone())).unwrap());
    engine.settle().unwrap();
    assert_eq!(seen.all(), [1]);
    assert!(witness.log.mentions(&["already been taken"]));
    engine.close_all().unwrap();
}

#[test]
fn a_listener_that_knows_the_payloads_finds_none_in_a_plugins_mail() {
    let bus = Arc::new(EventEngine::new());
    let heard = Trace::<(String, bool)>::default();
    let inside = heard.clone();
    // It is there before the engine, and so has the first look at each event.
    bus.register_general(Arc::new(move |event: &Event| {
        if event.event_type.ends_with(".b") {
            let has_payload = event.data.is::<Request>() || event.data.is::<Parcel>();
            inside.push((event.event_type.clone(), has_payload));
        }
    }));
    let Stage { engine, puppets: [a, _], seen: [_, seen], .. } =
        stage(quiet().bus(bus), ["a", "b"]);
    let answer = a.does(|ctx| {
        ctx.notify("b.note", 1u64).send().unwrap();
        ctx.ask::<u64>("b.echo", 2u64).wait()
    });
    engine.settle().unwrap();
    assert_eq!((answer, seen.all()), (Ok(2), vec![1, 2]));
    assert_eq!(heard.all(), [("eTo.b".into(), false), ("eReq.b".into(), false)]);
    engine.close_all().unwrap();
}
