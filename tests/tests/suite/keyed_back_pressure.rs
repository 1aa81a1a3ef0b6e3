//! All the keys of a plugin together hold a bounded amount of mail.

use std::sync::mpsc::{Sender, channel};

use ek_core::prelude::*;
use ek_core::{Keyed, SendCall};
use ek_tests::*;
use futures::channel::oneshot;
use futures::future::{FutureExt, Shared, select};

struct Visit(u64);

impl Visit {
    fn key(&self) -> u64 {
        self.0
    }
}

#[plugin(manual, keyed = u64, deps = [Puppet])]
#[derive(Default)]
struct Session;

#[handlers]
impl Session {
    #[on_notice]
    async fn pass_on(&mut self, ctx: &Ctx<Self>, number: u64) -> Result<(), SendError> {
        ctx.dep::<Puppet>().note(number).await
    }

    #[on_event(key = Visit::key)]
    async fn visit(&mut self, ctx: &Ctx<Self>, visit: &Visit) -> Result<(), AskError> {
        ctx.dep::<Puppet>().echo(visit.0).await.map(drop)
    }

    /// Passes a number on, unless it is told to give up first.
    #[on_notice]
    async fn try_to_pass_on(&mut self, ctx: &Ctx<Self>, give_up: oneshot::Receiver<()>) {
        select(ctx.dep::<Puppet>().note(0), give_up).await;
    }

    /// Begins to pass a number on, and then sets that aside until it is told to go on.
    #[on_notice]
    async fn dawdle(
        &mut self,
        ctx: &Ctx<Self>,
        go_on: Shared<oneshot::Receiver<()>>,
    ) -> Result<(), SendError> {
        let mut send = ctx.dep::<Puppet>().note(0);
        // It has to be polled a number of times before it sleeps.
        for _ in 0..20 {
            if let Some(sent) = (&mut send).now_or_never() {
                return sent;
            }
        }
        go_on.await.unwrap();
        send.await
    }

    #[on_notice]
    fn block_until_answered(
        &mut self,
        ctx: &Ctx<Self>,
        kept: Sender<Reply<u64>>,
    ) -> Result<(), AskError> {
        let keep = Box::new(move |reply| kept.send(reply).unwrap());
        ctx.dep::<Puppet>().later(keep).timeout(PATIENCE * 10_000).wait().map(drop)
    }

    #[on_notice]
    fn hold(&mut self, gate: Gate) {
        gate.pass();
    }

    #[on_notice]
    fn nothing(&mut self) {}

    #[on_req]
    async fn book(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        ctx.dep::<Puppet>().note(0).await
    }

    #[on_req]
    fn ping(&mut self) {}
}

struct Program {
    engine: MainEngine,
    sessions: Keyed<u64, SessionRef>,
    sink: PuppetRef,
    feeder: PuppetRef,
    sunk: Trace<u64>,
}

/// Sessions that pass their mail on to a sink.
fn start() -> Program {
    let builder = quiet().with::<Session>().mailbox("sink", 16).uses("session", ["sink"]);
    let Stage { engine, puppets: [sink, feeder], seen: [sunk, _], .. } =
        stage(builder, ["sink", "feeder"]);
    Program { sessions: engine.get::<Session>().unwrap(), engine, sink, feeder, sunk }
}

/// Gives each of these keys a handler that waits at the gate.
fn hold(sessions: &Keyed<u64, SessionRef>, keys: std::ops::Range<u64>) -> Gate {
    let gate = Gate::default();
    keys.clone().for_each(|key| sessions.at(key).hold(gate.clone()).send().unwrap());
    gate.await_arrivals(keys.count());
    gate
}

/// How many messages a key takes before it is full.
fn fill(session: &SessionRef) -> usize {
    std::iter::repeat_with(|| session.nothing().try_send()).take_while(Result::is_ok).count()
}

