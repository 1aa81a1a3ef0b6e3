use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::StreamExt;
use futures::future::join_all;

use crate::*;

#[test]
#[ignore = "needs nats-server"]
fn an_import_is_a_provider_like_any_other() {
    let server = Server::start(&[]);
    let (_exporter, seen, gate) = exporting(server.builder("a"));
    let (importer, calc) = importing(server.builder("b"));
    gate.open();
    (0..200).for_each(|number| calc.note(number).send().unwrap());
    assert_eq!(calc.add(200, 1).wait(), Ok(201));
    assert_eq!(seen.all(), Vec::from_iter(0..=200));
    assert_eq!(calc.invert(Some(Some(3.0))).wait(), Ok(Some(1.0 / 3.0)));
    assert_eq!(calc.invert(None).wait(), Ok(None));
    assert_eq!(importer.ask::<u64>("import-calc.add", (u64::MAX, 0u64)).wait(), Ok(u64::MAX));

    let error = calc.add(u64::MAX, 1).wait().unwrap_err();
    assert!(error.was_delivered() && error.to_string().contains("panicked: too much"), "{error}");
    importer.close().unwrap();
}

#[test]
#[ignore = "needs nats-server"]
fn many_requests_are_in_flight_at_once() {
    let server = Server::start(&[]);
    let _exporter = exporting(server.builder("a"));
    let (_importer, calc) = importing(server.builder("b"));
    let replies = block_on(join_all((0..3000).map(|number| calc.gather(number, 1000))));
    assert!(replies.into_iter().eq((0..3000).map(Ok)));
}

