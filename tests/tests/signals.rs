//! Signals are the whole process's, so each scenario runs in a process of its own: this binary
//! again, with the scenario's name in its environment.
#![cfg(target_os = "linux")]

use std::ffi::c_int;
use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use ek_core::prelude::*;
use ek_core::reactor::{EventLoop, Mode, Signal};
use ek_tests::*;
use rustix::process::{Pid, Signal as Raw, getpid, kill_process};

struct Scenario(Child, Lines<BufReader<ChildStdout>>);

/// In the test, starts the scenario. In the process that this starts, runs it.
fn scenario(body: impl FnOnce()) -> Scenario {
    if std::env::var_os("EK_SCENARIO").is_some() {
        body();
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env("EK_SCENARIO", "1");
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    Scenario(child, lines)
}

impl Scenario {
    #[track_caller]
    fn says(mut self, words: &str) -> Self {
        assert!(self.1.any(|line| line.unwrap().ends_with(words)), "it never said {words:?}");
        self
    }

    fn gets(self, signal: Raw) -> Self {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
        self
    }

    fn ends(mut self) -> ExitStatus {
        eventually(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn raise(signal: Raw) {
    kill_process(getpid(), signal).unwrap();
}

fn listen(event_loop: &mut EventLoop, signal: Signal) -> ek_core::reactor::SourceId {
    event_loop.add_signal(signal, |_, _| Ok(())).unwrap()
}

/// The line of `/proc` status that lists the signals of one kind.
fn mask(status: &str, kind: &str) -> String {
    status.lines().find(|line| line.starts_with(kind)).unwrap().to_owned()
}

#[test]
fn every_loop_hears_a_signal_though_other_threads_came_first_and_children_are_unaffected() {
    let scenario = scenario(|| {
        (0..4).for_each(|_| drop(std::thread::spawn(|| std::thread::sleep(PATIENCE))));
        let child = || {
            String::from_utf8(Command::new("cat").arg("/proc/self/status").output().unwrap().stdout)
                .unwrap()
        };
        let (before, mut loops) = (child(), [(); 2].map(|()| EventLoop::new().unwrap()));
        loops.iter_mut().for_each(|it| _ = listen(it, Signal::SIGUSR1));
        for _ in 0..20 {
            raise(Raw::USR1);
            loops.iter_mut().for_each(|it| assert_eq!(it.run(Some(PATIENCE)).unwrap(), 1));
        }
        assert_eq!(
            ["SigBlk", "SigIgn"].map(|it| mask(&child(), it)),
            ["SigBlk", "SigIgn"].map(|it| mask(&before, it))
        );
    });
    assert!(scenario.ends().success());
}

#[test]
fn a_signal_does_again_what_it_did_once_its_last_source_is_gone() {
    let scenario = scenario(|| {
        let mut event_loop = EventLoop::new().unwrap();
        let ids = [(); 2].map(|()| listen(&mut event_loop, Signal::SIGUSR1));
        event_loop.remove(ids[0]);
        raise(Raw::USR1);
        assert_eq!(event_loop.run(Some(PATIENCE)).unwrap(), 1);
        event_loop.remove(ids[1]);
        println!("removed");
        std::thread::sleep(PATIENCE);
    });
    assert_eq!(scenario.says("removed").gets(Raw::USR1).ends().signal(), Some(libc::SIGUSR1));
}

#[test]
fn a_signal_that_interrupts_the_wait_is_no_error() {
    let scenario = scenario(|| {
        let (mut handling, mut waiting) = (EventLoop::new().unwrap(), EventLoop::new().unwrap());
        listen(&mut handling, Signal::SIGUSR2);
        #[expect(unsafe_code, reason = "only `pthread_kill` aims a signal at one thread")]
        // SAFETY: this thread outlives the one that signals it.
        let interrupt = unsafe {
            let this = libc::pthread_self();
            move || libc::pthread_kill(this, libc::SIGUSR2)
        };
        let handle = waiting.handle();
        let interrupter = std::thread::spawn(move || {
            (0..20).for_each(|_| {
                std::thread::sleep(BRIEFLY / 10);
                interrupt();
            });
            handle.exit();
        });
        assert_eq!((waiting.run(None).unwrap(), waiting.has_exited()), (0, true));
        interrupter.join().unwrap();
    });
    assert!(scenario.ends().success());
}

#[cfg(feature = "tokio")]
#[test]
fn it_lives_beside_tokios_handler_whichever_came_first() {
    use tokio::signal::unix::{SignalKind, signal};

    let scenario = scenario(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let (_inside, mut event_loop) = (runtime.enter(), EventLoop::new().unwrap());
        let early = signal(SignalKind::user_defined1()).unwrap();
        let ours = [Signal::SIGUSR1, Signal::SIGUSR2];
        let mut ids = ours.map(|it| listen(&mut event_loop, it));
        let mut theirs =
            [(Raw::USR1, early), (Raw::USR2, signal(SignalKind::user_defined2()).unwrap())];
        for listening in [true, false, true] {
            for (raw, stream) in &mut theirs {
                raise(*raw);
                runtime.block_on(stream.recv()).unwrap();
                assert_eq!(
                    event_loop.run(Some(if listening { PATIENCE } else { BRIEFLY })).unwrap(),
                    usize::from(listening)
                );
                assert_eq!(run_until_quiet(&mut event_loop), 0);
            }
            if listening {
                ids.into_iter().for_each(|id| _ = event_loop.remove(id))
            } else {
                ids = ours.map(|it| listen(&mut event_loop, it))
            }
        }
    });
    assert!(scenario.ends().success());
}

#[test]
fn each_of_many_signals_between_turns_is_a_callback() {
    let scenario = scenario(|| {
        let mut event_loop = EventLoop::new().unwrap();
        let ids = [(); 2].map(|()| listen(&mut event_loop, Signal::SIGUSR1));
        event_loop.set_mode(ids[1], Mode::Off).unwrap();
        (0..1000).for_each(|_| raise_here(libc::SIGUSR1));
        assert_eq!(run_until_quiet(&mut event_loop), 1000);
        listen(&mut event_loop, Signal::SIGUSR1);
        event_loop.set_mode(ids[1], Mode::On).unwrap();
        assert_eq!(run_until_quiet(&mut event_loop), 1000);
    });
    assert!(scenario.ends().success());
}

fn run_until_quiet(event_loop: &mut EventLoop) -> usize {
    let turns = std::iter::repeat_with(|| event_loop.run(Some(Duration::ZERO)).unwrap());
    turns.take_while(|&callbacks| callbacks > 0).sum()
}

/// The handler has run when this returns.
fn raise_here(signal: c_int) {
    #[expect(unsafe_code, reason = "`kill` may deliver it to another thread, and later")]
    // SAFETY: it touches no memory.
    let outcome = unsafe { libc::raise(signal) };
    assert_eq!(outcome, 0);
}

static FOREIGN_CALLS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn foreign(_: c_int) {
    FOREIGN_CALLS.fetch_add(1, SeqCst);
}

/// Installs [`foreign`] if given its flags. Returns the flags that the signal had.
#[expect(unsafe_code, reason = "`sigaction` has no safe form")]
fn foreign_action(signal: c_int, flags: Option<c_int>) -> c_int {
    // SAFETY: all zeroes is a valid `sigaction`, and the handler is async-signal-safe.
    unsafe {
        let [mut new, mut old] = [std::mem::zeroed::<libc::sigaction>(); 2];
        new.sa_sigaction = foreign as extern "C" fn(c_int) as libc::sighandler_t;
        new.sa_flags = flags.unwrap_or(0);
        let new = if flags.is_some() { &raw const new } else { std::ptr::null() };
        assert_eq!(libc::sigaction(signal, new, &raw mut old), 0);
        old.sa_flags
    }
}

#[test]
fn an_earlier_handler_keeps_its_flags() {
    let scenario = scenario(|| {
        let wanted = libc::SA_ONSTACK | libc::SA_NOCLDSTOP;
        foreign_action(libc::SIGCHLD, Some(wanted));
        let mut event_loop = EventLoop::new().unwrap();
        listen(&mut event_loop, Signal::SIGCHLD);
        assert_eq!(foreign_action(libc::SIGCHLD, None) & (wanted | libc::SA_RESTART), wanted);
    });
    assert!(scenario.ends().success());
}

#[test]
fn a_source_that_is_added_after_a_handler_that_calls_no_other_is_heard() {
    let scenario = scenario(|| {
        let mut event_loop = EventLoop::new().unwrap();
        let first = listen(&mut event_loop, Signal::SIGUSR1);
        foreign_action(libc::SIGUSR1, Some(0));
        let second = listen(&mut event_loop, Signal::SIGUSR1);
        raise_here(libc::SIGUSR1);
        assert_eq!((run_until_quiet(&mut event_loop), FOREIGN_CALLS.load(SeqCst)), (2, 1));
        assert!(event_loop.remove(first) && event_loop.remove(second));
        raise_here(libc::SIGUSR1);
        listen(&mut event_loop, Signal::SIGUSR1);
        raise_here(libc::SIGUSR1);
        assert_eq!((run_until_quiet(&mut event_loop), FOREIGN_CALLS.load(SeqCst)), (1, 3));
    });
    assert!(scenario.ends().success());
}

#[test]
fn a_pool_takes_no_descriptors_for_its_signals() {
    let scenario = scenario(|| {
        let before = descriptor_count();
        let builder = quiet().plugin_with("daemon", |_| Ok(Daemon { hangs: false }));
        let engine = builder.pool("daemon", 300).start().unwrap();
        assert!(descriptor_count() < before + 20);
        raise(Raw::HUP);
        eventually(|| engine.stats()["daemon"].handled == 300);
    });
    assert!(scenario.ends().success());
}

#[plugin(manual)]
struct Daemon {
    hangs: bool,
}

#[handlers]
impl Daemon {
    #[on_signal(SIGHUP, SIGUSR1)]
    fn heard(&self, signal: Signal) {
        println!("heard {signal:?}");
    }

    #[on_stop]
    fn stop(&self) {
        println!("stopping");
        if self.hangs {
            std::thread::sleep(PATIENCE * 2);
        }
    }
}

fn run_daemon(hangs: bool) {
    let engine = quiet().plugin(Daemon { hangs }).close_timeout(PATIENCE * 2).start().unwrap();
    let caught = || mask(&std::fs::read_to_string("/proc/self/status").unwrap(), "SigCgt");
    let before = caught();
    std::thread::scope(|scope| {
        scope.spawn(|| engine.run().unwrap());
        let both = 1 << (libc::SIGINT - 1) | 1 << (libc::SIGTERM - 1);
        let bits = |mask: &str| u64::from_str_radix(&mask[8..], 16).unwrap() & both;
        assert_eq!(bits(&before), 0);
        eventually(|| bits(&caught()) == both);
        println!("running");
    });
}

#[test]
fn a_plugin_gets_its_signals_and_run_closes_cleanly_on_sigint_or_sigterm() {
    for signal in [Raw::INT, Raw::TERM] {
        let daemon = scenario(|| run_daemon(false)).says("running");
        let daemon =
            daemon.gets(Raw::HUP).says("heard SIGHUP").gets(Raw::USR1).says("heard SIGUSR1");
        assert!(daemon.gets(signal).says("stopping").ends().success());
    }
}

#[test]
fn the_builders_run_drains_after_a_signal_that_came_during_the_start() {
    let scenario = scenario(|| {
        let early = Puppet::default().starting(|ctx| {
            raise(Raw::TERM);
            Ok(ctx.me().note(7).send()?)
        });
        let seen = early.seen.clone();
        quiet().plugin(early).plugin(Daemon { hangs: false }).run().unwrap();
        println!("handled {:?}", seen.all());
    });
    assert!(scenario.says("stopping").says("handled [7]").ends().success());
}

#[test]
fn a_second_signal_ends_the_process_at_once() {
    let daemon = scenario(|| run_daemon(true)).says("running").gets(Raw::TERM).says("stopping");
    assert_eq!(daemon.gets(Raw::INT).ends().signal(), Some(libc::SIGINT));
}

#[test]
fn an_engine_leaves_signals_alone_unless_asked_and_after_it_has_closed() {
    let scenario = scenario(|| {
        let asked = quiet().plugin(Daemon { hangs: false }).handle_signals().start().unwrap();
        raise(Raw::TERM);
        asked.run().unwrap();
        let _not_asked = quiet().plugin(Daemon { hangs: false }).start().unwrap();
        println!("running");
        std::thread::sleep(PATIENCE);
    });
    assert_eq!(scenario.says("running").gets(Raw::TERM).ends().signal(), Some(libc::SIGTERM));
}

/// Panics at SIGUSR1. Its second start raises SIGHUP, and so does its stop.
#[plugin(manual, on_panic = restart)]
#[derive(Default)]
struct Fragile;

#[handlers]
impl Fragile {
    #[on_start]
    fn start(&self) {
        static STARTED: std::sync::OnceLock<()> = std::sync::OnceLock::new();
        if STARTED.set(()).is_err() {
            raise(Raw::HUP);
        }
    }

    #[on_signal(SIGUSR1)]
    fn crash(&self) {
        panic!("on purpose");
    }

    #[on_signal(SIGHUP)]
    fn reload(&self, ctx: &Ctx<Self>) {
        ctx.request_close();
    }

    #[on_stop]
    fn stop(&self) {
        raise_here(libc::SIGHUP);
    }
}

#[test]
fn a_plugins_signal_waits_out_its_restart_spares_its_close_and_is_then_let_go() {
    let scenario = scenario(|| {
        let engine = quiet().with::<Fragile>().start().unwrap();
        raise(Raw::USR1);
        engine.run().unwrap();
        println!("closed");
        std::thread::sleep(PATIENCE);
    });
    assert_eq!(scenario.says("closed").gets(Raw::HUP).ends().signal(), Some(libc::SIGHUP));
}
