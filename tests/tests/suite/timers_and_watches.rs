//! The event loop's sources, as a plugin's mail.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use ek_core::ek_event::{Event, EventEngine};
use ek_core::prelude::*;
use ek_core::reactor::{Interest, Tick, Timer};
use ek_tests::*;

const PERIOD: Duration = Duration::from_millis(2);

fn note(puppet: &mut Puppet, number: u64) -> Result<(), BoxError> {
    puppet.seen.push(number);
    Ok(())
}

/// Records, for each tick, how many periods it stands for.
#[plugin(manual, mailbox = 1)]
struct Ticking(Trace<u64>, Duration);

#[handlers]
impl Ticking {
    #[on_timer(every = "2ms")]
    async fn tick(&mut self, tick: Tick) {
        self.0.push(1 + tick.missed);
        std::thread::sleep(self.1);
    }

    #[on_notice]
    fn hold(&self, gate: Gate) {
        gate.pass();
    }
}

#[test]
fn a_full_plugin_gets_one_tick_with_the_number_missed_and_delays_no_other() {
    let (slow, prompt, gate) = (Trace::default(), Trace::default(), Gate::default());
    let builder = quiet().overdraft(1).plugin(Ticking(slow.clone(), Duration::ZERO));
    let before = Instant::now();
    let engine = builder.plugin_as("z", Ticking(prompt.clone(), Duration::ZERO)).start().unwrap();
    let stub = engine.get::<Ticking>().unwrap();
    stub.hold(gate.clone()).send().unwrap();
    gate.await_arrivals(1);
    let _ = stub.hold(gate.clone()).try_send();
    let (so_far, others) = (slow.all().len(), prompt.all().len());
    eventually(|| prompt.all().len() >= others + 25);
    assert!(engine.stats()["ticking"].queued <= 3);
    gate.open();
    eventually(|| slow.all().len() > so_far);
    assert!(slow.all()[so_far] >= 20, "{:?}", slow.all());
    engine.close().unwrap();
    assert!(PERIOD * slow.all().iter().sum::<u64>() as u32 <= before.elapsed());
}

#[test]
fn a_timer_that_is_always_due_keeps_neither_settle_nor_close_waiting() {
    fn again(puppet: &mut Puppet, ctx: &Ctx<Puppet>) -> Result<(), BoxError> {
        ctx.after(Duration::ZERO, again)?;
        std::thread::sleep(PERIOD);
        note(puppet, 1)
    }
    let ticks = Trace::default();
    let Stage { engine, puppets: [a], seen: [seen], .. } =
        stage(quiet().plugin(Ticking(ticks.clone(), PERIOD * 3)), ["a"]);
    a.does(|ctx| ctx.after(Duration::ZERO, again).unwrap());
    // Nor does settling over and over keep the timers from firing.
    while ticks.all().len() < 5 || seen.all().len() < 5 {
        engine.settle().unwrap();
    }
    engine.close().unwrap();
}

#[test]
fn timers_from_ctx_fire_until_cancelled() {
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
    let repeating = a.does(|ctx| {
        ctx.after(PATIENCE, |puppet, _| note(puppet, 9)).unwrap().cancel();
        ctx.timer(Timer::at(SystemTime::now()), |puppet, _, _| note(puppet, 1)).unwrap();
        assert!(ctx.every(Duration::ZERO, |_, _, _| Ok(())).is_err());
        ctx.every(PERIOD, |puppet, _, _| note(puppet, 2).and(Err("it goes on regardless".into())))
            .unwrap()
    });
    eventually(|| seen.all().len() > 3);
    // Cancelled while its next tick is in the mailbox.
    let gate = a.held_then(move |_| repeating.cancel());
    eventually(|| engine.stats()["a"].queued == 2);
    let before = seen.all();
    gate.open();
    engine.close().unwrap();
    assert_eq!((seen.all(), engine.stats()["a"].expired), (before.clone(), 1));
    assert_eq!(before.iter().filter(|&&it| it != 2).collect::<Vec<_>>(), [&1]);
}

