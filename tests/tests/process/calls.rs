//! Mail to a child that is well, and from it.

use super::*;

#[test]
fn a_child_is_a_provider_like_any_other() {
    for program in workers() {
        let Host { engine, work, books, .. } = Host::of(program);
        assert_eq!(work.add(u64::MAX - 1, 1).wait().unwrap(), u64::MAX);
        assert_eq!(work.repeat("é\n\"😀\u{7}".into(), 2).wait().unwrap(), "é\n\"😀\u{7}".repeat(2));
        (0..300).for_each(|number| work.note(number).send().unwrap());
        engine.close().unwrap();
        assert_eq!(books.records.all(), numbers(0..300));

        let stats = engine.stats();
        let place = |name| stats.plugins.iter().position(|it| &*it.name == name).unwrap();
        assert!(place("books") < place("child"));
        assert_eq!(stats["child"].handled, 302);
    }
}

#[test]
fn the_graph_has_what_a_child_provides_uses_takes_and_publishes() {
    let child = Process::<Hired>::new(Program::new("nothing"));
    let graph = quiet().plugin(Books::default()).plugin_as("child", child).graph().mermaid();
    assert_says(graph, &["child", "dyn Work", "dyn Ledger", "Tick", "Tock"]);
}

#[test]
fn events_cross_both_ways_in_order_and_settle_waits_for_them() {
    for program in workers() {
        let host = Host::of(program);
        (0..5000).for_each(|number| host.engine.publish(tick(number)).send().unwrap());
        host.engine.settle().unwrap();
        assert_eq!(host.books.tocks.all(), numbers(0..5000));
        assert_eq!(host.engine.stats()["child"].handled, 5000);
    }
}

#[test]
fn mail_that_fails_in_the_child_is_logged_and_counted_and_fails_alone() {
    for program in workers() {
        let host = Host::of(program);
        for number in [0, UNLUCKY, 1] {
            host.engine.publish(tick(number)).send().unwrap();
        }
        host.work.note(UNLUCKY).send().unwrap();
        eventually(|| host.log.mentions(&["child", "that is unlucky"]));
        host.engine.settle().unwrap();
        let stats = host.engine.stats();
        assert_eq!((stats["child"].handled, stats["child"].failed), (2, 2));
        assert_eq!(host.books.tocks.all(), [0, 1]);
    }
}

#[test]
fn a_thread_of_the_child_may_publish_while_the_host_has_nothing_to_say() {
    for program in workers() {
        let host = Host::of(program);
        host.obey("stream");
        eventually(|| host.books.tocks.all().len() == 3000);
        assert_eq!(host.books.tocks.all(), numbers(0..3000));
    }
}

#[test]
fn what_a_child_publishes_as_it_stops_arrives() {
    for program in workers() {
        let host = Host::of(program.settings(json!({ "worker": { "farewell": 9 } })));
        host.engine.close().unwrap();
        assert_eq!(host.books.tocks.all(), [9]);
    }
}

#[test]
fn a_child_asks_for_a_close_only_when_its_plugin_does() {
    for program in workers() {
        let host = Host::of(program.clone());
        host.engine.replace("child", Process::<Hired>::new(program)).unwrap();
        assert!(!host.engine.close_request().is_stopped());
        host.obey("close");
        eventually(|| host.engine.close_request().is_stopped());
        host.engine.close().unwrap();
        assert_eq!(host.engine.stats()["child"].restarts, 0);
    }
}

#[test]
fn a_child_that_does_not_stop_cleanly_fails_the_close() {
    for program in workers() {
        let host = Host::of(with_motto(program, "no goodbyes"));
        assert_says(host.engine.close().unwrap_err(), &["child", "it will not say goodbye"]);
    }
}

#[test]
fn a_handler_that_fails_does_not_end_the_child() {
    for program in workers() {
        let host = Host::of(program);
        let id = host.obey("id");
        let error = host.work.obey("dance".into()).wait().unwrap_err();
        assert!(error.was_delivered());
        assert_says(error, &["it does not know dance"]);
        assert_eq!(host.obey("id"), id);
    }
}

#[test]
fn what_a_child_prints_is_logged_and_its_input_is_empty() {
    for program in workers() {
        let host = Host::of(program);
        host.obey("print");
        assert_eq!(host.obey("read"), "");
        host.engine.close().unwrap();
        assert!(host.log.mentions(&["child", "answer - on stdout"]), "{:?}", host.log.all());
        assert!(host.log.mentions(&["child", "stderr"]) && !host.log.mentions(&["\x1b"]));
    }
}

