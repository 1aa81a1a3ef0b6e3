//! Swapping one executable for another, under load.

use super::*;

/// Runs `change` while notes and ticks flow, and checks that each arrived once and in order.
fn under_load(host: &Host, change: impl FnOnce() + Send) {
    let sent = std::thread::scope(|scope| {
        let changing = scope.spawn(change);
        let numbers = (0..).take_while(|&number| number < 200 || !changing.is_finished());
        let send = |number| {
            host.work.note(number).send().unwrap();
            host.engine.publish(tick(number)).send().unwrap();
            assert_eq!(host.work.add(number, 1).wait().unwrap(), number + 1);
        };
        numbers.map(send).count() as u64
    });
    host.engine.close().unwrap();
    assert_eq!(host.books.records.all(), numbers(0..sent));
    assert_eq!(host.books.tocks.all(), numbers(0..sent));
}

#[test]
fn a_replacement_loses_nothing() {
    let host = Host::of(workers().remove(0));
    under_load(&host, || {
        for (round, program) in workers().into_iter().rev().cycle().take(4).enumerate() {
            let program = with_motto(program, &round.to_string());
            host.engine.replace("child", Process::<Hired>::new(program)).unwrap();
            assert_eq!(host.obey("motto"), round.to_string());
        }
    });
}

#[test]
fn the_old_program_stays_if_the_new_one_does_not_start() {
    let host = Host::of(with_motto(workers().remove(0), "old"));
    under_load(&host, || {
        for program in [Program::new("no-such-plugin"), Program::new(CHILD).arg("waiter")] {
            host.engine.replace("child", Process::<Hired>::new(program)).unwrap_err();
            assert_eq!(host.obey("motto"), "old");
        }
    });
}

#[test]
fn a_reload_swaps_the_child_that_the_file_names() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("host.toml");
    let write = |motto: &str| {
        let entry = "[[instances]]\nkey = 'child'\nconnect = 'job'\n[instances.params]";
        let params = format!("command = '{CHILD}'\nargs = ['worker']\nstart_timeout = '25s'");
        let text = format!("{entry}\n{params}\nsettings.worker.motto = '{motto}'\n");
        std::fs::write(&path, text).unwrap();
    };
    write("old");
    let host = Host::start(quiet().source::<Process<Hired>>("job").config_file(&path)).unwrap();
    under_load(&host, || {
        write("never");
        assert_says(host.engine.reload().unwrap_err(), &["it will not start"]);
        assert_eq!(host.obey("motto"), "old");
        write("new");
        assert_eq!(host.engine.reload().unwrap().replaced, ["child"]);
        assert_eq!(host.obey("motto"), "new");
    });
}
