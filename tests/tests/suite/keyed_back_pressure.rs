//! All the keys of a plugin together hold a bounded amount of mail.

use ek_core::Keyed;
use ek_core::prelude::*;
use ek_tests::*;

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

    #[on_notice]
    fn hold(&mut self, gate: Gate) {
        gate.pass();
    }

    #[on_notice]
    fn nothing(&mut self) {}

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
        let mut sent = 0;
        while sent < 20_000 {
            let call = if by_event {
                engine.publish(Visit(sent))
            } else {
                sessions.at(sent).pass_on(sent)
            };
            match call.timeout(BRIEFLY).send() {
                Ok(()) => sent += 1,
                Err(SendError::Timeout { target, .. }) if target == "sink" => break,
                // Its keys were slow to begin.
                Err(error) => assert!(matches!(error, SendError::Timeout { .. }), "{error}"),
            }
        }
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
