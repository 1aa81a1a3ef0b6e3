//! Virtual time: dates, timers, deadlines, restarts and closing.

use ek_core::reactor::Timer;
use ek_core::{Cause, Undone};

use super::*;

#[plugin(manual, on_panic = restart)]
struct Clerk {
    diary: Trace<u128>,
    kept: Vec<Reply<u64>>,
}

#[handlers]
impl Clerk {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) {
        self.diary.push(millis(ctx.wall_time()));
    }

    #[on_req]
    fn next_ping(&mut self, reply: Reply<u64>) {
        self.kept.push(reply);
    }

    #[on_event]
    fn ping(&mut self, ping: &Ping) {
        self.kept.drain(..).for_each(|reply| reply.send(ping.0));
    }

    #[on_notice]
    fn burn(&mut self) {
        std::panic::resume_unwind(Box::new("on fire"));
    }

    #[on_notice]
    fn fail(&mut self) -> Result<(), String> {
        Err("no luck".into())
    }

    #[on_notice]
    fn spin(&mut self, ctx: &Ctx<Self>, by_timer: bool) -> Result<(), BoxError> {
        if by_timer {
            ctx.after(Duration::ZERO, |this, ctx| this.spin(ctx, true))?;
        } else {
            ctx.me().spin(false).send()?;
        }
        Ok(())
    }
}

fn with_clerk(builder: EngineBuilder) -> (Simulation, PuppetRef, ClerkRef, Trace<u128>, Trace) {
    let starts = Trace::default();
    let diary = starts.clone();
    let clerk = move |_: &Ctx<Clerk>| Ok(Clerk { diary: diary.clone(), kept: Vec::new() });
    let (sim, [puppet], log) =
        stage_of(builder.ask_timeout(SECOND * 5).plugin_with("clerk", clerk), ["a"], 0);
    let clerk = sim.engine().get::<Clerk>().unwrap();
    (sim, puppet, clerk, starts, log)
}

#[test]
fn a_day_of_timers_fires_at_the_right_dates() {
    let ((sim, [puppet], _), fired) =
        (stage_of(quiet(), ["a"], 0), Trace::<(u128, u64)>::default());
    let timers = [
        Timer::every(SECOND * 60),
        Timer::at(opening() + SECOND * 90),
        Timer::at(opening() - SECOND * 20_001).then_every(SECOND * 10_000),
    ];
    for timer in timers {
        let fired = fired.clone();
        puppet.runs(move |ctx| {
            ctx.timer(timer, move |_, ctx, tick| {
                fired.push((millis(ctx.wall_time()) / 1000, tick.missed));
                Ok(())
            })
            .unwrap();
        });
    }
    sim.advance_to(opening() + SECOND * 86_400).unwrap();
    let (minutes, others): (Vec<_>, Vec<_>) =
        fired.all().into_iter().partition(|it| it.0 > 0 && it.0 % 60 == 0);
    assert!(minutes.into_iter().eq((1..=1440).map(|minute| (minute * 60, 0))));
    assert_eq!(others[..4], [(0, 2), (90, 0), (9_999, 0), (19_999, 0)]);
    sim.advance_to(opening()).unwrap();
    assert_eq!(millis(sim.wall_time()), 86_400_000);
}

#[test]
fn timers_and_deadlines_hold_from_1970_to_today() {
    let sim = quiet().plugin(Puppet::default()).simulate(SystemTime::UNIX_EPOCH, 0).unwrap();
    let (puppet, fired) = (sim.engine().get::<Puppet>().unwrap(), Trace::<SystemTime>::default());
    let theirs = fired.clone();
    puppet.runs(|ctx| {
        ctx.timer(Timer::at(opening()), move |_, ctx, _| {
            theirs.push(ctx.wall_time());
            Ok(())
        })
        .unwrap();
    });
    sim.advance_to(opening()).unwrap();
    assert_eq!(fired.all(), [opening()]);
    assert!(sim.advance(Duration::MAX).unwrap_err().to_string().contains("4000 years"));
    puppet.runs(|ctx| ctx.task(ctx.sleep(SECOND * 5), |_, _, ()| Ok(())));
    sim.engine().close().unwrap();
}