#[test]
fn busy_keys_share_four_mailboxes_of_room_and_each_has_a_little_of_its_own() {
    let Program { engine, sessions, .. } = start();
    let gate = hold(&sessions, 0..20);
    let taken: Vec<_> = (0..20).map(|key| fill(&sessions.at(key))).collect();
    sessions.at(20).ping().wait().unwrap();
    gate.open();
    assert_eq!((&taken[..4], taken[19]), (&[1024; 4][..], 8));
    assert_eq!(taken.iter().sum::<usize>(), 4 * 1024 + 20 * 8);
    engine.close().unwrap();
}

#[test]
fn a_key_that_has_caught_up_gives_the_shared_room_back() {
    let Program { engine, sessions, .. } = start();
    for key in 0..10 {
        let gate = hold(&sessions, key..key + 1);
        let taken = fill(&sessions.at(key));
        gate.open();
        assert_eq!(taken, 1024);
        engine.settle().unwrap();
    }
}

#[test]
fn mail_for_new_keys_waits_behind_the_keys_that_are_waiting_for_room() {
    for by_event in [false, true] {
        let Program { engine, sessions, sink, .. } = start();
        let gate = sink.held();
        let sent = taken_until_backed_up(20_000, |key| match by_event {
            true => engine.publish(Visit(key)),
            false => sessions.at(key).pass_on(key),
        });
        sessions.at(sent).ping().wait().unwrap();
        gate.open();
        assert!(sent < 20_000, "the sender was never held up");
        engine.close().unwrap();
        assert_eq!(engine.stats()["sink"].handled, 1 + sent);
    }
}

#[test]
fn one_key_that_waits_for_room_holds_up_no_other() {
    let Program { engine, sessions, sink, .. } = start();
    let gate = sink.held();
    (0..500).for_each(|number| sessions.at(0).pass_on(number).send().unwrap());
    (1..2_000).for_each(|key| sessions.at(key).nothing().timeout(PATIENCE).send().unwrap());
    gate.open();
    engine.close().unwrap();
}

#[test]
fn a_sender_that_the_full_plugin_is_waiting_for_is_let_through() {
    const KEYS: u64 = 3_000;
    let Program { engine, sessions, sink, feeder, sunk } = start();
    let feed = move |_: &Ctx<Puppet>| {
        (0..KEYS).for_each(|key| sessions.at(key).pass_on(key).send().unwrap());
    };
    sink.does(move |_| feeder.run(Box::new(feed)).wait()).unwrap();
    engine.close().unwrap();
    let mut sunk = sunk.all();
    sunk.sort_unstable();
    assert_eq!(sunk, numbers(0..KEYS));
}

#[test]
fn a_sender_goes_on_once_the_keys_have_given_up_though_the_other_plugin_is_still_full() {
    let Program { engine, sessions, sink, .. } = start();
    let gate = sink.held();
    let mut give_ups = Vec::new();
    let waiting = loop {
        let (give_up, told) = oneshot::channel();
        let key = give_ups.len() as u64;
        give_ups.push(give_up);
        match sessions.at(key).try_to_pass_on(told).timeout(BRIEFLY).send() {
            Err(error) if error.to_string().contains("`sink`") && key > 128 => {
                break begun(sessions.at(u64::MAX).nothing().timeout(PATIENCE / 4));
            }
            _ => assert!(key < 20_000, "the sender was never held up"),
        }
    };
    drop(give_ups);
    let sent = futures::executor::block_on(waiting);
    gate.open();
    sent.unwrap();
    engine.close().unwrap();
}

#[test]
fn a_plugin_that_cannot_wait_can_still_make_many_keys_at_once() {
    let Program { engine, sessions, feeder, .. } = start();
    let refused = feeder.does(move |_| {
        (0..20_000).filter(|&key| sessions.at(key).nothing().try_send().is_err()).count()
    });
    assert_eq!(refused, 0);
    engine.close().unwrap();
}

