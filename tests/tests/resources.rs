//! Tests that count what the whole process holds, and so take turns in a process of their own.
#![cfg(target_os = "linux")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::HashSet;
use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use ek_core::ek_event::{Event, EventEngine};
use ek_core::prelude::*;
use ek_tests::*;

struct Counting;

static BYTES: AtomicIsize = AtomicIsize::new(0);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

#[expect(unsafe_code, reason = "an allocator is an unsafe trait")]
// SAFETY: both methods pass their arguments on to `System` unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BYTES.fetch_add(layout.size().cast_signed(), Relaxed);
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: our caller's conditions are `System`'s.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.fetch_sub(layout.size().cast_signed(), Relaxed);
        // SAFETY: the pointer came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The names of the threads that an engine or its bus may have started.
fn engine_threads() -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let names =
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
    names.filter(|name| ["ek-", "puppet", "cell"].iter().any(|it| name.starts_with(it))).collect()
}

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    eventually(|| engine_threads().is_empty());
    turn
}

#[plugin(manual, shared)]
#[derive(Default)]
struct Cell(u64);

#[handlers]
impl Cell {
    #[on_req]
    fn thread(&self) -> ThreadId {
        thread::current().id()
    }

    #[on_event]
    fn ping(&mut self, ping: &Ping) {
        self.0 += ping.0;
    }

    /// Takes numbers that count up from zero.
    #[on_notice]
    fn next(&mut self, number: u64, work: u32) {
        assert_eq!(number, self.0);
        self.0 += 1;
        (0..work).for_each(|_| std::hint::spin_loop());
    }
}

#[plugin(manual)]
#[derive(Default)]
struct Napper;

#[handlers]
impl Napper {
    #[on_req(concurrent = 2)]
    async fn nap(&self, ctx: &Ctx<Self>) {
        ctx.sleep(std::time::Duration::from_micros(100)).await;
    }
}

#[test]
fn a_thousand_cycles_leave_no_threads_descriptors_or_memory() {
    let _alone = alone();
    let cycle = |n: u64| {
        let producing = Puppet::default().starting(|ctx| {
            ctx.spawn(|producer| {
                while producer.sleep(PATIENCE) {}
                Ok(())
            });
            Ok(())
        });
        let engine = MainEngine::builder()
            .plugin(producing)
            .with::<Cell>()
            .with::<Napper>()
            .start()
            .unwrap();
        assert_eq!(futures::executor::block_on(engine.ask::<u64>("puppet.echo", n)), Ok(n));
        engine.get::<Napper>().unwrap().nap().wait().unwrap();
        engine.close().unwrap();
    };
    cycle(0);
    eventually(|| engine_threads().is_empty());
    let (descriptors, bytes) = (descriptor_count(), BYTES.load(Relaxed));
    (0..1_000).for_each(cycle);
    eventually(|| engine_threads().is_empty() && descriptor_count() == descriptors);
    let left = BYTES.load(Relaxed) - bytes;
    assert!(left < 200_000, "{left} bytes are left");
}

#[test]
fn a_thousand_cycles_leave_no_handlers_on_a_supplied_bus_and_never_wait_for_its_timer() {
    let _alone = alone();
    let bus = Arc::new(EventEngine::new());
    let cycle =
        || quiet().bus(bus.clone()).plugin(Puppet::default()).start().unwrap().close().unwrap();
    // ek-event copies the list of its handlers for each event, so a stray one shows as memory.
    let (copied, done) = crossbeam_channel::unbounded();
    bus.register("eMeasure", Arc::new(move |_| copied.send(BYTES.load(Relaxed)).unwrap()));
    let measure = || {
        let before = BYTES.load(Relaxed);
        bus.put(Event::new("eMeasure")).unwrap();
        done.recv().unwrap() - before
    };
    (0..1_000).for_each(|_| cycle());
    assert!((0..5).map(|_| measure()).min().unwrap() < 1_000);
    assert_eq!(Arc::strong_count(&bus), 1);
    bus.stop();
}

#[test]
fn a_million_sends_to_a_slow_consumer_are_handled_in_order_in_flat_memory() {
    let _alone = alone();
    let engine = quiet().with::<Cell>().start().unwrap();
    let (cell, before) = (engine.get::<Cell>().unwrap(), BYTES.load(Relaxed));
    let mut peak = 0;
    for number in 0..1_000_000 {
        cell.next(number, 20).send().unwrap();
        peak = peak.max(BYTES.load(Relaxed) - before);
    }
    engine.close().unwrap();
    assert_eq!(engine.stats()["cell"].handled, 1_000_000);
    assert!(peak < 400_000, "{peak} bytes");
}

#[test]
fn dropped_replies_and_cancelled_awaits_leak_nothing() {
    let _alone = alone();
    let engine = quiet().plugin(Puppet::default()).thread("puppet").start().unwrap();
    let puppet = engine.get::<Puppet>().unwrap();
    let round = || {
        let gate = puppet.held();
        (0..20).for_each(|_| drop(begun(puppet.run(Box::new(|_| ())))));
        gate.open();
        (0..20).for_each(|_| assert!(puppet.later(Box::new(drop)).wait().is_err()));
    };
    round();
    let before = BYTES.load(Relaxed);
    (0..500).for_each(|_| round());
    let left = BYTES.load(Relaxed) - before;
    assert!(left < 30_000, "{left} bytes are left");
}

