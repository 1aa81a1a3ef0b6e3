use ek_core::prelude::*;
use ek_tests::*;

#[test]
fn it_names_a_stuck_handler_and_whom_it_waits_for_while_it_is_stuck() {
    let builder = quiet().alarm_after(BRIEFLY).mailbox("b", 1);
    let Stage { engine, puppets: [a, b, c], witness, .. } = stage(builder, ["a", "b", "c"]);
    let gate = b.held();
    let (asked, told) = (b.clone(), b.clone());
    a.starts(move |_| asked.echo(1).wait());
    eventually(|| engine.stats()["b"].queued == 2);
    c.starts(move |_| told.note(2).send());

    for words in [
        ["ERROR b: has been stuck", "in `go`"],
        ["ERROR a: has been stuck", "in `go`, waiting for a reply from `b`"],
        ["ERROR c: has been stuck", "in `go`, waiting for room in `b`"],
    ] {
        eventually(|| witness.log.mentions(&words));
    }
    gate.open();
    engine.close().unwrap();
    assert_eq!(witness.log.all().iter().filter(|it| it.contains("b: has been stuck")).count(), 1);
}

#[test]
fn it_wakes_from_an_idle_spell() {
    let Stage { engine: _engine, puppets: [a], witness, .. } =
        stage(quiet().alarm_after(BRIEFLY), ["a"]);
    // Long enough for it to have gone to sleep; if it has not, the test still holds.
    std::thread::sleep(BRIEFLY * 5);
    let gate = a.held();
    eventually(|| witness.log.mentions(&["a: has been stuck"]));
    gate.open();
}

#[plugin(manual, keyed = u32)]
#[derive(Default)]
struct Crowd;

#[handlers]
impl Crowd {
    #[on_notice]
    async fn hang(&self) {
        std::future::pending().await
    }
}

#[test]
fn many_stuck_keys_are_reported_together() {
    let Stage { engine, witness, .. } = stage(quiet().with::<Crowd>().alarm_after(BRIEFLY), []);
    let crowd = engine.get::<Crowd>().unwrap();
    (0..100).for_each(|key| crowd.at(key).hang().send().unwrap());
    eventually(|| witness.log.mentions(&["crowd", "more keys"]));
    let undone = undone(engine.close_within(BRIEFLY));
    assert!(undone.len() < 12 && undone.iter().any(|it| it.contains("92 more keys")), "{undone:?}");
    assert!(witness.log.mentions(&["`close_timeout`"]));
}

#[test]
fn a_producer_that_holds_a_close_up_is_named_meanwhile() {
    let Stage { engine, puppets: [a], witness, .. } = stage(quiet().alarm_after(BRIEFLY), ["a"]);
    let gate = Gate::default();
    let blocked = gate.clone();
    a.does(|ctx| {
        ctx.spawn(move |_| {
            blocked.pass();
            Ok(())
        })
    });
    gate.await_arrivals(1);
    let closer = std::thread::spawn(move || engine.close_within(2 * PATIENCE));
    eventually(|| witness.log.mentions(&["a:", "producer", "`is_stopped`"]));
    gate.open();
    closer.join().unwrap().unwrap();
}