#[test]
fn a_wait_that_nothing_can_end_fails() {
    let (sim, puppet, clerk, ..) = with_clerk(quiet().mailbox("a", 1).mailbox("clerk", 1));
    let kept = clerk.next_ping().timeout(Duration::MAX).wait();
    assert!(matches!(kept, Err(AskError::Timeout { .. })));
    drop((sim, puppet));

    let (sim, puppet, clerk, ..) = with_clerk(quiet().mailbox("a", 1));
    puppet.runs(|ctx| ctx.every(SECOND, |_, _, _| Ok(())).unwrap());
    puppet.starts(move |_| clerk.next_ping().timeout(Duration::MAX).wait());
    let refused = (0..5).find_map(|number| puppet.note(number).send().err()).unwrap();
    assert!(matches!(&refused, SendError::Timeout { target, .. } if target == "a"), "{refused}");
    drop(sim);
}

#[test]
fn a_task_that_sleeps_for_no_time_for_ever_is_named() {
    let (sim, [puppet], _) = stage_of(quiet().settle_timeout(BRIEFLY), ["a"], 0);
    puppet.starts(|ctx| {
        let own = ctx.clone();
        let spin = async move {
            loop {
                own.sleep(Duration::ZERO).await;
            }
        };
        ctx.task(spin, |_, _, ()| Ok(()));
    });
    assert!(sim.advance(SECOND).unwrap_err().to_string().contains("`a`"));
}

#[test]
fn a_close_from_inside_does_not_wait_for_the_end_of_an_advance() {
    let (sim, [puppet], _) = stage_of(quiet(), ["a"], 0);
    let (mut engine, ticks) = (Some(sim.engine().clone()), Trace::<u128>::default());
    let theirs = ticks.clone();
    let tick = move |_: &mut Puppet, ctx: &Ctx<Puppet>, _| {
        theirs.push(millis(ctx.wall_time()));
        drop(engine.take().map(|engine| engine.close()));
        Ok(())
    };
    puppet.runs(|ctx| ctx.every(SECOND, tick).unwrap());
    sim.advance(SECOND * 100).unwrap();
    assert_eq!(ticks.all(), [1000]);
}

#[test]
fn a_blocked_handler_stays_so_until_a_later_event_or_its_deadline() {
    let (sim, puppet, clerk, ..) = with_clerk(quiet().mailbox("a", 100));
    let ask = move |ctx: &Ctx<Puppet>| (clerk.next_ping().wait().ok(), millis(ctx.wall_time()));
    let [first, second] = [ask.clone(), ask].map(|ask| puppet.starts(ask));
    sim.advance(SECOND * 2).unwrap();
    assert!(first.try_recv().is_err());
    sim.publish(Ping(7)).unwrap();
    assert_eq!(first.try_recv(), Ok((Some(7), 2000)));
    sim.advance(SECOND * 60).unwrap();
    assert_eq!(second.try_recv(), Ok((None, 7000)));
}

#[test]
fn the_applications_own_wait_moves_time_on() {
    let (sim, _, clerk, ..) = with_clerk(quiet());
    assert!(matches!(
        clerk.next_ping().timeout(SECOND * 600).wait(),
        Err(AskError::Timeout { .. })
    ));
    assert_eq!(millis(sim.wall_time()), 600_000);
    let awaited = futures::executor::block_on(clerk.next_ping());
    assert!(matches!(awaited, Err(AskError::Timeout { .. })));
    assert_eq!(millis(sim.wall_time()), 605_000);
}

#[test]
fn restarts_back_off_in_virtual_time() {
    let (sim, _, clerk, starts, _) = with_clerk(quiet());
    (0..5).for_each(|_| clerk.burn().send().unwrap());
    sim.advance(SECOND).unwrap();
    assert_eq!(starts.all(), [0, 0, 10, 30, 70, 150]);
}

#[test]
fn a_handlers_error_is_counted_and_logged_and_the_run_goes_on() {
    let (sim, _, clerk, _, log) = with_clerk(quiet());
    clerk.fail().send().unwrap();
    sim.advance(SECOND).unwrap();
    assert_eq!(sim.engine().stats()["clerk"].failed, 1);
    assert!(log.mentions(&["clerk", "`fail` failed: no luck"]));
    sim.engine().close().unwrap();
}

#[test]
fn settle_and_close_wait_for_tasks_up_to_their_deadlines() {
    let (sim, [puppet], _) = stage_of(quiet(), ["a"], 0);
    let sleep =
        |seconds| puppet.runs(move |ctx| ctx.task(ctx.sleep(SECOND * seconds), |_, _, ()| Ok(())));
    sleep(20);
    sim.engine().settle().unwrap();
    assert_eq!(millis(sim.wall_time()), 20_000);
    sleep(3600);
    let Err(PluginError::Unfinished(undone)) = sim.engine().close() else {
        panic!("the task was lost")
    };
    assert!(matches!(undone[..], [Undone::Unhandled { count: 1, .. }]), "{undone:?}");
    assert_eq!(millis(sim.wall_time()), 51_000);
    assert!(matches!(sim.publish(Ping(1)), Err(PluginError::NotPublished(_))));
}