#[test]
fn threads_that_ask_and_end_leave_their_reply_slots_to_the_next() {
    let _alone = alone();
    // On the pool, a second worker might start at any time, and its memory would be counted.
    let engine = quiet().with::<Cell>().shared_with("cell", "group").start().unwrap();
    let round = || {
        let cell = engine.get::<Cell>().unwrap();
        let asks = move || (0..3).for_each(|_| assert!(cell.thread().wait().is_ok()));
        thread::spawn(asks).join().unwrap();
    };
    round();
    let before = BYTES.load(Relaxed);
    (0..1_000).for_each(|_| round());
    let left = BYTES.load(Relaxed) - before;
    assert!(left < 30_000, "{left} bytes are left");
}

#[test]
#[cfg_attr(
    feature = "seeing",
    ignore = "metrics keep a copy of each plugin's stats; use --no-default-features"
)]
fn ten_thousand_shared_instances_take_few_threads_and_little_memory() {
    let _alone = alone();
    let before = BYTES.load(Relaxed);
    let each = || (BYTES.load(Relaxed) - before) / 10_000;
    let pool = || quiet().with::<Cell>().pool("cell", 10_000);
    let plugins = || {
        (0..10_000)
            .fold(quiet().workers(2), |builder, n| builder.plugin_as(&format!("cell{n}"), Cell(0)))
    };
    for (builder, pooled) in [(&pool as &dyn Fn() -> _, true), (&plugins, false)] {
        let engine = builder().alarm_after(BRIEFLY * 10).start().unwrap();
        let name = |n: usize| if pooled { "cell".to_owned() } else { format!("cell{n}") };
        let thread = |n| engine.get_named::<Cell>(&name(n)).unwrap().thread().wait().unwrap();
        let threads: HashSet<_> = (0..10_000).map(thread).collect();
        // A worker that loses its core for a while is replaced, so there may be a few more.
        let cores = thread::available_parallelism().unwrap().get();
        assert!(threads.len() <= cores + 8, "{} threads", threads.len());
        // A burst grows the buffers; they are given back once the instances have been idle a while.
        (0..20).for_each(|n| engine.publish(Ping(n)).send().unwrap());
        engine.settle().unwrap();
        eventually(|| each() < if pooled { 2_560 } else { 4_096 });
        println!("{} bytes each", each());
    }
}

#[plugin(manual, deps = [Cell])]
#[derive(Default)]
struct Caller;

#[handlers]
impl Caller {
    /// How many allocations the whole process makes during `count` asks and as many notices.
    #[on_req]
    async fn allocations(
        &self,
        ctx: &Ctx<Self>,
        from: u64,
        count: u64,
        blocking: bool,
    ) -> Result<u64, BoxError> {
        let before = ALLOCATIONS.load(Relaxed);
        for number in from..from + count {
            let notice = ctx.dep::<Cell>().next(number, 0);
            if blocking { notice.send()? } else { notice.await? }
        }
        for _ in 0..count {
            let ask = ctx.dep::<Cell>().thread();
            if blocking {
                ask.wait()?
            } else {
                ask.await?
            };
        }
        Ok(ALLOCATIONS.load(Relaxed) - before)
    }
}

#[test]
fn small_typed_asks_and_notices_allocate_nothing_in_steady_state() {
    let _alone = alone();
    for (shared, blocking) in [(false, true), (false, false), (true, false)] {
        let builder = if shared {
            quiet().shared_with("caller", "one").shared_with("cell", "one")
        } else {
            quiet()
        };
        let engine = builder.with::<Caller>().start().unwrap();
        let caller = engine.get::<Caller>().unwrap();
        // Buffers grow during the first rounds, and the watchdog allocates for each look it takes.
        let round =
            |n: u64| caller.allocations(n * 3_000, 3_000, blocking).wait().unwrap().unwrap();
        assert!((0..50).any(|n| round(n) == 0), "shared: {shared}, blocking: {blocking}");
    }
}

#[test]
fn joined_asks_that_sleep_allocate_nothing_in_steady_state() {
    let _alone = alone();
    let engine = quiet().without_spinning().with::<Cell>().start().unwrap();
    let cell = engine.get::<Cell>().unwrap();
    let mut numbers = 0..;
    let mut round = || {
        let before = ALLOCATIONS.load(Relaxed);
        for number in numbers.by_ref().take(20) {
            cell.next(number, 20_000).send().unwrap();
            let asks = async { futures::try_join!(cell.thread(), cell.thread(), cell.thread()) };
            futures::executor::block_on(asks).unwrap();
        }
        ALLOCATIONS.load(Relaxed) - before
    };
    assert!((0..50).any(|_| round() == 0));
}

