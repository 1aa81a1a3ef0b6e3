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