#[test]
#[ignore = "needs nats-server"]
fn requests_that_are_started_are_in_flight_before_any_is_awaited() {
    let server = Server::start(&[]);
    let _exporter = exporting(server.builder("a"));
    let (_importer, calc) = importing(server.builder("b"));
    let mut asks = [1, 2, 3].map(|number| calc.gather(number, 3));
    assert!(asks.iter_mut().all(|ask| ask.start()));
    assert_eq!(asks.map(|ask| ask.wait()), [Ok(1), Ok(2), Ok(3)]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_deadline_crosses_and_a_late_request_is_not_started() {
    let server = Server::start(&[]);
    let (exporter, seen, gate) = exporting(server.builder("a"));
    let (_importer, calc) = importing(server.builder("b"));
    let hour = Duration::from_secs(3600);
    let left = calc.patience().timeout(hour).wait().unwrap();
    assert!((hour - PATIENCE..=hour).contains(&left), "{left:?}");
    assert!(calc.patience().wait().unwrap() <= PATIENCE);
    assert!(calc.patience().timeout(Duration::MAX).wait().unwrap() > hour);

    calc.note(1).send().unwrap();
    gate.await_arrivals(1);
    assert!(matches!(calc.add(2, 0).timeout(SHORT).wait(), Err(AskError::Timeout { .. })));
    let bare = Bare::new(&server);
    let late =
        bare.request("ek.call.calc.add", r#"{"v":1,"timeout_ms":400,"args":[3,0]}"#).unwrap();
    assert!(late.contains(r#""kind":"timeout""#), "{late}");
    gate.open();
    exporter.close().unwrap();
    assert_eq!((seen.all(), exporter.stats()["machine"].expired), (vec![1], 2));
}

#[test]
#[ignore = "needs nats-server"]
fn without_an_exporter_or_a_server_a_request_fails_at_once_and_never_runs() {
    let mut server = Server::start(&[]);
    let (_importer, calc) = importing(server.builder("b"));
    let gone = |words: &str| match calc.add(1, 0).wait() {
        Err(AskError::TargetGone { cause: Cause::Unreachable(why), delivered: false, .. }) => {
            why.contains(words)
        }
        _ => false,
    };
    assert!(gone("no engine exports \"calc\""));

    let (_exporter, seen, _) = exporting(server.builder("a"));
    let in_flight = begun(calc.gather(7, 2));
    eventually(|| seen.all() == [7]);
    server.kill();
    let error = block_on(in_flight).unwrap_err();
    assert!(error.was_delivered() && error.to_string().contains("was lost"), "{error}");
    eventually(|| gone("cannot connect"));
    server.revive();
    eventually(|| calc.add(2, 0).wait().is_ok());
    assert_eq!(seen.all(), [7, 2]);
}

#[test]
#[ignore = "needs nats-server"]
fn when_one_of_two_exporters_is_killed_the_other_takes_over() {
    let server = Server::start(&[]);
    let (_importer, calc) = importing(server.builder("b"));
    let spawn = |()| {
        Command::new(env!("CARGO_BIN_EXE_exporter")).arg(server.url()).stdin(Stdio::piped()).spawn()
    };
    let [mut doomed, mut other] = [(); 2].map(|it| spawn(it).unwrap());
    for id in [doomed.id(), other.id()] {
        eventually(|| calc.process().wait() == Ok(id));
    }
    let asks: Vec<_> = (0..64).map(|n| begun(calc.gather(n, 99).timeout(SHORT * 10))).collect();
    calc.process().wait().unwrap();
    doomed.kill().and_then(|()| doomed.wait()).unwrap();
    eventually(|| (0..64).all(|_| calc.process().timeout(SHORT).wait() == Ok(other.id())));
    assert_eq!(calc.gather(64, 1).wait(), Ok(64));
    let (answered, failed): (Vec<_>, Vec<_>) =
        block_on(join_all(asks)).into_iter().partition(Result::is_ok);
    assert!(!answered.is_empty() && !failed.is_empty());
    assert!(
        failed.iter().all(|it| matches!(it, Err(AskError::Timeout { delivered: true, .. }))),
        "{failed:?}"
    );
    assert!(other.wait().unwrap().success());
}

#[test]
#[ignore = "needs nats-server"]
fn an_exporter_that_closes_under_load_loses_no_request() {
    let server = Server::start(&[]);
    let _staying = exporting(server.builder("a"));
    let ((_importer, calc), done) = (importing(server.builder("b")), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..30 {
                let (leaving, seen, _) = exporting(server.builder("c"));
                eventually(|| seen.all().len() > 50);
                leaving.close().unwrap();
            }
            done.store(true, Relaxed);
        });
        let asks =
            (0..).take_while(|_| !done.load(Relaxed)).map(|n| calc.add(n, 1).timeout(PATIENCE / 6));
        let failed = futures::stream::iter(asks)
            .buffer_unordered(500)
            .filter_map(|it| std::future::ready(it.err()));
        assert_eq!(block_on(failed.collect::<Vec<_>>()), []);
    });
}

#[test]
#[ignore = "needs nats-server"]
fn a_contract_that_differs_is_invalid_and_says_how() {
    #[derive(Serialize, Deserialize)]
    struct Span {
        secs: u64,
    }

    #[service]
    trait Other {
        #[on_req]
        fn add(&mut self, a: u64, b: String) -> u64;
        #[on_req]
        fn subtract(&mut self) -> u64;
        #[on_req]
        fn note(&mut self, number: u64);
        #[on_req]
        fn process(&mut self) -> bool;
        #[on_req]
        fn patience(&mut self) -> Span;
    }

    let server = Server::start(&[]);
    let _exporter = exporting(server.builder("a"));
    let importer = server.builder("b").import::<dyn Other>("calc").start().unwrap();
    let other = importer.get::<dyn Other>().unwrap();
    let cases = [
        (other.add(1, "x".into()).wait().err(), false, "invalid type: string \"x\", expected u64"),
        (other.subtract().wait().err(), false, "the methods add, process"),
        (other.note(1).wait().err(), false, "notice note(u64), not request note(u64)"),
        (other.process().wait().err(), true, "expected a boolean"),
        (other.patience().wait().err(), true, "unknown field `nanos`"),
    ];
    for (error, ran, words) in cases {
        let error = error.unwrap();
        assert!(
            matches!(error, AskError::InvalidPayload { .. }) && error.was_delivered() == ran,
            "{error:?}"
        );
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
#[ignore = "needs nats-server"]
fn a_value_that_cannot_cross_whole_fails_alone() {
    let server = Server::start(&[]);
    let _exporter = exporting(server.builder("a"));
    let (_importer, calc) = importing(server.builder("b"));
    let cases = [
        (calc.repeat("x".repeat(1 << 20), 0).wait().err(), false, "has room for 1047552"),
        (calc.repeat("x".into(), 1 << 20).wait().err(), true, "its reply cannot cross"),
        (calc.invert(Some(Some(f64::NAN))).wait().err(), false, "JSON has no NaN"),
        (calc.invert(Some(Some(0.0))).wait().err(), true, "JSON has no inf"),
        (calc.invert(Some(None)).wait().err(), false, "`Some(None)`"),
    ];
    for (error, ran, words) in cases {
        let error = error.unwrap();
        assert!(error.was_delivered() == ran && error.to_string().contains(words), "{error:?}");
    }
    assert_eq!(calc.repeat("null".repeat(261_000), 1).wait().unwrap().len(), 1_044_000);
}

#[test]
#[ignore = "needs nats-server"]
fn notices_wait_for_a_late_or_full_provider_and_a_close_hands_them_over() {
    let server = Server::start(&[]);
    let (importer, calc) = importing(with(Settings { timeout: SHORT * 5, ..server.settings("b") }));
    (0..20).for_each(|number| calc.note(number).send().unwrap());
    let (exporter, seen, gate) = exporting(server.builder("a").mailbox("machine", 2));
    // Three refusals take longer than the importer would wait for an exporter that was not there.
    eventually(|| exporter.stats()["machine"].waited > SHORT * 7);
    assert!(importer.stats()["import-calc"].queued > 10);
    gate.open();
    importer.close().unwrap();
    exporter.close().unwrap();
    assert_eq!(seen.all(), Vec::from_iter(0..20));
}

#[test]
#[ignore = "needs nats-server"]
fn notices_that_find_no_exporter_are_counted_and_fail_the_close() {
    let (server, sink) = (Server::start(&[]), Sink::open());
    let (importer, calc) = importing(
        with(Settings { timeout: SHORT * 2, ..server.settings("b") }).plugin(sink.clone()),
    );
    (0..300).for_each(|number| calc.note(number).send().unwrap());
    let error = importer.close().unwrap_err().to_string();
    assert!(error.contains("notices were not acknowledged"), "{error}");
    assert_eq!(importer.stats()["import-calc"].failed, 300);
    assert!(sink.log.mentions(&["`note` failed", "not delivered: no engine exports"]));
}

#[test]
#[ignore = "needs nats-server"]
fn an_engine_cannot_export_what_it_imports() {
    let server = Server::start(&[]);
    let builder = server.builder("a").import::<dyn Calc>("calc").export::<dyn Calc>("calc");
    let error = builder.start().unwrap_err().to_string();
    assert!(error.contains("round for ever"), "{error}");
}

#[test]
#[ignore = "needs nats-server"]
fn an_exporter_takes_no_requests_while_its_provider_is_away() {
    let server = Server::start(&[]);
    let (_staying, (ghost, ..)) = (exporting(server.builder("a")), exporting(server.builder("b")));
    let (_importer, calc) = importing(server.builder("c"));
    ghost.remove_plugin("machine").unwrap();
    eventually(|| (0..64).all(|_| calc.add(1, 1).wait().is_ok()));
    ghost.add::<Machine>().unwrap();
    eventually(|| calc.add(1, 1).wait().is_ok() && ghost.stats()["machine"].handled > 0);
}

#[test]
#[ignore = "needs nats-server"]
fn a_close_does_not_wait_out_every_notice_to_a_silent_exporter() {
    let server = Server::start(&[]);
    let bare = Bare::new(&server);
    let _silent = bare.subscribe("ek.call.calc.*");
    let (importer, calc) = importing(with(Settings { timeout: SHORT * 2, ..server.settings("b") }));
    (0..100).for_each(|number| calc.note(number).send().unwrap());
    let error = importer.close().unwrap_err().to_string();
    assert!(
        error.contains("notices were not acknowledged") && !error.contains("unhandled"),
        "{error}"
    );
}

#[test]
#[ignore = "needs nats-server"]
fn an_exporter_starts_and_drains_while_an_operator_listens_to_everything() {
    let server = Server::start(&[]);
    let bare = Bare::new(&server);
    let _everything = bare.subscribe(">");
    let (exporter, _, gate) = exporting(server.builder("a"));
    let (_importer, calc) = importing(server.builder("b"));
    calc.note(1).send().unwrap();
    gate.await_arrivals(1);
    let sum = begun(calc.add(1, 2));
    eventually(|| exporter.stats()["machine"].queued == 2);
    std::thread::scope(|scope| {
        scope.spawn(|| exporter.close().unwrap());
        std::thread::sleep(BRIEFLY);
        gate.open();
    });
    assert_eq!(block_on(sum), Ok(3));
}