#[test]
fn any_number_of_timers_take_one_descriptor_for_each_clock() {
    use ek_core::reactor::{Clock, EventLoop, Timer};

    let _alone = alone();
    let mut event_loop = EventLoop::new().unwrap();
    for clock in [Clock::Monotonic, Clock::Realtime, Clock::Boottime].repeat(1_000) {
        event_loop.add_timer(Timer::after(PATIENCE).on(clock), |_, _| Ok(())).unwrap();
    }
    let links = std::fs::read_dir("/proc/self/fd")
        .unwrap()
        .filter_map(|it| it.unwrap().path().read_link().ok());
    assert_eq!(links.filter(|it| it.to_string_lossy().contains("timerfd")).count(), 3);
}

#[test]
fn the_event_thread_starts_with_the_first_watch_and_ends_with_the_engine() {
    let _alone = alone();
    let (descriptors, running) =
        (descriptor_count(), || engine_threads().contains(&"ek-events\n".to_owned()));
    let engine = quiet().plugin(Puppet::default()).start().unwrap();
    assert!(!running());
    engine.get::<Puppet>().unwrap().does(|ctx| ctx.watch_path("/", |_, _, _| Ok(())).unwrap());
    assert!(running());
    drop(engine);
    eventually(|| !running() && descriptor_count() == descriptors);
}

#[plugin(keyed = u64)]
#[derive(Default)]
struct Device(u64);

#[handlers]
impl Device {
    #[on_notice]
    fn set(&mut self, value: u64) {
        self.0 = value;
    }
}

#[test]
fn a_live_instance_takes_under_400_bytes_and_gives_them_back() {
    const COUNT: isize = if cfg!(debug_assertions) { 60_000 } else { 1_000_000 };
    let _alone = alone();
    let engine = quiet().with::<Device>().start().unwrap();
    let (devices, before) = (engine.get::<Device>().unwrap(), BYTES.load(Relaxed));
    let each = || (BYTES.load(Relaxed) - before) / COUNT;
    (0..COUNT as u64).for_each(|key| devices.at(key).set(key).send().unwrap());
    engine.settle().unwrap();
    assert_eq!(engine.stats()["device"].keys.unwrap().live, COUNT as u64);
    assert!(each() < 400, "{} bytes each", each());
    engine.close().unwrap();
    assert!(each() < 20, "{} bytes each", each());
}

/// How often the engine's clock wakes while this thread sleeps for a while.
fn wake_ups_of_the_clock() -> u64 {
    let switches = || -> u64 {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let read =
            |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("status")).ok();
        let status = tasks.flatten().filter_map(read).find(|it| it.contains("ek-clock")).unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse().unwrap()
    };
    // A thread names itself once it runs.
    eventually(|| engine_threads().contains(&"ek-clock\n".to_owned()));
    let before = switches();
    thread::sleep(BRIEFLY * 20);
    switches() - before
}

#[test]
fn a_request_that_is_queued_in_a_pool_sleeps_until_an_instance_is_idle() {
    let _alone = alone();
    let builder = || {
        // A look for progress is then hours away.
        let patient = quiet().ask_timeout(PATIENCE * 10_000);
        patient.plugin_with("pool", |_| Ok(Puppet::default())).pool("pool", 2)
    };
    for freed in 0..2 {
        let engine = builder().start().unwrap();
        let pool = engine.get::<Puppet>().unwrap();
        let gates = [pool.held(), pool.held()];
        let (result, results) = crossbeam_channel::bounded(1);
        let asks = futures::future::try_join_all((0..4).map(|number| pool.echo(number)));
        thread::spawn(move || result.send(futures::executor::block_on(asks)));
        let wake_ups = wake_ups_of_the_clock();
        gates[freed].open();
        let replies = results.recv_timeout(PATIENCE / 2);
        gates.iter().for_each(Gate::open);
        assert_eq!(replies, Ok(Ok(numbers(0..4))));
        assert!(wake_ups < 14, "{wake_ups} wake-ups");
        engine.close().unwrap();
    }
}

#[test]
fn a_plugin_that_is_to_be_replaced_sleeps_until_its_task_waits_for_it() {
    let _alone = alone();
    let engine = quiet().plugin(Puppet::default()).start().unwrap();
    let (go_on, told) = futures::channel::oneshot::channel::<()>();
    let puppet = engine.get::<Puppet>().unwrap();
    let own = puppet.clone();
    let task = async move {
        told.await.unwrap();
        own.echo(1).await
    };
    puppet.does(|ctx| ctx.task(task, |_, _, reply| Ok(reply.map(drop)?)));
    thread::scope(|scope| {
        let replacing = scope.spawn(|| engine.replace("puppet", Puppet::default()));
        let wake_ups = wake_ups_of_the_clock();
        go_on.send(()).unwrap();
        replacing.join().unwrap().unwrap();
        assert!(wake_ups < 14, "{wake_ups} wake-ups");
    });
    engine.close().unwrap();
    assert_eq!(engine.stats()["puppet"].failed, 0);
}
