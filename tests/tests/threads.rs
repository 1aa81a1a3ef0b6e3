//! Tests that count the process's threads, or refuse it new ones, and so take turns in a process of
//! their own.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ek_core::ek_event::EventEngine;
use ek_core::prelude::*;
use ek_tests::*;

/// How many more threads may be started.
static ALLOWANCE: AtomicUsize = AtomicUsize::new(usize::MAX);
static REFUSALS: AtomicUsize = AtomicUsize::new(0);

type Create = unsafe extern "C" fn(*mut c_void, *const c_void, *const c_void, *mut c_void) -> c_int;

/// Takes the place of libc's in this program. A real limit would not do: root is exempt from the
/// one on threads, and the one on memory also fails allocations.
#[expect(unsafe_code, reason = "it stands in for a C function")]
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut c_void,
    attributes: *const c_void,
    start: *const c_void,
    argument: *mut c_void,
) -> c_int {
    // The main thread is the harness, which starts one for each test.
    let is_harness = rustix::process::getpid().as_raw_pid() == thread_id();
    if !is_harness && ALLOWANCE.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_err() {
        REFUSALS.fetch_add(1, SeqCst);
        return libc::EAGAIN;
    }
    // SAFETY: the next symbol of this name is libc's function, which takes four pointers. Our
    // caller's conditions are its own.
    unsafe {
        let real = libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr());
        std::mem::transmute::<*mut c_void, Create>(real)(thread, attributes, start, argument)
    }
}

#[expect(unsafe_code, reason = "std does not give the kernel's id of a thread")]
fn thread_id() -> libc::pid_t {
    // SAFETY: it has no conditions.
    unsafe { libc::gettid() }
}

/// While this lives, only so many threads can be started.
struct Shortage;

impl Shortage {
    fn after(threads: usize) -> Self {
        REFUSALS.store(0, SeqCst);
        ALLOWANCE.store(threads, SeqCst);
        Self
    }

    fn was_felt(&self) -> bool {
        REFUSALS.load(SeqCst) > 0
    }
}

impl Drop for Shortage {
    fn drop(&mut self) {
        ALLOWANCE.store(usize::MAX, SeqCst);
    }
}

/// How many threads have a name that begins so.
fn threads_named(prefix: &str) -> usize {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let names =
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
    names.filter(|name| name.starts_with(prefix)).count()
}

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    eventually(|| threads_named("ek-") == 0);
    turn
}

/// A running engine with two workers and this many puppets.
fn crowd(count: usize) -> (MainEngine, Vec<PuppetRef>) {
    let names: Vec<_> = (0..count).map(|n| format!("p{n}")).collect();
    let builder =
        names.iter().fold(quiet().workers(2), |it, name| it.plugin_as(name, Puppet::default()));
    let engine = builder.start().unwrap();
    let puppets = names.iter().map(|name| engine.get_named::<Puppet>(name).unwrap()).collect();
    (engine, puppets)
}

/// Has each puppet wait at one gate.
fn block_all(puppets: &[PuppetRef]) -> Gate {
    let gate = Gate::default();
    for puppet in puppets {
        let inside = gate.clone();
        puppet.go(Box::new(move |_| inside.pass())).send().unwrap();
    }
    gate
}

#[test]
fn five_thousand_idle_plugins_need_no_thread_each() {
    let _alone = alone();
    let before = thread_count();
    let (engine, puppets) = crowd(5_000);
    puppets.iter().for_each(|puppet| assert_eq!(puppet.echo(1).wait(), Ok(1)));
    // A busy machine makes workers look blocked, so there may be spare ones for a while.
    eventually(|| thread_count() < before + 50);
    engine.close().unwrap();
}

#[test]
fn ten_thousand_tasks_in_flight_need_no_thread_each() {
    let _alone = alone();
    let before = thread_count();
    let (engine, puppets) = crowd(1);
    let (release, released) = futures::channel::oneshot::channel::<()>();
    let released = futures::FutureExt::shared(released);
    let begun = Trace::<u64>::default();
    let inside = begun.clone();
    puppets[0].does(move |ctx| {
        for number in 0..10_000u64 {
            let (begun, released) = (inside.clone(), released.clone());
            let task = async move {
                begun.push(number);
                released.await
            };
            ctx.task(task, |_, _, released| Ok(released?));
        }
    });
    eventually(|| begun.all().len() == 10_000);
    eventually(|| thread_count() < before + 50);
    assert_eq!(engine.stats()["p0"].tasks, 10_000);
    release.send(()).unwrap();
    engine.close().unwrap();
    assert_eq!(engine.stats()["p0"].handled, 10_001);
}

#[test]
fn spare_threads_end_and_the_pool_still_works() {
    let _alone = alone();
    let (engine, puppets) = crowd(40);
    let gate = block_all(&puppets);
    gate.await_arrivals(40);
    assert!(threads_named("ek-pool") >= 40);
    gate.open();
    eventually(|| threads_named("ek-pool") <= 2);

    let gate = block_all(&puppets);
    gate.await_arrivals(40);
    gate.open();
    engine.close().unwrap();
    eventually(|| threads_named("ek-") == 0);
}

