//! The drain is a normal time to work: for producers, timers, other threads and replies.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ek_core::prelude::*;
use ek_core::reactor::Interest;
use ek_tests::{
    BRIEFLY, Gate, PATIENCE, Puppet, PuppetRef, Socket, Stage, Trace, begun, eventually, numbers,
    quiet, socket_pair, stage, undone,
};
use futures::executor::block_on;

const PERIOD: Duration = Duration::from_millis(2);

/// Runs `job` in a handler that begins only once the engine is closing, and closes the engine.
fn in_the_drain(
    engine: &MainEngine,
    puppet: &PuppetRef,
    job: impl FnOnce(&Ctx<Puppet>) + Send + 'static,
) -> Result<(), PluginError> {
    puppet.starts(|ctx| {
        eventually(|| ctx.is_closing());
        job(ctx);
    });
    engine.close()
}

fn tell_b(ctx: &Ctx<Puppet>, number: u64) -> Result<(), BoxError> {
    Ok(ctx.notify("b.note", number).send()?)
}

#[test]
fn a_draining_handler_may_spawn_set_timers_and_send_from_other_threads() {
    let Stage { engine, puppets: [a, _], seen: [_, seen], .. } = stage(quiet(), ["a", "b"]);
    let closed = in_the_drain(&engine, &a, |ctx| {
        ctx.spawn(|producer| {
            std::thread::sleep(BRIEFLY);
            tell_b(&producer, 0)
        });
        ctx.after(Duration::ZERO, |_, ctx| {
            ctx.after(Duration::ZERO, |_, ctx| tell_b(ctx, 1))?;
            tell_b(ctx, 2)
        })
        .unwrap();
        let me = ctx.me();
        std::thread::scope(|scope| {
            scope.spawn(|| tell_b(ctx, 3).unwrap());
            scope.spawn(|| ctx.put("eNumber", 4u64).try_send().unwrap());
            scope.spawn(|| me.go(Box::new(|ctx| tell_b(ctx, 5).unwrap())).send().unwrap());
        });
    });
    let mut seen = seen.all();
    seen.sort_unstable();
    assert_eq!((closed, seen), (Ok(()), numbers(0..6)));
}

#[test]
fn on_stop_may_spawn() {
    let (last, first) = (Puppet::default(), Puppet::default());
    let first = first.stopping(|ctx| {
        ctx.spawn(|producer| {
            std::thread::sleep(BRIEFLY);
            tell_b(&producer, 1)
        });
        Ok(())
    });
    let engine = quiet().plugin_as("b", last.clone()).plugin_as("a", first).start().unwrap();
    assert_eq!((engine.close(), last.seen.all()), (Ok(()), vec![1]));
}

#[test]
fn a_stub_from_the_engine_is_still_refused_during_a_close() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let outside = a.clone();
    let closed = in_the_drain(&engine, &a, move |_| {
        assert!(std::thread::spawn(move || outside.note(1).send()).join().unwrap().is_err());
    });
    assert_eq!((closed, engine.stats()["a"].failed), (Ok(()), 0));
}

#[test]
fn a_thread_that_never_stops_sending_to_another_plugin_does_not_hold_the_close() {
    let Stage { engine, puppets: [a, _], seen: [_, seen], .. } = stage(quiet(), ["a", "b"]);
    let ctx = a.does(Ctx::clone);
    let flood = std::thread::spawn(move || (0..).take_while(|_| tell_b(&ctx, 1).is_ok()).count());
    eventually(|| engine.stats()["b"].handled > 0);
    // Whether its last message counts as refused depends on whether its plugin had stopped by then.
    let closed = engine.close().err().map(|error| error.to_string());
    assert!(closed.is_none_or(|error| error.contains("1 messages to `b` were refused")));
    assert_eq!(flood.join().unwrap(), seen.all().len());
}

