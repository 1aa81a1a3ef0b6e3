//! The event loop on its own. What touches the whole process is in `signals.rs` and `resources.rs`.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use ek_core::BoxError;
use ek_core::reactor::{
    AsFd, BorrowedFd, Clock, EventLoop, Interest, Mode, Poll, Ready, Source, SourceId, Timer,
};
use ek_tests::*;

const NOW: Option<Duration> = Some(Duration::ZERO);

/// A socket that stays readable.
fn readable() -> (Socket, Socket) {
    let (reader, mut writer) = socket_pair();
    writer.write_all(b"x").unwrap();
    await_input(&reader);
    (reader, writer)
}

/// Not every system delivers over loopback before `write` returns.
fn await_input(socket: &Socket) {
    rustix::net::recv(socket, &mut [0], rustix::net::RecvFlags::PEEK).unwrap();
}

/// Adds a source that is always ready, and that records its name and then runs `then`.
fn busy(
    event_loop: &mut EventLoop,
    trace: &Trace,
    name: &'static str,
    mut then: impl FnMut(&mut EventLoop) -> Result<(), BoxError> + 'static,
) -> SourceId {
    let ((reader, writer), trace) = (readable(), trace.clone());
    let callback = move |event_loop: &mut EventLoop, _: &mut Socket, _| {
        let _open = &writer;
        trace.push(name);
        then(event_loop)
    };
    event_loop.add_io(reader, Interest::Read, callback).unwrap()
}

fn noting(
    trace: &Trace,
    name: &'static str,
) -> impl FnMut(&mut EventLoop) -> Result<(), BoxError> + use<> {
    let trace = trace.clone();
    move |_| {
        trace.push(name);
        Ok(())
    }
}

fn turns(event_loop: &mut EventLoop, count: usize) -> Vec<usize> {
    (0..count).map(|_| event_loop.run(NOW).unwrap()).collect()
}

fn run_until(event_loop: &mut EventLoop, done: impl Fn() -> bool) {
    while !done() {
        assert_ne!(event_loop.run(Some(PATIENCE)).unwrap(), 0, "nothing happened");
    }
}

#[test]
fn poll_is_level_triggered_and_follows_changes() {
    let ((ours, mut theirs), mut poll) = (socket_pair(), Poll::new().unwrap());
    let ours = poll.register(ours, 1, Interest::Read).unwrap();
    let ready = |poll: &mut Poll| {
        poll.wait(NOW)
            .unwrap()
            .map(|(token, it)| (token, it.readable, it.writable))
            .collect::<Vec<_>>()
    };
    assert_eq!(ready(&mut poll), []);
    theirs.write_all(b"x").unwrap();
    assert_eq!(poll.wait(Some(PATIENCE)).unwrap().count(), 1);
    assert_eq!([ready(&mut poll), ready(&mut poll)], [[(1, true, false)]; 2]);
    poll.reregister(&ours, 2, Interest::ReadWrite).unwrap();
    assert_eq!(ready(&mut poll), [(2, true, true)]);
    let _still_open = poll.deregister(ours).unwrap();
    assert_eq!(ready(&mut poll), []);
}

#[test]
fn a_source_of_your_own_accepts_connections_and_adds_more() {
    struct Acceptor(TcpListener);

    impl Source for Acceptor {
        fn fd(&self) -> BorrowedFd<'_> {
            self.0.as_fd()
        }

        fn dispatch(&mut self, event_loop: &mut EventLoop, _: Ready) -> Result<(), BoxError> {
            event_loop.add_io(
                self.0.accept()?.0,
                Interest::Read,
                |event_loop, stream, ready| {
                    if ready.writable {
                        event_loop.exit();
                        return Ok(stream.write_all(b"bye")?);
                    }
                    stream.read_exact(&mut [0; 2])?;
                    Ok(event_loop.set_interest(event_loop.current().unwrap(), Interest::Write)?)
                },
            )?;
            Ok(())
        }
    }

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.write_all(b"hi").unwrap();
    let mut event_loop = EventLoop::new().unwrap();
    event_loop.add_source(Acceptor(listener)).unwrap();
    event_loop.rloop().unwrap();
    assert!(event_loop.has_exited() && event_loop.run(NOW).is_err());
    drop(event_loop);
    assert_eq!(std::io::read_to_string(client).unwrap(), "bye");
}

