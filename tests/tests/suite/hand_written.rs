use ek_core::prelude::*;
use ek_core::{Cause, Dep, Envelope, Plugin, Route};
use ek_tests::*;

struct Ledger(Trace);

impl Plugin for Ledger {
    fn name() -> &'static str {
        "ledger"
    }

    fn deps() -> Vec<Dep> {
        vec!["puppet".into()]
    }

    fn routes() -> Vec<Route> {
        vec![
            Route::request::<u64, u64>("relay"),
            Route::request::<u64, u64>("wrong_request"),
            Route::request::<u64, u64>("wrong_reply"),
            Route::request::<(), ()>("silent"),
            Route::request::<(), ()>("refuse"),
            Route::notice::<String>("write"),
            Route::event::<Ping>("ping"),
            Route::topic::<u64>("number", "eNumber"),
        ]
    }

    fn mailbox_cap() -> usize {
        2
    }

    fn on_init(&mut self, _: &Ctx<Self>) -> Result<(), BoxError> {
        self.0.push("init");
        Ok(())
    }

    fn on_start(&mut self, _: &Ctx<Self>) -> Result<(), BoxError> {
        self.0.push("start");
        Ok(())
    }

    fn on_stop(&mut self, _: &Ctx<Self>) -> Result<(), BoxError> {
        self.0.push("stop");
        Ok(())
    }

    fn on_mail(&mut self, ctx: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
        match mail.route() {
            "relay" => {
                let number: u64 = mail.take()?;
                mail.reply(ctx.ask::<u64>("puppet.echo", number + 1).wait()?)?;
            }
            "wrong_request" => mail.handle(|text: String| text.len() as u64)?,
            "wrong_reply" => mail.handle(|number: u64| number > 0)?,
            "refuse" => return Err("not today".into()),
            "write" => mail.handle(|line: String| self.0.push(line))?,
            "ping" => self.0.push(format!("ping {}", mail.event::<Ping>()?.0)),
            "number" => self.0.push(format!("{} {}", mail.topic().unwrap(), mail.event::<u64>()?)),
            _ => {}
        }
        Ok(())
    }
}

#[test]
fn it_has_the_same_life_and_mail_as_an_annotated_plugin() {
    let trace = Trace::default();
    let Stage { engine, .. } = stage(quiet().plugin(Ledger(trace.clone())), ["puppet"]);
    engine.notify("ledger", "line".to_owned()).send().unwrap();
    engine.publish(Ping(1)).send().unwrap();
    engine.put("eNumber", 2u64).send().unwrap();
    engine.close().unwrap();
    assert_eq!(trace.all(), ["init", "start", "line", "ping 1", "eNumber 2", "stop"]);
    assert_eq!(engine.stats().plugins.last().unwrap().name, "ledger");
}

#[test]
fn the_two_kinds_ask_each_other_by_name() {
    let Stage { engine: _engine, puppets: [_, asker], .. } =
        stage(quiet().plugin(Ledger(Trace::default())), ["puppet", "asker"]);
    assert_eq!(asker.does(|ctx| ctx.ask::<u64>("ledger.relay", 1u64).wait()), Ok(2));
}

#[test]
fn a_wrong_type_on_either_side_is_invalid_payload_naming_both() {
    let Stage { engine, .. } = stage(quiet().plugin(Ledger(Trace::default())), ["puppet"]);
    let cases = [
        (engine.ask::<u64>("ledger.relay", 1u8).wait().map(drop), "u8"),
        (engine.ask::<char>("ledger.relay", 1u64).wait().map(drop), "char"),
        (engine.ask::<u64>("ledger.wrong_request", 1u64).wait().map(drop), "String"),
        (engine.ask::<u64>("ledger.wrong_reply", 1u64).wait().map(drop), "bool"),
    ];
    for (result, other) in cases {
        let error = result.unwrap_err();
        assert!(matches!(error, AskError::InvalidPayload { .. }));
        assert!(error.to_string().contains("u64") && error.to_string().contains(other), "{error}");
    }
}

#[test]
fn a_request_that_is_not_answered_fails_at_once() {
    let Stage { engine, .. } = stage(quiet().plugin(Ledger(Trace::default())), ["puppet"]);
    let cause = |route| match engine.ask::<()>(route, ()).wait() {
        Err(AskError::TargetGone { cause, .. }) => cause,
        other => panic!("{other:?}"),
    };
    assert_eq!(cause("ledger.silent"), Cause::NoReply);
    assert_eq!(cause("ledger.refuse"), Cause::Failed("not today".into()));
}

#[test]
fn it_cannot_subscribe_to_the_mail_of_another() {
    struct Spy;

    impl Plugin for Spy {
        fn name() -> &'static str {
            "spy"
        }

        fn routes() -> Vec<Route> {
            vec![Route::topic::<()>("listen", "eReq.puppet")]
        }
    }

    let error = quiet().plugin(Spy).start().unwrap_err();
    assert_eq!(error.to_string(), "`spy` has a route `listen` that subscribes to another's mail");
}

#[test]
fn an_inline_request_runs_on_its_askers_thread_and_may_be_answered_later() {
    struct Quick;

    impl Plugin for Quick {
        fn name() -> &'static str {
            "quick"
        }

        fn routes() -> Vec<Route> {
            vec![Route::request::<(), std::thread::ThreadId>("thread").inline()]
        }

        fn on_mail(&mut self, _: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
            let (reply, thread) = (mail.reply_later()?, std::thread::current().id());
            std::thread::spawn(move || reply.send(thread));
            Ok(())
        }
    }

    let engine = quiet().plugin(Quick).start().unwrap();
    // It is queued as usual until the plugin has come to rest.
    eventually(|| engine.ask("quick.thread", ()).wait() == Ok(std::thread::current().id()));
}
