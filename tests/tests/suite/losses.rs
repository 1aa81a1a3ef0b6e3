//! What cannot be delivered is said, is counted, and can be had back.

use std::error::Error;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use ek_core::ek_event::{Event, EventEngine};
use ek_core::prelude::*;
use ek_core::{Cause, LogRecord, Undone};
use ek_tests::{Ping, Puppet, PuppetRef, Stage, Trace, eventually, quiet, stage, undone};
use futures::executor::block_on;

fn quarantine(engine: &MainEngine, puppet: &PuppetRef) {
    puppet.crash().send().unwrap();
    engine.settle().unwrap();
}

#[test]
fn a_broadcast_fails_if_every_subscriber_is_quarantined() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    quarantine(&engine, &a);
    for sent in [engine.publish(Ping(1)).send(), engine.put("eNumber", 1u64).try_send()] {
        assert!(matches!(sent, Err(SendError::TargetGone { cause: Cause::Quarantined(_), .. })));
    }
    // Each sender was told, so nothing is lost.
    engine.close().unwrap();
}

/// A bus, and the log lines on it, which outlast the engine. Anything else on `eLog` is "end".
fn logging_bus() -> (Arc<EventEngine>, Trace) {
    let (bus, lines) = (Arc::new(EventEngine::new()), Trace::<String>::default());
    let heard = lines.clone();
    let listen = move |event: &Event| {
        heard.push(event.data.downcast_ref().map_or("end".into(), LogRecord::to_string));
    };
    bus.register("eLog", Arc::new(listen));
    (bus, lines)
}

#[test]
fn an_engine_that_is_dropped_logs_what_a_close_would_have_returned() {
    let (bus, lines) = logging_bus();
    let Stage { engine, puppets: [a, _], .. } = stage(quiet().bus(bus.clone()), ["a", "b"]);
    quarantine(&engine, &a);
    engine.publish(Ping(1)).send().unwrap();
    drop(engine);
    eventually(|| lines.mentions(&["ERROR the engine: `a` was quarantined, and lost 1 messages"]));
}

#[test]
fn a_failed_start_reports_no_loss_for_a_producer_that_never_ran() {
    let (bus, lines) = logging_bus();
    let producing = Puppet::default().starting(|ctx| {
        ctx.spawn(|_| Ok(()));
        Ok(())
    });
    let failing = Puppet::default().starting(|_| Err("no".into()));
    quiet().bus(bus.clone()).plugin_as("a", producing).plugin_as("b", failing).start().unwrap_err();
    assert!(bus.put(Event::with_data("eLog", Arc::new(()))).is_ok());
    eventually(|| lines.all().contains(&"end".to_owned()));
    assert!(!lines.mentions(&["refused"]), "{:?}", lines.all());
}

#[test]
fn a_quarantine_that_has_been_lifted_does_not_fail_the_close() {
    let Stage { engine, puppets: [a, _], .. } = stage(quiet(), ["a", "b"]);
    quarantine(&engine, &a);
    engine.publish(Ping(1)).send().unwrap();
    engine.revive("a").unwrap();
    engine.close().unwrap();
    assert_eq!(engine.stats()["a"].refused, 1);
}

#[test]
fn events_that_nobody_takes_are_counted() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    engine.publish(5u8).send().unwrap();
    engine.put("eNowhere", ()).send().unwrap();
    engine.publish(Ping(1)).send().unwrap();
    a.does(|ctx| ctx.write_log("this is no event of a user's"));
    assert_eq!(engine.stats().unheard, 2);
    assert!(engine.stats().to_string().ends_with("events with no subscriber: 2\n"));
}

#[test]
fn an_overdraft_raises_alarms_as_it_grows() {
    let builder = quiet().mailbox("a", 4).overdraft(6_400);
    let Stage { engine, puppets: [a], witness, .. } = stage(builder, ["a"]);
    a.does(|ctx| (0..450).for_each(|number| ctx.me().note(number).send().unwrap()));
    engine.close().unwrap();
    let alarm = |depth| {
        format!("WARN a: is overdrawn to {depth} messages, and loses mail at 6400; it is in `go`")
    };
    assert_eq!(witness.log.all(), [100, 200, 400].map(alarm));
}