#[test]
fn a_descriptor_is_watched_until_its_callback_says_otherwise() {
    let Stage { engine: _engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
    let (ours, mut theirs) = socket_pair();
    a.does(move |ctx| {
        #[cfg(target_os = "linux")]
        assert!(
            ctx.watch_fd(tempfile::tempfile().unwrap(), Interest::Read, |_, _, _, _| Ok(true))
                .is_err()
        );
        let one_byte = |puppet: &mut Puppet, _: &Ctx<Puppet>, stream: &mut Socket, _| {
            let mut byte = [0];
            stream.read_exact(&mut byte)?;
            note(puppet, byte[0].into()).map(|()| byte != [99])
        };
        ctx.watch_fd(ours, Interest::Read, one_byte).unwrap()
    });
    theirs.set_read_timeout(Some(PATIENCE)).unwrap();
    theirs.write_all(&(0..100).collect::<Vec<u8>>()).unwrap();
    assert_eq!(theirs.read(&mut [0]).unwrap(), 0);
    assert_eq!(seen.all(), numbers(0..100));
}

#[test]
fn a_child_and_a_path_are_watched() {
    // It outlasts the engine, because Wine cannot delete a directory that is watched.
    let folder = tempfile::tempdir().unwrap();
    let Stage { engine: _engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
    let (file, mut child) = (folder.path().join("written"), child_that_exits(7));
    let writer = child.stdin.take();
    a.does(move |ctx| {
        assert!(ctx.watch_path(file.join("missing"), |_, _, _| Ok(())).is_err());
        ctx.watch_path(&file, |puppet, _, paths| note(puppet, paths.len() as u64)).unwrap();
        std::fs::create_dir(file).unwrap();
        let child = Arc::new(Mutex::new(child));
        let exited = child.clone();
        let reap = move |puppet: &mut Puppet, _: &Ctx<Puppet>| {
            let status = exited.lock().unwrap().wait()?;
            note(puppet, status.code().ok_or("it was killed")? as u64)
        };
        ctx.watch_child(&mut child.lock().unwrap(), reap).unwrap();
    });
    eventually(|| seen.all().contains(&1));
    assert!(!seen.all().contains(&7));
    drop(writer);
    eventually(|| seen.all().contains(&7));
}

#[test]
fn stopping_restarting_and_removing_cancel_what_a_plugin_registered() {
    #[plugin(manual, on_panic = restart)]
    struct Holder;

    #[handlers]
    impl Holder {
        #[on_req]
        fn watch(&self, ctx: &Ctx<Self>, stream: Socket) {
            let held = stream.try_clone().unwrap();
            ctx.every(PATIENCE, move |_, _, _| Ok((&held).flush()?)).unwrap();
            ctx.watch_fd(stream, Interest::Read, |_, _, _, _| Ok(true)).unwrap();
        }

        #[on_notice]
        fn die(&self) {
            panic!("boom");
        }
    }

    for end in ["restart", "remove", "close"] {
        let engine = quiet().plugin_with("holder", |_| Ok(Holder)).start().unwrap();
        let ((ours, mut theirs), holder) = (socket_pair(), engine.get::<Holder>().unwrap());
        theirs.set_read_timeout(Some(PATIENCE)).unwrap();
        holder.watch(ours).wait().unwrap();
        match end {
            "restart" => holder.die().send().unwrap(),
            "remove" => drop(engine.remove_plugin("holder").unwrap()),
            _ => engine.close().unwrap(),
        }
        // The other end is closed only when both watches have let go of it.
        assert_eq!(theirs.read(&mut [0]).unwrap(), 0, "{end}");
    }
}

#[test]
fn ticks_of_the_bus_do_not_pile_up_either() {
    #[plugin(manual)]
    struct OnTheBus(Trace<u64>);

    #[handlers]
    impl OnTheBus {
        #[on_event("eTimer")]
        fn tick(&self, tick: &Tick) {
            self.0.push(tick.missed);
        }

        #[on_notice]
        fn hold(&self, gate: Gate) {
            gate.pass();
        }
    }

    let (bus, missed, gate) =
        (Arc::new(EventEngine::with_interval(PATIENCE)), Trace::default(), Gate::default());
    let Stage { engine, .. } =
        stage(quiet().bus(bus.clone()).plugin(OnTheBus(missed.clone())), ["a"]);
    engine.get::<OnTheBus>().unwrap().hold(gate.clone()).send().unwrap();
    (0..50).for_each(|_| bus.put(Event::new("eTimer")).unwrap());
    // Once this has come off the bus, so have the ticks.
    bus.put(Event::with_data("eNumber", Arc::new(0u64))).unwrap();
    eventually(|| engine.stats()["a"].handled == 1);
    gate.open();
    engine.close_all().unwrap();
    assert_eq!(missed.all(), [49]);
}