#[test]
fn a_timer_that_is_not_due_is_counted_as_expired_and_logged() {
    let Stage { engine, puppets: [a], witness, .. } = stage(quiet(), ["a"]);
    a.does(|ctx| ctx.after(PATIENCE, |_, _| Ok(())).unwrap());
    a.does(|ctx| ctx.after(PATIENCE, |_, _| Ok(())).unwrap().cancel());
    engine.settle().unwrap();
    engine.close().unwrap();
    assert_eq!(engine.stats()["a"].expired, 1);
    assert!(witness.log.mentions(&["WARN a: 1 one-off timer(s) expired"]));
}

/// Keeps each reply until its next tick.
#[plugin(manual)]
#[derive(Default)]
struct Journal(Vec<Reply<()>>);

#[handlers]
impl Journal {
    #[on_req]
    fn commit(&mut self, reply: Reply<()>) {
        self.0.push(reply);
    }

    #[on_timer(every = "2ms")]
    fn flush(&mut self) {
        self.0.drain(..).for_each(|reply| reply.send(()));
    }
}

fn commit(ctx: &Ctx<Puppet>) -> Result<(), BoxError> {
    Ok(ctx.ask("journal.commit", ()).wait()?)
}

#[test]
fn timers_go_on_while_mail_is_waiting_for_them() {
    type End = fn(&MainEngine) -> Result<(), PluginError>;
    let ends: [End; 3] =
        [MainEngine::settle, MainEngine::close, |it| it.remove_plugin("a").map(drop)];
    for end in ends {
        let Stage { engine, puppets: [a, _], .. } = stage(quiet().with::<Journal>(), ["a", "b"]);
        let commits: Vec<_> = (0..20).map(|_| a.starts(|ctx| commit(ctx).is_ok())).collect();
        // This one waits for a tick in a way that the engine cannot see.
        let ticks = a.starts(|ctx| {
            let (tick, ticked) = std::sync::mpsc::channel();
            let job = move |ctx: &Ctx<Puppet>| {
                ctx.every(PERIOD, move |_, _, _| Ok(_ = tick.send(()))).unwrap();
            };
            ctx.ask::<()>("b.run", Box::new(job) as ek_tests::Job)
                .wait()
                .map(|()| ticked.iter().take(3).count())
        });
        end(&engine).unwrap();
        assert!(commits.iter().all(|commit| commit.try_recv() == Ok(true)));
        assert_eq!(ticks.try_recv(), Ok(Ok(3)));
    }
}

#[test]
fn what_periodic_timers_set_off_holds_up_neither_settle_nor_close() {
    let Stage { engine, puppets: [a, _], .. } =
        stage(quiet().with::<Journal>().mailbox("b", 4), ["a", "b"]);
    a.does(|ctx| {
        let slow = || Box::new(|_: &Ctx<Puppet>| std::thread::sleep(3 * PERIOD)) as ek_tests::Job;
        ctx.every(PERIOD, move |_, ctx, _| Ok(ctx.notify("b.go", slow()).send()?)).unwrap();
        ctx.every(PERIOD, |_, ctx, _| commit(ctx)).unwrap();
        ctx.every(PERIOD, |_, ctx, _| {
            ctx.task(ctx.sleep(3 * PERIOD), |_, _, ()| Ok(()));
            Ok(())
        })
        .unwrap();
    });
    while engine.stats()["b"].handled < 10 {
        engine.settle().unwrap();
    }
    engine.close().unwrap();
    assert_eq!(engine.stats()["a"].failed, 0);
}

#[test]
fn on_stop_may_wait_for_a_dependencys_timer() {
    #[plugin(manual, deps = [Journal])]
    #[derive(Default)]
    struct Dependent;

    #[handlers]
    impl Dependent {
        #[on_stop]
        fn stop(&mut self, ctx: &Ctx<Self>) -> Result<(), AskError> {
            ctx.dep::<Journal>().commit().wait()
        }
    }

    assert_eq!(quiet().with::<Dependent>().start().unwrap().close(), Ok(()));
}