#[test]
fn an_oversized_message_fails_alone() {
    for program in workers() {
        let host = Host::of(program.max_message_bytes(8192));
        let id = host.obey("id");
        let request = host.work.repeat("x".repeat(9000), 0).wait().unwrap_err();
        assert!(!request.was_delivered());
        assert_says(request, &["bytes as JSON"]);
        assert_says(host.work.repeat("x".into(), 9000).wait().unwrap_err(), &["bytes as JSON"]);
        for (number, size) in [(0, 5000), (1, 5000), (7, 9000), (2, 5000)] {
            host.engine.publish(Tick { number, padding: "x".repeat(size) }).send().unwrap();
        }
        assert_eq!(host.obey("id"), id);
        host.engine.settle().unwrap();
        assert_eq!(host.books.tocks.all(), [0, 1, 2]);
        assert_eq!(host.engine.stats()["child"].failed, 3);
    }
}

#[test]
fn a_large_message_crosses_whole() {
    for program in workers() {
        let text = "0123456789".repeat(100_000);
        assert!(Host::of(program).work.repeat(text.clone(), 2).wait().unwrap() == text.repeat(2));
    }
}

#[test]
fn a_slow_child_pushes_back() {
    for program in workers() {
        let builder =
            quiet().plugin_as("child", Process::<Hired>::new(program)).mailbox("child", 8);
        let host = Host::start(builder).unwrap();
        let _hung = begun(host.work.obey("hang".into()));
        let accepted = (0..100).take_while(|&it| host.work.note(it).try_send().is_ok()).count();
        assert!(accepted <= 8, "{accepted}");
        host.engine.close_within(BRIEFLY).unwrap_err();
    }
}

#[cfg(unix)]
#[test]
fn a_child_reaches_only_what_was_listed() {
    let host = Host::of(workers().remove(1));
    assert_says(host.obey("trespass"), &["invalid", "the contract has no `work.add`"]);
    host.engine.close().unwrap();
    assert!(host.log.mentions(&["child", "the contract has no event `tick`"]));
    assert!(host.books.tocks.all().is_empty());
}

fn waiter() -> (MainEngine, PatientRef) {
    let child = Process::<Waiter>::new(Program::new(CHILD).arg("waiter"));
    let engine = quiet().plugin(child).start().unwrap();
    let patient = engine.get::<dyn Patient>().unwrap();
    (engine, patient)
}

#[test]
fn a_reply_that_is_kept_for_later_holds_up_no_other_mail() {
    let (engine, patient) = waiter();
    let held: Vec<_> = (0..20).map(|_| begun(patient.hold())).collect();
    assert_eq!(patient.release(7).wait().unwrap(), 20);
    assert!(held.into_iter().all(|it| it.wait().unwrap() == 7));
    engine.close().unwrap();
}

#[test]
fn a_reply_that_is_still_kept_at_the_stop_fails_its_asker() {
    let (engine, patient) = waiter();
    let held = begun(patient.hold());
    let closed = engine.close();
    assert!(!matches!(held.wait().unwrap_err(), AskError::Timeout { .. }), "{closed:?}");
}

#[test]
fn a_child_in_rust_hears_its_own_events_once() {
    let (books, child) =
        (Books::default(), Process::<Echo>::new(Program::new(CHILD).arg("countdown")));
    let engine = quiet().plugin(books.clone()).plugin(child).start().unwrap();
    engine.publish(Tock(3)).send().unwrap();
    engine.close().unwrap();
    let mut tocks = books.tocks.all();
    tocks.sort();
    assert_eq!(tocks, [0, 1, 2, 3]);
}

#[cfg(unix)]
#[test]
fn a_fork_in_python_cannot_use_the_channel_and_can_be_terminated() {
    let host = Host::of(workers().remove(1));
    assert_eq!(host.obey("fork"), "1 -15");
    eventually(|| host.log.mentions(&["child", "a forked process"]));
}

#[cfg(unix)]
#[test]
fn a_thread_in_python_that_publishes_after_the_stop_gets_an_error() {
    let host = Host::of(workers().remove(1));
    host.obey("outstay");
    host.engine.close().unwrap();
    assert!(host.log.mentions(&["child", "the plugin has stopped"]));
}