#[test]
fn run_goes_on_until_a_plugin_asks_for_the_close() {
    let (sim, [puppet], _) = stage_of(quiet().handle_signals(), ["a"], 0);
    puppet.runs(|ctx| {
        ctx.after(SECOND * 3600, |_, ctx| {
            ctx.request_close();
            Ok(())
        })
        .unwrap()
    });
    puppet.runs(|ctx| ctx.every(SECOND, |_, _, _| Ok(())).unwrap());
    sim.engine().run().unwrap();
    assert_eq!(millis(sim.wall_time()), 3_600_000);
}

#[test]
fn a_plugin_may_change_the_engine_and_close_it() {
    let (sim, [a, b], _) = stage_of(quiet(), ["a", "b"], 3);
    let engine = sim.engine().clone();
    let outcome = a.starts(move |_| {
        engine.add_plugin_as("c", Puppet::default()).unwrap();
        futures::executor::block_on(engine.remove_plugin_async("b")).unwrap();
        engine.close()
    });
    sim.advance(Duration::ZERO).unwrap();
    assert_eq!(outcome.try_recv(), Ok(Err(PluginError::FromInside("close"))));
    assert_eq!(sim.engine().state("c"), Some(PluginState::Exited));
    assert!(matches!(b.note(1).send(), Err(SendError::TargetGone { cause: Cause::Removed, .. })));
}

#[test]
fn a_reload_that_a_plugin_asks_for_takes_its_turn() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (sim, [a, _], log) = stage_of(quiet().config_file(file.path()), ["a", "b"], 5);
    std::fs::write(&file, "[plugins.b]\nenable = false\n").unwrap();
    a.runs(|ctx| ctx.request_reload());
    sim.advance(Duration::ZERO).unwrap();
    assert!(log.mentions(&["reloaded", "b"]), "{:?}", log.all());
    assert_eq!(sim.engine().state("b"), None);
}

#[test]
fn work_that_keeps_time_from_moving_is_named() {
    for by_timer in [false, true] {
        let (sim, _, clerk, ..) = with_clerk(quiet().settle_timeout(BRIEFLY));
        clerk.spin(by_timer).send().unwrap();
        let error = sim.advance(SECOND).unwrap_err().to_string();
        assert!(error.contains("stood still") && error.contains("`clerk`"), "{error}");
        assert_eq!(millis(sim.wall_time()), 0);
        assert!(sim.engine().close().is_err());
    }
}

#[test]
fn a_test_has_a_date_and_does_not_wait_for_a_restart() {
    let (starts, began) = (Trace::default(), std::time::Instant::now());
    let diary = starts.clone();
    let clerk = move |_: &Ctx<Clerk>| Ok(Clerk { diary: diary.clone(), kept: Vec::new() });
    let builder = MainEngine::builder().opening_time(opening()).plugin_with("clerk", clerk);
    let test = builder.test_plugin(Puppet::default());
    test.advance(SECOND);
    let clerk = test.engine().get::<Clerk>().unwrap();
    // Their back-off would take longer than a test waits.
    (0..100).for_each(|_| clerk.burn().send().unwrap());
    assert_eq!(test.failures().len(), 100, "after {:?}", began.elapsed());
    assert_eq!(starts.all()[1..], [1000; 100]);
}

#[test]
fn in_a_test_a_handler_may_wait_for_a_thread_that_asks_another_plugin() {
    let test =
        MainEngine::builder().plugin_as("other", Puppet::default()).test_plugin(Puppet::default());
    let other = test.engine().get_named::<Puppet>("other").unwrap();
    assert_eq!(
        test.stub().does(|_| std::thread::spawn(move || other.does(|_| 7)).join().unwrap()),
        7
    );
}

#[test]
fn in_a_test_a_handler_that_waits_for_a_thread_holds_the_others_up_only_briefly() {
    let builder = MainEngine::builder().plugin_as("other", Puppet::default());
    let test = builder.test_plugin(Puppet::default());
    let (puppet, other) = (test.stub(), test.engine().get_named::<Puppet>("other").unwrap());
    // At 100 ms each, they would take longer than a test waits.
    for _ in 0..400 {
        let other = other.clone();
        puppet.starts(|_| std::thread::spawn(move || other.echo(1).wait()).join());
    }
    assert_eq!(test.engine().stats()["other"].handled, 400);
}