#[test]
fn an_outside_asker_gets_the_reply_that_a_timer_gives() {
    let engine = quiet().with::<Journal>().start().unwrap();
    let mut ask = engine.get::<Journal>().unwrap().commit();
    let first = futures::FutureExt::now_or_never(&mut ask);
    engine.close().unwrap();
    assert_eq!(first.unwrap_or_else(|| block_on(ask)), Ok(()));
}

#[test]
fn a_reply_in_another_threads_hands_is_waited_for() {
    let gate = Gate::default();
    let opened = gate.clone();
    // The thread answers only after the plugin has stopped.
    let puppet = Puppet::default().stopping(move |_| {
        opened.open();
        Ok(())
    });
    let engine = quiet().plugin(puppet).start().unwrap();
    let answered = Trace::<u64>::default();
    let noted = answered.clone();
    let ask = begun(engine.get::<Puppet>().unwrap().later(Box::new(move |reply| {
        std::thread::spawn(move || {
            gate.pass();
            std::thread::sleep(BRIEFLY);
            noted.push(1u64);
            reply.send(7);
        });
    })));
    engine.close().unwrap();
    assert_eq!((answered.all(), block_on(ask)), (vec![1], Ok(7)));
}

#[test]
fn a_reply_is_waited_for_only_until_its_askers_deadline() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let kept = Arc::new(Mutex::new(None));
    let keeper = kept.clone();
    let keep = Box::new(move |reply| *keeper.lock().unwrap() = Some(reply));
    let _set_aside = begun(a.later(keep).timeout(BRIEFLY));
    engine.close().unwrap();
}

#[test]
fn waiting_for_room_does_not_use_up_a_producers_grace() {
    let (slow, started) = (Puppet::default(), Gate::default());
    let starting = started.clone();
    let feed = Puppet::default().starting(move |ctx| {
        let starting = starting.clone();
        ctx.spawn(move |producer| {
            starting.pass();
            eventually(|| producer.is_closing());
            (0..10).try_for_each(|number| tell_b(&producer, number))
        });
        Ok(())
    });
    let engine =
        quiet().plugin_as("b", slow.clone()).plugin_as("a", feed).mailbox("b", 1).start().unwrap();
    // The grace is one second.
    engine
        .get_named::<Puppet>("b")
        .unwrap()
        .held_then(|_| std::thread::sleep(Duration::from_millis(1_300)))
        .open();
    started.open();
    assert_eq!((engine.close(), slow.seen.all()), (Ok(()), numbers(0..10)));
}

#[test]
fn a_send_from_inside_that_is_refused_fails_the_close() {
    let late = Puppet::default().stopping(|ctx| tell_b(ctx, 1).or(Ok(())));
    let engine = quiet().plugin_as("a", late).plugin_as("b", Puppet::default()).start().unwrap();
    assert!(undone(engine.close())[0].starts_with("1 messages to `b` were refused"));
}

/// Has the puppet read a socket that holds 20 bytes, one in each callback.
fn reading_slowly(puppet: &PuppetRef) -> Socket {
    let (ours, mut theirs) = socket_pair();
    theirs.write_all(&Vec::from_iter(0..20)).unwrap();
    puppet.does(|ctx| {
        let read_one = |puppet: &mut Puppet, _: &Ctx<Puppet>, stream: &mut Socket, _| {
            let mut byte = [0];
            stream.read_exact(&mut byte)?;
            // In all, this takes longer than endless input is given.
            std::thread::sleep(Duration::from_millis(70));
            puppet.seen.push(u64::from(byte[0]));
            Ok(true)
        };
        ctx.watch_fd(ours, Interest::Read, read_one).unwrap();
    });
    theirs
}