#[test]
fn smaller_priorities_run_first_and_equals_take_turns() {
    let (mut event_loop, trace) = (EventLoop::new().unwrap(), Trace::default());
    for (name, priority) in [("last", 5), ("equal", 0), ("first", -5), ("equal too", 0)] {
        let id = busy(&mut event_loop, &trace, name, |_| Ok(()));
        event_loop.set_priority(id, priority).unwrap();
    }
    let mut timer = noting(&trace, "timer");
    let id = event_loop.add_timer(Timer::after(Duration::ZERO), move |it, _| timer(it)).unwrap();
    event_loop.set_priority(id, -1).unwrap();
    assert_eq!(turns(&mut event_loop, 2), [5, 4]);
    let order: Vec<_> = trace.all().iter().map(|name| name.replace(" too", "")).collect();
    assert_eq!(order.join(" "), "first timer equal equal last first equal equal last");
    assert_eq!(trace.all().iter().filter(|name| *name == "equal too").count(), 2);
}

#[test]
fn sources_are_on_off_or_one_shot() {
    let (mut event_loop, trace) = (EventLoop::new().unwrap(), Trace::default());
    let id = busy(&mut event_loop, &trace, "a", |_| Ok(()));
    for (mode, dispatched) in
        [(Mode::Off, [0, 0]), (Mode::OneShot, [1, 0]), (Mode::On, [1, 1]), (Mode::OneShot, [1, 0])]
    {
        event_loop.set_mode(id, mode).unwrap();
        assert_eq!(turns(&mut event_loop, 2), dispatched);
    }
    assert_eq!(event_loop.mode(id), Some(Mode::Off));
    assert_eq!(
        (event_loop.remove(id), event_loop.remove(id), event_loop.mode(id)),
        (true, false, None)
    );
    assert!(event_loop.set_mode(id, Mode::On).is_err());
}

#[test]
fn a_source_that_is_off_does_not_wake_the_loop_when_its_peer_hangs_up() {
    let (mut event_loop, (reader, _)) = (EventLoop::new().unwrap(), socket_pair());
    let id = event_loop.add_io(reader, Interest::Read, |_, _, _| Ok(())).unwrap();
    event_loop.set_mode(id, Mode::Off).unwrap();
    let begun = Instant::now();
    assert_eq!(event_loop.run(Some(BRIEFLY)).unwrap(), 0);
    assert!(begun.elapsed() >= BRIEFLY);
}

#[test]
fn a_rate_limit_rests_a_source_and_then_lets_it_go_on() {
    let (mut event_loop, trace) = (EventLoop::new().unwrap(), Trace::default());
    let id = busy(&mut event_loop, &trace, "a", |_| Ok(()));
    event_loop.set_rate_limit(id, 3, PATIENCE).unwrap();
    assert_eq!(turns(&mut event_loop, 5), [1, 1, 1, 0, 0]);
    event_loop.set_rate_limit(id, 1, BRIEFLY).unwrap();
    let begun = Instant::now();
    run_until(&mut event_loop, || trace.all().len() == 6);
    assert!(begun.elapsed() >= 2 * BRIEFLY);
}

#[cfg(unix)]
#[test]
fn a_reused_descriptor_never_gets_its_predecessors_event() {
    use std::os::fd::OwnedFd;

    let (mut event_loop, trace) = (EventLoop::new().unwrap(), Trace::<String>::default());
    let add = |event_loop: &mut EventLoop, fd: &Rc<OwnedFd>, trace: &Trace, name| {
        let mut note = noting(trace, name);
        event_loop.add_io(fd.clone(), Interest::Read, move |it, _, _| note(it))
    };
    let ((old, _writer), (empty, _empty_writer)) = (readable(), socket_pair());
    let (mut fd, inner) = (Rc::new(OwnedFd::from(old)), trace.clone());
    let victim = add(&mut event_loop, &fd, &trace, "old").unwrap();
    let replacer = busy(&mut event_loop, &trace, "replacer", move |event_loop| {
        assert!(event_loop.remove(event_loop.current().unwrap()) && event_loop.remove(victim));
        // The same number, and the same place in the loop, now stand for a socket that is empty.
        rustix::io::dup2(&empty, Rc::get_mut(&mut fd).unwrap())?;
        Ok(add(event_loop, &fd, &inner, "new").map(drop)?)
    });
    event_loop.set_priority(replacer, -1).unwrap();
    assert_eq!((turns(&mut event_loop, 2), trace.all()), (vec![1, 0], vec!["replacer".to_owned()]));
}

