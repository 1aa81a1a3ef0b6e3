use std::time::Duration;

use ek_core::RouteStats;

use crate::*;

fn counts(route: Option<&RouteStats>) -> [u64; 7] {
    let RouteStats { accepted, handled, failed, expired, dropped, dead, queued, .. } =
        *route.unwrap();
    [accepted, handled, failed, expired, dropped, dead, queued]
}

#[test]
fn each_route_has_its_share_of_every_count() {
    let engine = quiet().plugin(Puppet::default()).start().unwrap();
    let puppet = engine.get::<Puppet>().unwrap();
    let gate = puppet.held();
    (0..3).for_each(|n| puppet.note(n).send().unwrap());
    (0..300).for_each(|n| engine.publish(Ping(n)).send().unwrap());
    puppet.fail("no").send().unwrap();
    drop(begun(puppet.echo(1)));
    let stats = &engine.stats()["puppet"];
    assert_eq!(counts(stats.route("note")), [3, 0, 0, 0, 0, 0, 3]);
    assert_eq!(counts(stats.route("go")), [1, 0, 0, 0, 0, 0, 1]);

    gate.open();
    engine.settle().unwrap();
    let gate = puppet.held();
    puppet.note(3).send().unwrap();
    puppet.crash().send().unwrap();
    gate.open();
    engine.settle().unwrap();
    let stats = &engine.stats()["puppet"];
    assert_eq!(counts(stats.route("note")), [4, 3, 0, 0, 0, 1, 0]);
    assert_eq!(counts(stats.route("ping")), [300, 300, 0, 0, 0, 0, 0]);
    assert_eq!(counts(stats.route("fail")), [1, 0, 1, 0, 0, 0, 0]);
    assert_eq!(counts(stats.route("echo")), [1, 0, 0, 1, 0, 0, 0]);
    assert_eq!(counts(stats.route("go")), [2, 2, 0, 0, 0, 0, 0]);
    assert_eq!((stats.state, stats.peak), (PluginState::Quarantined, 305));
    assert!(stats.route("note").unwrap().latency.is_none());
}

#[test]
fn mail_on_one_route_takes_nothing_from_what_another_has_accepted() {
    let engine = quiet().plugin(Puppet::default()).start().unwrap();
    let puppet = engine.get::<Puppet>().unwrap();
    (0..3).for_each(|n| puppet.note(n).send().unwrap());
    std::thread::scope(|scope| {
        let flood =
            scope.spawn(|| (0..50_000).for_each(|n| engine.publish(Ping(n)).send().unwrap()));
        while !flood.is_finished() {
            assert_eq!(engine.stats()["puppet"].route("note").unwrap().accepted, 3);
        }
    });
}

#[test]
fn under_traffic_no_count_falls_and_no_more_is_queued_than_fits() {
    let engine = quiet().plugin(Puppet::default()).mailbox("puppet", 8).start().unwrap();
    let puppet = engine.get::<Puppet>().unwrap();
    let send = |n| {
        puppet.note(n).send().unwrap();
        engine.publish(Ping(n)).send().unwrap();
        puppet.fail("no").send().unwrap();
    };
    std::thread::scope(|scope| {
        let (flood, mut before) = (scope.spawn(|| (0..20_000).for_each(send)), [[0; 7]; 3]);
        while !flood.is_finished() {
            let stats = &engine.stats()["puppet"];
            let now = ["note", "ping", "fail"].map(|it| counts(stats.route(it)));
            for (now, before) in now.iter().zip(&before) {
                assert!((0..6).all(|at| now[at] >= before[at]), "{before:?}, then {now:?}");
            }
            assert_eq!(now.iter().map(|it| it[6]).sum::<u64>(), stats.queued);
            // One is in the handler's hands, and a broadcast that has waited may overdraw.
            assert!(stats.queued <= 10, "{} are queued", stats.queued);
            before = now;
        }
    });
}

#[test]
fn waits_for_room_and_handlers_are_timed() {
    let builder = quiet().plugin(Puppet::default()).mailbox("puppet", 1).measure_latency();
    let engine = builder.start().unwrap();
    let puppet = engine.get::<Puppet>().unwrap();
    let gate = puppet.held();
    puppet.note(1).send().unwrap();
    assert_eq!(engine.stats()["puppet"].waited, Duration::ZERO);
    assert!(puppet.note(2).timeout(BRIEFLY).send().is_err());
    gate.open();
    engine.settle().unwrap();
    let stats = &engine.stats()["puppet"];
    assert!(stats.waited >= BRIEFLY, "{:?}", stats.waited);
    let latency = stats.route("go").unwrap().latency.unwrap();
    assert!(latency.p50 >= BRIEFLY && latency.p50 <= latency.max, "{latency:?}");
    assert!(stats.route("echo").unwrap().latency.is_none());
    assert!(engine.stats().to_string().lines().next().unwrap().ends_with("max"));
}

#[test]
fn stats_print_as_a_table_and_serialise() {
    let engine = quiet().plugin(Puppet::default()).start().unwrap();
    engine.get::<Puppet>().unwrap().echo(1).wait().unwrap();
    let table = engine.stats().to_string();
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(
        lines[..2],
        [
            "plugin      state    accepted  handled  failed  expired  dropped  dead  queued  refused  tasks  peak  waited  restarts  version",
            "puppet      Running         1        1       0        0        0     0       0        0      0     1   0.0ns         0    0.1.0",
        ]
    );
    assert_eq!(
        lines[4],
        "  echo                      1        1       0        0        0     0       0"
    );

    let json = serde_json::to_value(engine.stats()).unwrap();
    let puppet = &json["plugins"][0];
    assert_eq!([&puppet["name"], &puppet["state"]], ["puppet", "Running"]);
    assert_eq!([&puppet["counts"]["handled"], &puppet["routes"][2]["handled"]], [1, 1]);
}