#[test]
fn what_a_watched_descriptor_holds_is_read_before_its_plugin_stops() {
    for removes in [false, true] {
        let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
        let _open = reading_slowly(&a);
        if removes {
            engine.remove_plugin("a").unwrap();
        }
        assert_eq!((engine.close(), seen.all()), (Ok(()), numbers(0..20)));
    }
}

#[test]
fn a_descriptor_that_is_always_ready_does_not_hold_the_close() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let (ours, _theirs) = socket_pair();
    a.does(|ctx| ctx.watch_fd(ours, Interest::Write, |_, _, _, _| Ok(true)).unwrap());
    assert_eq!(engine.close(), Ok(()));
}

#[test]
fn queued_datagrams_and_connections_are_all_taken_before_their_plugin_stops() {
    let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut connections = Vec::new();
    for _ in 0..20 {
        socket.send_to(&[0], socket.local_addr().unwrap()).unwrap();
        connections.push(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    }
    let take_slowly = |puppet: &mut Puppet| {
        std::thread::sleep(Duration::from_millis(50));
        puppet.seen.push(0u64);
        Ok(true)
    };
    a.does(move |ctx| {
        let datagrams = ctx.watch_fd(socket, Interest::Read, move |puppet, _, socket, _| {
            socket.recv(&mut [0])?;
            take_slowly(puppet)
        });
        let connections = ctx.watch_fd(listener, Interest::Read, move |puppet, _, listener, _| {
            listener.accept()?;
            take_slowly(puppet)
        });
        datagrams.and(connections).unwrap()
    });
    assert_eq!((engine.close(), seen.all().len()), (Ok(()), 40));
}

#[test]
fn input_that_never_ends_fails_a_close_and_a_removal() {
    for removes in [false, true] {
        let builder = quiet().close_timeout(Duration::from_secs(1));
        let Stage { engine, puppets: [a], .. } = stage(builder, ["a"]);
        let (ours, mut theirs) = socket_pair();
        theirs.write_all(b"never read").unwrap();
        a.does(|ctx| ctx.watch_fd(ours, Interest::Read, |_, _, _, _| Ok(true)).unwrap());
        let outcome = if removes { engine.remove_plugin("a").map(drop) } else { engine.close() };
        assert_eq!(undone(outcome), ["`a` stopped with input unread in 1 watched descriptor(s)"]);
    }
}

#[test]
fn threads_that_a_periodic_timer_starts_do_not_hold_the_close() {
    for is_producer in [true, false] {
        let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
        let tick = move |puppet: &mut Puppet, ctx: &Ctx<Puppet>, _| {
            puppet.seen.push(0u64);
            let work = |ctx: &Ctx<Puppet>| ctx.task(ctx.sleep(BRIEFLY), |_, _, ()| Ok(()));
            let me = ctx.me();
            if is_producer {
                ctx.spawn(move |_| {
                    std::thread::sleep(BRIEFLY);
                    Ok(me.go(Box::new(work)).send()?)
                });
            } else {
                std::thread::spawn(move || me.go(Box::new(work)).send());
            }
            Ok(())
        };
        a.does(move |ctx| ctx.every(BRIEFLY / 5, tick).unwrap());
        eventually(|| seen.all().len() > 5);
        // A thread that the engine does not know of may come too late, and be refused.
        let closed = engine.close().map_err(|error| error.to_string());
        assert!(closed.is_ok() || !is_producer, "{closed:?}");
        assert!(seen.all().len() < 200, "the timer went on");
    }
}

#[test]
fn a_reply_waits_for_a_slow_timer_that_comes_before_its_askers_deadline() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let ctx = a.does(Ctx::clone);
    let reply = begun(a.later(Box::new(move |reply| {
        let answer = |_: &mut Puppet, _: &Ctx<Puppet>| {
            reply.send(1);
            Ok(())
        };
        ctx.after(Duration::from_millis(1_500), answer).unwrap();
    })));
    assert_eq!((engine.close(), block_on(reply)), (Ok(()), Ok(1)));
}