#[test]
fn dropped_log_lines_are_announced() {
    #[plugin(manual, mailbox = 1)]
    struct SlowLog(ek_tests::Gate, ek_tests::Trace);

    #[handlers]
    impl SlowLog {
        #[on_event("eLog")]
        fn line(&mut self, record: &ek_core::LogRecord) {
            self.0.pass();
            self.1.push(&record.text);
        }
    }

    let (gate, lines) = (ek_tests::Gate::default(), ek_tests::Trace::default());
    let builder = quiet().overdraft(1).plugin(SlowLog(gate.clone(), lines.clone()));
    let engine = builder.plugin(Puppet::default()).start().unwrap();
    let puppet = engine.get::<Puppet>().unwrap();
    puppet.does(|ctx| ctx.write_log("first"));
    gate.await_arrivals(1);
    puppet.does(|ctx| (0..4).for_each(|number| ctx.write_log(number)));
    gate.open();
    assert_eq!(
        undone(engine.close()),
        ["`slow_log` lost 3 messages while it was overdrawn to its limit"]
    );
    assert_eq!(lines.all(), ["first", "0", "dropped 3 log lines"]);
}

#[test]
fn a_refused_call_gives_its_message_back() {
    let Stage { engine, puppets: [a], .. } = stage(quiet().mailbox("a", 1), ["a"]);
    let gate = a.held();
    a.note(0).send().unwrap();
    let full = a.note(1).or_return().try_send().unwrap_err();
    assert!(matches!(full.error, SendError::Full { .. }));
    assert_eq!((full.message::<u8>(), full.message::<u64>()), (None, Some(1)));
    let zero = std::time::Duration::ZERO;
    assert_eq!(a.note(2).timeout(zero).or_return().send().unwrap_err().message(), Some(2u64));
    assert_eq!(a.echo(3).timeout(zero).or_return().wait().unwrap_err().message(), Some(3u64));
    let event = block_on(engine.publish(Ping(4)).timeout(zero).or_return()).unwrap_err();
    assert_eq!(event.message::<Ping>().unwrap().0, 4);
    let large = engine.put("eNumber", [5u8; 999]).or_return().try_send().unwrap_err();
    assert_eq!(large.message(), Some([5u8; 999]));
    gate.open();

    let delivered = block_on(a.run(Box::new(|_| panic!("boom"))).or_return()).unwrap_err();
    assert!(delivered.error.was_delivered() && delivered.message::<ek_tests::Job>().is_none());
}

#[test]
fn a_dead_letter_has_its_payload() {
    let Stage { engine, puppets: [a], witness, .. } = stage(quiet(), ["a"]);
    let gate = a.held_then(|ctx| ctx.me().crash().send().unwrap());
    a.note(1).send().unwrap();
    engine.publish(Ping(2)).send().unwrap();
    gate.open();
    eventually(|| witness.dead.all().len() == 2);
    let [notice, event] = witness.dead.all().try_into().unwrap();
    assert_eq!((notice.take::<u64>(), notice.take::<u64>()), (Some(1), None));
    assert_eq!([0; 2].map(|_| event.event::<Ping>().unwrap().0), [2, 2]);
}

fn kind_of(error: &dyn Error) -> Option<io::ErrorKind> {
    Some(error.source()?.downcast_ref::<io::Error>()?.kind())
}

#[test]
fn a_users_error_is_the_source_of_the_engines() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let bind = move |_: &Ctx<Puppet>| Ok(TcpListener::bind(address).map(drop)?);
    let in_use = Some(io::ErrorKind::AddrInUse);

    let start = quiet().plugin(Puppet::default().starting(bind)).start().unwrap_err();
    assert_eq!(kind_of(&start), in_use);

    let engine = quiet().plugin(Puppet::default().stopping(bind)).start().unwrap();
    assert_eq!(
        kind_of(&engine.add_plugin_as("b", Puppet::default().starting(bind)).unwrap_err()),
        in_use
    );
    let Err(PluginError::Unfinished(undone)) = engine.close() else { panic!("it closed") };
    assert!(matches!(undone[0], Undone::StopFailed { .. }));
    assert_eq!(kind_of(&undone[0]), in_use);

    #[plugin(manual)]
    struct Failing;

    #[handlers]
    impl Failing {
        #[on_req]
        fn read(&mut self, _reply: Reply<()>) -> io::Result<()> {
            Err(io::ErrorKind::NotFound.into())
        }
    }

    let engine = quiet().plugin(Failing).start().unwrap();
    let ask = engine.get::<Failing>().unwrap().read().wait().unwrap_err();
    assert_eq!(kind_of(&ask), Some(io::ErrorKind::NotFound));
}