#[test]
fn keys_that_drop_events_lose_none_to_each_others_backlog() {
    #[plugin(manual, keyed = u64, overflow = drop_newest)]
    #[derive(Default)]
    struct Lossy;

    #[handlers]
    impl Lossy {
        #[on_notice]
        fn hold(&mut self, gate: Gate) {
            gate.pass();
        }

        #[on_event(key = Visit::key)]
        fn visit(&mut self, _: &Visit) {}
    }

    let engine = quiet().with::<Lossy>().start().unwrap();
    let (lossy, gate) = (engine.get::<Lossy>().unwrap(), Gate::default());
    (0..8).for_each(|key| lossy.at(key).hold(gate.clone()).send().unwrap());
    gate.await_arrivals(8);
    (0..8_000).for_each(|number| engine.publish(Visit(number % 8)).send().unwrap());
    gate.open();
    engine.close().unwrap();
    assert_eq!(engine.stats()["lossy"].dropped, 0);
}

#[plugin(manual, keyed = u64, deps = [Session])]
#[derive(Default)]
struct Order;

#[handlers]
impl Order {
    #[on_notice]
    async fn ask_own_session(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        Ok(ctx.dep::<Session>().at(ctx.key()).book().await??)
    }

    #[on_notice]
    fn block_on_first_session(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        Ok(ctx.dep::<Session>().at(0).book().wait()??)
    }
}

/// How many new keys take mail, up to `most`, before one must wait for keys that are waiting.
fn taken_until_backed_up(most: u64, send: impl Fn(u64) -> SendCall) -> u64 {
    let (mut sent, mut refusals_in_a_row) = (0, 0);
    while sent < most && refusals_in_a_row < 8 {
        match send(sent).timeout(BRIEFLY).send() {
            Ok(()) => {
                sent += 1;
                refusals_in_a_row = 0;
            }
            Err(SendError::Timeout { doing, .. }) if doing.contains("waiting for room in") => {
                refusals_in_a_row += 1
            }
            // Its keys were slow to begin.
            Err(error) => assert!(matches!(error, SendError::Timeout { .. }), "{error}"),
        }
    }
    sent
}

#[test]
fn back_pressure_passes_through_keys_that_ask_other_keys() {
    for (blocks, most) in [(false, 20_000), (true, 1_000)] {
        let Program { engine, sink, .. } = start();
        engine.add::<Order>().unwrap();
        let (orders, gate) = (engine.get::<Order>().unwrap(), sink.held());
        let sent = taken_until_backed_up(most, |key| match orders.at(key) {
            order if blocks => order.block_on_first_session(),
            order => order.ask_own_session(),
        });
        gate.open();
        assert!(sent < most, "the sender was never held up");
        engine.close().unwrap();
        assert_eq!(engine.stats()["sink"].handled, 1 + sent);
    }
}

#[test]
fn try_send_reaches_a_new_key_while_the_plugin_is_being_replaced() {
    let Program { engine, sessions, .. } = start();
    sessions.at(0).ping().wait().unwrap();
    let gate = Gate::default();
    let inside = gate.clone();
    let carry_over = move |_: &mut Session| {
        inside.pass();
        Ok(Session)
    };
    std::thread::scope(|scope| {
        let replacing = scope.spawn(|| engine.replace_with("session", carry_over));
        gate.await_arrivals(1);
        let sent = sessions.at(1).pass_on(1).try_send().and(engine.publish(Visit(2)).try_send());
        gate.open();
        sent.unwrap();
        replacing.join().unwrap().unwrap();
    });
    engine.close().unwrap();
    assert_eq!(engine.stats()["sink"].handled, 2);
}

#[test]
fn a_send_that_is_set_aside_stops_counting_when_its_turn_comes() {
    let builder = quiet().with::<Session>().mailbox("sink", 1_000).uses("session", ["sink"]);
    let Stage { engine, puppets: [sink], .. } = stage(builder, ["sink"]);
    let (sessions, gate) = (engine.get::<Session>().unwrap(), sink.held());
    (0..1_000).for_each(|number| sink.note(number).send().unwrap());
    let (go_on, told) = oneshot::channel();
    let told = told.shared();
    let sent = taken_until_backed_up(900, |key| sessions.at(key).dawdle(told.clone()));
    gate.open();
    let passed = sessions.at(sent).nothing().timeout(PATIENCE / 4).send();
    go_on.send(()).unwrap();
    assert!(sent < 900, "the sender was never held up");
    passed.unwrap();
    engine.close().unwrap();
}