#[test]
fn a_callback_that_fails_or_panics_switches_off_its_own_source_only() {
    let (mut event_loop, trace, failures) =
        (EventLoop::new().unwrap(), Trace::default(), Trace::<(SourceId, String)>::default());
    let report = failures.clone();
    event_loop.on_failure(move |failure| report.push((failure.source_id, failure.reason)));
    let failing = busy(&mut event_loop, &trace, "failing", |it| Ok(it.run(NOW).map(drop)?));
    let panicking = busy(&mut event_loop, &trace, "panicking", |_| panic!("boom"));
    event_loop.set_priority(panicking, 1).unwrap();
    busy(&mut event_loop, &trace, "sound", |_| Ok(()));
    assert_eq!(turns(&mut event_loop, 2), [3, 1]);
    assert_eq!(
        failures.all(),
        [(failing, "the loop is already running".into()), (panicking, "it panicked: boom".into())]
    );
    event_loop.set_mode(panicking, Mode::On).unwrap();
    assert_eq!(turns(&mut event_loop, 2), [2, 1]);
}

#[test]
fn what_cannot_be_watched_is_refused() {
    let mut event_loop = EventLoop::new().unwrap();
    #[cfg(target_os = "linux")]
    {
        let file =
            event_loop.add_io(tempfile::tempfile().unwrap(), Interest::Read, |_, _, _| Ok(()));
        assert!(file.unwrap_err().to_string().contains("a regular file"));
    }
    assert!(event_loop.add_timer(Timer::every(Duration::ZERO), |_, _| Ok(())).is_err());
    let error = event_loop.add_path("/no/such/directory/file", |_, _| Ok(())).unwrap_err();
    assert!(error.to_string().contains("/no/such/directory/file"));
    assert_eq!(format!("{event_loop:?}"), "EventLoop { sources: 0, .. }");
}

#[test]
fn defer_post_and_exit_callbacks() {
    let (mut event_loop, trace) = (EventLoop::new().unwrap(), Trace::default());
    event_loop.add_post(noting(&trace, "post")).unwrap();
    event_loop.add_exit(noting(&trace, "exit")).unwrap();
    let early = event_loop.add_exit(noting(&trace, "early exit")).unwrap();
    event_loop.set_priority(early, -1).unwrap();
    assert_eq!(turns(&mut event_loop, 1), [0]);
    let once = event_loop.add_defer(noting(&trace, "defer")).unwrap();
    assert_eq!((event_loop.run(None).unwrap(), event_loop.mode(once)), (2, None));
    event_loop
        .add_defer(|event_loop| {
            event_loop.exit();
            Ok(())
        })
        .unwrap();
    event_loop.add_defer(noting(&trace, "too late")).unwrap();
    event_loop.rloop().unwrap();
    assert_eq!(trace.all(), ["defer", "post", "early exit", "exit"]);
}

#[test]
fn another_thread_can_wake_it_and_end_it() {
    let mut event_loop = EventLoop::new().unwrap();
    let (waking, ending) = (event_loop.handle(), event_loop.handle());
    std::thread::spawn(move || waking.wake());
    assert_eq!(event_loop.run(None).unwrap(), 0);
    std::thread::spawn(move || ending.exit());
    event_loop.rloop().unwrap();
    assert!(event_loop.has_exited());
}

