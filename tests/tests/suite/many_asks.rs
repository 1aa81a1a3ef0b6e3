//! Many asks in flight from one asker, each of which deadlock detection has to know about.

use ek_core::prelude::*;
use ek_tests::*;
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;

const ASKS: u64 = 30_000;

#[plugin(manual, publishes = [Ping])]
#[derive(Default)]
struct Worker;

#[handlers]
impl Worker {
    #[on_req]
    async fn work(&self, ctx: &Ctx<Self>, number: u64, reports: bool) -> u64 {
        if reports {
            ctx.publish(Ping(number)).await.unwrap();
        }
        number
    }
}

#[plugin(manual, deps = [Worker])]
#[derive(Default)]
struct Coordinator {
    reported: Vec<u64>,
}

#[handlers]
impl Coordinator {
    #[on_req]
    async fn gather(&self, ctx: &Ctx<Self>, reports: bool) -> Result<Vec<u64>, AskError> {
        let asks = (0..ASKS).map(|number| ctx.dep::<Worker>().work(number, reports));
        asks.collect::<FuturesUnordered<_>>().try_collect().await
    }

    #[on_event]
    fn report(&mut self, ping: &Ping) {
        self.reported.push(ping.0);
    }

    #[on_req]
    fn reported(&self) -> Vec<u64> {
        self.reported.clone()
    }
}

fn is_each_number_once(mut list: Vec<u64>) -> bool {
    list.sort_unstable();
    list == numbers(0..ASKS)
}

#[test]
fn all_are_answered() {
    let engine = quiet().with::<Coordinator>().start().unwrap();
    let answers = engine.get::<Coordinator>().unwrap().gather(false).wait().unwrap();
    assert!(is_each_number_once(answers.unwrap()));
}

/// The events fill the asker's mailbox, so each later one closes a cycle and has to overdraw.
#[test]
fn all_are_answered_though_each_publishes_to_the_asker() {
    let engine = quiet().with::<Coordinator>().start().unwrap();
    let coordinator = engine.get::<Coordinator>().unwrap();
    assert!(is_each_number_once(coordinator.gather(true).wait().unwrap().unwrap()));
    assert!(is_each_number_once(coordinator.reported().wait().unwrap()));
}

#[test]
fn asks_that_are_started_are_sent_before_any_is_awaited_while_there_is_room() {
    let engine = quiet().plugin(Puppet::default()).mailbox("puppet", 3).start().unwrap();
    let puppet = engine.get::<Puppet>().unwrap();
    let gate = puppet.held();
    let mut asks: Vec<_> = (0..5).map(|number| puppet.echo(number)).collect();
    let started = asks.iter_mut().map(|ask| ask.start()).take_while(|&is_sent| is_sent).count();
    assert!((2..=3).contains(&started), "{started}");
    assert!(asks[0].start());
    assert_eq!(engine.stats()["puppet"].route("echo").unwrap().accepted, started as u64);
    gate.open();
    assert!(asks.into_iter().map(|ask| ask.wait()).eq((0..5).map(Ok)));
}

#[test]
fn starting_an_ask_is_no_way_to_block_a_shared_plugin() {
    let builder =
        quiet().plugin_with("shared", |_| Ok(Puppet::default())).shared_with("shared", "group");
    let Stage { engine, .. } = stage(builder, ["a"]);
    let reply = engine.get_named::<Puppet>("shared").unwrap().does(|ctx| {
        let mut ask = ctx.ask::<u64>("a.echo", 1u64);
        ask.start();
        ask.wait()
    });
    assert!(matches!(reply, Err(AskError::WouldBlock { .. })), "{reply:?}");
}