#[test]
fn a_key_that_blocks_stops_counting_once_its_reply_is_put_off() {
    let builder = quiet().with::<Session>().uses("session", ["sink"]);
    let Stage { engine, puppets: [sink], .. } = stage(builder, ["sink"]);
    let (sessions, gate) = (engine.get::<Session>().unwrap(), sink.held());
    let (kept, replies) = channel();
    let sent =
        taken_until_backed_up(900, |key| sessions.at(key).block_until_answered(kept.clone()));
    gate.open();
    let passed = sessions.at(sent).nothing().timeout(PATIENCE / 4).send();
    replies.iter().take(sent as usize).for_each(|reply| reply.send(0));
    assert!(sent < 900, "the sender was never held up");
    passed.unwrap();
    engine.close().unwrap();
}

#[test]
fn a_removal_turns_away_the_senders_that_wait_behind_its_keys() {
    let Program { engine, sessions, sink, .. } = start();
    let gate = sink.held();
    let sent = taken_until_backed_up(20_000, |key| sessions.at(key).pass_on(key));
    let waiting = begun(sessions.at(sent).nothing().timeout(PATIENCE / 4));
    std::thread::scope(|scope| {
        scope.spawn(|| engine.remove_plugin("session").unwrap());
        let refused = futures::executor::block_on(waiting);
        gate.open();
        assert!(matches!(refused, Err(SendError::TargetGone { .. })), "{refused:?}");
    });
    engine.close().unwrap();
}

#[test]
fn two_keyed_plugins_that_wait_behind_each_others_keys_do_not_deadlock() {
    #[plugin(manual, keyed = u64, deps = [Puppet])]
    #[derive(Default)]
    struct Side;

    #[handlers]
    impl Side {
        #[on_notice]
        async fn cross(
            &mut self,
            other: SideRef,
            go_on: Shared<oneshot::Receiver<()>>,
        ) -> Result<(), BoxError> {
            go_on.await?;
            Ok(other.nothing().await?)
        }

        #[on_notice]
        async fn try_to_pass_on(
            &mut self,
            ctx: &Ctx<Self>,
            give_up: Shared<oneshot::Receiver<()>>,
        ) {
            select(ctx.dep::<Puppet>().note(0), give_up).await;
        }

        #[on_notice]
        fn nothing(&mut self) {}
    }

    let builder = quiet().plugin_with("a", |_| Ok(Side)).plugin_with("b", |_| Ok(Side));
    let Stage { engine, puppets: [sink], .. } = stage(builder.mailbox("sink", 1), ["sink"]);
    let [a, b] = ["a", "b"].map(|name| engine.get_named::<Side>(name).unwrap());
    let gate = sink.held();
    let [(cross, crossing), (give_up, giving_up)] = [(); 2].map(|()| oneshot::channel());
    let (crossing, giving_up) = (crossing.shared(), giving_up.shared());
    for (side, other) in [(&a, &b), (&b, &a)] {
        (0..300)
            .for_each(|key| side.at(key).cross(other.at(key), crossing.clone()).send().unwrap());
        // Other keys keep it backed up until those have begun to wait.
        taken_until_backed_up(20_000, |key| side.at(300 + key).try_to_pass_on(giving_up.clone()));
    }
    cross.send(()).unwrap();
    std::thread::sleep(BRIEFLY * 10);
    give_up.send(()).unwrap();
    gate.open();
    eventually(|| ["a", "b"].iter().all(|name| engine.stats()[*name].queued == 0));
    engine.close().unwrap();
}