#[test]
fn a_start_works_or_fails_cleanly_whichever_thread_is_refused() {
    let _alone = alone();
    for allowed in 0.. {
        let names = ["pooled", "pinned", "grouped"];
        let builder = names.iter().fold(quiet(), |it, name| it.plugin_as(name, Puppet::default()));
        let builder = builder.thread("pinned").shared_with("grouped", "group");
        let shortage = Shortage::after(allowed);
        match builder.start() {
            Ok(engine) => {
                for name in names {
                    assert_eq!(engine.get_named::<Puppet>(name).unwrap().echo(1).wait(), Ok(1));
                }
                engine.close().unwrap();
                assert!(allowed > 0);
                break;
            }
            Err(error) => {
                assert!(shortage.was_felt(), "{error}");
                assert!(matches!(error, PluginError::StartFailed { .. }), "{error}");
            }
        }
        eventually(|| threads_named("ek-") + threads_named("pinned") == 0);
    }
}

#[test]
fn a_start_fails_if_its_bus_can_have_no_thread() {
    let _alone = alone();
    let mut failures = Vec::new();
    for allowed in 0.. {
        let builder = quiet().bus(EventEngine::new());
        let _shortage = Shortage::after(allowed);
        match builder.start() {
            Ok(engine) => {
                engine.close_all().unwrap();
                break;
            }
            Err(error) => failures.push(error.to_string()),
        }
    }
    assert!(failures.iter().any(|it| it.starts_with("`the bus` did not start")), "{failures:?}");
}

#[test]
fn a_plugin_that_gets_no_thread_is_not_added_and_can_be_later() {
    #[plugin(manual, thread)]
    #[derive(Default)]
    struct Pinned;

    #[handlers]
    impl Pinned {}

    let _alone = alone();
    let (engine, puppets) = crowd(1);
    let shortage = Shortage::after(0);
    let error = engine.add::<Pinned>().unwrap_err();
    assert!(matches!(error, PluginError::StartFailed { plugin, .. } if plugin == "pinned"));
    assert_eq!(puppets[0].echo(1).wait(), Ok(1));
    drop(shortage);
    engine.add::<Pinned>().unwrap();
    assert_eq!(engine.state("pinned"), Some(PluginState::Running));
}

#[test]
fn sends_deadlines_and_close_need_no_new_thread() {
    let _alone = alone();
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
    let _shortage = Shortage::after(0);
    assert_eq!(a.echo(0).wait(), Ok(0));
    assert_eq!(engine.ask::<u64>("a.echo", 1u64).wait(), Ok(1));
    engine.notify("a.note", 2u64).send().unwrap();
    engine.put("eNumber", 3u64).send().unwrap();
    engine.publish(Ping(4)).send().unwrap();

    let (keep, _kept) = crossbeam_channel::bounded(1);
    let unanswered = a.later(Box::new(move |reply| drop(keep.send(reply)))).timeout(BRIEFLY);
    assert!(matches!(futures::executor::block_on(unanswered), Err(AskError::Timeout { .. })));
    futures::executor::block_on(engine.close_async()).unwrap();
    assert_eq!(seen.all(), numbers(0..5));
}

#[test]
fn work_that_waits_for_a_thread_runs_once_there_is_one() {
    let _alone = alone();
    let (engine, puppets) = crowd(50);
    let shortage = Shortage::after(0);
    let gate = block_all(&puppets);
    eventually(|| shortage.was_felt());
    drop(shortage);
    gate.await_arrivals(50);
    gate.open();
    engine.close().unwrap();
}

#[test]
fn work_that_gets_no_thread_runs_on_those_that_there_are() {
    let _alone = alone();
    let (engine, puppets) = crowd(50);
    let shortage = Shortage::after(0);
    let gate = block_all(&puppets);
    eventually(|| shortage.was_felt());
    gate.open();
    gate.await_arrivals(50);
    engine.close().unwrap();
}

#[test]
fn a_watch_that_gets_no_thread_fails_and_the_next_works() {
    let _alone = alone();
    let (_engine, puppets) = crowd(1);
    let watch = || puppets[0].does(|ctx| ctx.watch_path("/", |_, _, _| Ok(())).is_ok());
    let shortage = Shortage::after(0);
    assert!(!watch());
    drop(shortage);
    assert!(watch());
}

#[test]
fn a_producer_that_gets_no_thread_is_reported() {
    let _alone = alone();
    let Stage { engine, puppets: [a], witness, .. } = stage(quiet(), ["a"]);
    let _shortage = Shortage::after(0);
    a.does(|ctx| ctx.spawn(|_| Ok(())));
    eventually(|| witness.log.mentions(&["ERROR a", "producer"]));
    assert_eq!(engine.stats()["a"].failed_hooks, 1);
}

#[test]
fn a_close_from_inside_a_plugin_is_not_lost_for_want_of_a_thread() {
    let _alone = alone();
    let (engine, puppets) = crowd(1);
    let shortage = Shortage::after(0);
    let inside = engine.clone();
    assert_eq!(puppets[0].does(move |_| inside.close()), Err(PluginError::FromInside("close")));
    eventually(|| shortage.was_felt());
    drop(shortage);
    eventually(|| engine.state("p0") == Some(PluginState::Exited));
}
