//! Children that crash or hang.

use super::*;

/// Only Unix is sure to have no dialogue box for it.
#[cfg(unix)]
#[test]
fn the_host_carries_on_after_a_segfault() {
    for program in workers() {
        let host = Host::of(program);
        let id = host.obey("id");
        assert_says(host.work.obey("segfault".into()).wait().unwrap_err(), &["child", "SIGSEGV"]);
        assert_ne!(host.obey("id"), id);
        host.engine.close().unwrap();
    }
}

#[test]
fn a_crash_fails_only_what_was_in_flight_and_that_is_not_sent_again() {
    for program in workers() {
        let host = Host::of(program);
        let (nap, fatal) = ("nap".into(), "exit".into());
        let (_nap, fatal) = (begun(host.work.obey(nap)), begun(host.work.obey(fatal)));
        (0..50).for_each(|number| host.work.note(number).send().unwrap());
        let error = fatal.wait().unwrap_err();
        assert!(error.was_delivered());
        assert_says(error, &[": 3", "farewell, world"]);
        host.engine.settle().unwrap();
        assert_eq!(host.books.records.all(), [vec![UNLUCKY], numbers(0..50)].concat());
        assert_eq!(host.engine.stats()["child"].restarts, 1);
        host.engine.close().unwrap();
    }
}

#[test]
fn a_child_that_keeps_crashing_is_quarantined_until_it_is_revived() {
    let host = Host::of(workers().remove(0));
    let crashes =
        (0..20).take_while(|_| host.work.obey("exit".into()).wait().unwrap_err().was_delivered());
    assert!((2..20).contains(&crashes.count()));
    assert_eq!(host.engine.state("child"), Some(PluginState::Quarantined));
    host.engine.revive("child").unwrap();
    assert_eq!(host.work.add(1, 2).wait().unwrap(), 3);
}

#[test]
fn a_hung_child_is_named_and_then_killed_at_the_deadline() {
    for program in workers() {
        let builder = quiet().plugin_as("child", Process::<Hired>::new(program));
        let host = Host::start(builder.alarm_after(BRIEFLY)).unwrap();
        let _id = host.obey("id");
        let hung = begun(host.work.obey("hang".into()));
        eventually(|| host.log.mentions(&["child", "obey"]));
        assert_says(host.engine.close_within(BRIEFLY).unwrap_err(), &["child"]);
        assert!(hung.wait().is_err());
        #[cfg(unix)]
        eventually(|| !lifetime::exists(&_id));
    }
}
