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
fn a_child_that_cannot_start_again_is_quarantined_until_it_is_revived() {
    let needed = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let host = Host::of(workers().remove(0).settings(json!({ "worker": { "needs": *needed } })));
    std::fs::remove_file(&needed).unwrap();
    host.work.obey("exit".into()).wait().unwrap_err();
    host.work.add(1, 2).wait().unwrap_err();
    eventually(|| host.engine.state("child") == Some(PluginState::Quarantined));
    std::fs::write(&needed, "").unwrap();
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

#[test]
fn queued_mail_outlasts_a_quarantine_inside_the_child() {
    let host = Host::of(workers().remove(0));
    let _nap = begun(host.work.obey("nap".into()));
    for number in [UNLUCKY; 3].into_iter().chain(0..200) {
        host.work.note(number).send().unwrap();
    }
    host.engine.settle().unwrap();
    assert_eq!(host.books.records.all(), numbers(0..200));
    assert_eq!(host.engine.stats()["child"].restarts, 1);
}

#[test]
fn a_crash_in_the_drain_fails_the_close() {
    for program in workers() {
        let builder =
            quiet().plugin_as("child", Process::<Hired>::new(program)).plugin(Puppet::default());
        let host = Host::start(builder).unwrap();
        let work = host.work.clone();
        let puppet = host.engine.get::<Puppet>().unwrap();
        let _asked = puppet.starts(move |ctx| {
            eventually(|| ctx.is_closing());
            work.obey("exit".into()).wait().unwrap_err();
            work.add(1, 2).wait().unwrap();
        });
        let closed = host.engine.close();
        assert_says(closed.unwrap_err(), &["child", ": 3"]);
    }
}

#[test]
fn a_close_waits_for_the_child_to_exit_and_fails_if_that_does() {
    let host = Host::of(Program::new(CHILD).arg("lingerer").arg("5"));
    assert_says(host.engine.close().unwrap_err(), &["child", ": 5"]);
    assert!(host.log.mentions(&["it has tidied up"]));
}

#[cfg(unix)]
#[test]
fn a_crash_is_seen_though_another_process_has_the_channel() {
    let host = Host::of(workers().remove(1));
    assert_says(host.work.obey("leave a daemon".into()).wait().unwrap_err(), &[": 4"]);
}

#[test]
fn a_hung_child_is_started_again_after_its_call_timeout() {
    for program in workers() {
        let host = Host::of(program.call_timeout(30 * BRIEFLY));
        assert_says(
            host.work.obey("hang".into()).wait().unwrap_err(),
            &["did not answer within 900ms, and was killed"],
        );
        // On a busy machine even this may take too long.
        eventually(|| host.work.obey("id".into()).wait().is_ok());
    }
}