#[test]
fn timers_fire_on_every_clock_in_order_and_never_early() {
    for clock in [Clock::Monotonic, Clock::Realtime, Clock::Boottime] {
        let (mut event_loop, fired, begun) =
            (EventLoop::new().unwrap(), Trace::<u32>::default(), Instant::now());
        let add = |event_loop: &mut EventLoop, timer: Timer, steps: u32| {
            let fired = fired.clone();
            let note = move |_: &mut EventLoop, _| {
                fired.push(if begun.elapsed() >= BRIEFLY * steps { steps } else { 99 });
                Ok(())
            };
            event_loop.add_timer(timer.on(clock), note).unwrap()
        };
        let ids = [1, 2, 3].map(|steps| add(&mut event_loop, Timer::after(BRIEFLY * steps), steps));
        add(&mut event_loop, Timer::at(SystemTime::UNIX_EPOCH), 0);
        add(&mut event_loop, Timer::after(Duration::MAX), 9);
        event_loop.remove(ids[1]);
        run_until(&mut event_loop, || fired.all().len() == 3);
        assert_eq!(
            (fired.all(), event_loop.mode(ids[0]), turns(&mut event_loop, 1)),
            (vec![0, 1, 3], None, vec![0])
        );
    }
}

#[test]
fn a_repeating_timer_keeps_to_its_grid_and_counts_what_it_missed() {
    let (period, mut event_loop) = (Duration::from_millis(2), EventLoop::new().unwrap());
    let (periods, calls) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(0)));
    let (counted, called, before) = (periods.clone(), calls.clone(), Instant::now());
    let slow = move |_: &mut EventLoop, tick: ek_core::reactor::Tick| {
        counted.set(counted.get() + 1 + tick.missed as u32);
        called.set(called.get() + 1);
        std::thread::sleep(period * 5 / 2);
        Ok(())
    };
    event_loop.add_timer(Timer::every(period), slow).unwrap();
    let after = Instant::now();
    run_until(&mut event_loop, || calls.get() == 20);
    let due_by_now = after.elapsed();
    run_until(&mut event_loop, || calls.get() == 21);
    assert!(
        period * periods.get() <= before.elapsed() && period * (periods.get() + 1) > due_by_now
    );
}

#[test]
fn a_child_is_reported_and_reaped_whether_or_not_it_has_exited_already() {
    let (mut event_loop, codes) = (EventLoop::new().unwrap(), Trace::<Option<i32>>::default());
    let (mut gone, mut waiting) = (child_that_exits(3), child_that_exits(4));
    gone.wait().unwrap();
    let (writer, id) = (waiting.stdin.take(), waiting.id());
    for child in [gone, waiting] {
        let codes = codes.clone();
        event_loop
            .add_child(child, move |_, status| {
                codes.push(status.code());
                Ok(())
            })
            .unwrap();
    }
    assert_eq!(turns(&mut event_loop, 2), [1, 0]);
    drop(writer);
    run_until(&mut event_loop, || codes.all().len() == 2);
    assert_eq!(codes.all(), [Some(3), Some(4)]);
    assert!(!std::fs::exists(format!("/proc/{id}")).unwrap());
}

#[test]
fn a_socket_that_can_be_read_and_written_is_one_callback() {
    let (mut event_loop, (ours, _theirs)) = (EventLoop::new().unwrap(), readable());
    let seen = Trace::<(bool, bool)>::default();
    let noted = seen.clone();
    let note = move |_: &mut EventLoop, _: &Socket, ready: Ready| {
        noted.push((ready.readable, ready.writable));
        Ok(())
    };
    event_loop.add_fixed_io(ours, Interest::ReadWrite, note).unwrap();
    eventually(|| {
        assert_eq!(event_loop.run(Some(PATIENCE)).unwrap(), 1);
        seen.all().contains(&(true, true))
    });
}

#[test]
fn the_exit_of_a_child_that_was_removed_is_not_given_to_the_next_source() {
    let (mut event_loop, mut child) = (EventLoop::new().unwrap(), child_that_exits(0));
    let (input, output) = (child.stdin.take(), child.stdout.take().unwrap());
    let id = event_loop.add_child(child, |_, _| Ok(())).unwrap();
    assert_eq!(event_loop.run(NOW).unwrap(), 0);
    drop(input);
    std::io::read_to_string(output).unwrap();
    // Its output closes a moment before it has exited.
    std::thread::sleep(10 * BRIEFLY);
    event_loop.remove(id);
    event_loop.add_timer(Timer::after(PATIENCE), |_, _| Ok(())).unwrap();
    assert_eq!(event_loop.run(Some(BRIEFLY)).unwrap(), 0);
}
