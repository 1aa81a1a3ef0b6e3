//! The console names the plugin at the root of a backlog, however the wait is passed on.

use ek_console::Console;
use ek_core::EngineBuilder;
use futures::FutureExt;

use super::browser::Browser;
use super::*;

fn with_console() -> EngineBuilder {
    quiet().with::<Console>().alarm_after(10 * PATIENCE)
}

/// Each waits at the gate. They all have one way in, `take`.
macro_rules! slow {
    ($name:ident, [$($key:tt)*], $($handler:tt)*) => {
        #[plugin(manual, name = "slow", mailbox = 2, $($key)*)]
        #[derive(Clone)]
        struct $name(Gate);

        #[handlers]
        impl $name {
            $($handler)*
        }
    };
}

slow!(
    Inline,
    [],
    #[on_req(inline)]
    fn take(&self, _ctx: &Ctx<Self>) {
        self.0.pass()
    }
);
slow!(
    Pool,
    [pool = 2],
    #[on_notice]
    fn take(&self) {
        self.0.pass()
    }
);
slow!(
    Keyed,
    [keyed = u8],
    #[on_notice]
    fn take(&self) {
        self.0.pass()
    }
);
slow!(
    Lossy,
    [overflow = drop_newest],
    #[on_event]
    fn take(&self, _: &Ping) {
        self.0.pass()
    }
);
slow!(
    Tasks,
    [tasks = 1],
    #[on_notice]
    fn take(&self, ctx: &Ctx<Self>) {
        let gate = self.0.clone();
        ctx.task(async move { gate.pass() }, |_, _, ()| Ok(()));
    }
);

/// Has `a` do something that `slow` holds up.
fn blames_slow<P: ek_core::Plugin + Clone + Sync + Send>(
    slow: fn(Gate) -> P,
    job: fn(&MainEngine),
    why: &str,
) {
    let gate = Gate::default();
    let plugin = slow(gate.clone());
    let builder = with_console();
    let is_many = ["Pool", "Keyed"].iter().any(|it| std::any::type_name::<P>().ends_with(it));
    let builder = if is_many {
        builder.plugin_with("slow", move |_| Ok(plugin.clone()))
    } else {
        builder.plugin(plugin)
    };
    let Stage { engine, puppets: [a], .. } = stage(builder, ["a"]);
    let browser = Browser::of(&engine);
    // Who is running a request in place is known only if that began while the engine was measured.
    browser.json("view.json");
    let inside = engine.clone();
    let done = a.starts(move |_| job(&inside));
    browser.await_summary(&format!("`slow` is the bottleneck: #% busy, and {why}."));
    gate.open();
    done.recv().unwrap();
}

const WAITING: &str = "`a` is waiting for it";

#[test]
fn an_inline_handler_is_not_taken_for_its_asker() {
    blames_slow(Inline, |engine| engine.get::<Inline>().unwrap().take().wait().unwrap(), WAITING);
}

#[test]
fn a_pool_is_one_bottleneck() {
    blames_slow(
        Pool,
        |it| (0..9).for_each(|_| it.get::<Pool>().unwrap().take().send().unwrap()),
        WAITING,
    );
}

#[test]
fn one_hot_key_makes_its_plugin_the_bottleneck() {
    let send = |it: &MainEngine| {
        (0..9).for_each(|_| it.get::<Keyed>().unwrap().at(7).take().send().unwrap())
    };
    blames_slow(Keyed, send, WAITING);
}

#[test]
fn a_plugin_at_its_limit_of_tasks_is_busy() {
    blames_slow(
        Tasks,
        |it| (0..9).for_each(|_| it.get::<Tasks>().unwrap().take().send().unwrap()),
        WAITING,
    );
}

#[test]
fn one_that_drops_events_is_found_though_nobody_waits() {
    let publish = |engine: &MainEngine| {
        for _ in 0..9 {
            engine.publish(Ping(0)).send().unwrap();
            eventually(|| engine.inspector().snapshot().unwrap()["slow"].doing == ["in `take`"]);
        }
    };
    blames_slow(Lossy, publish, "its mailbox is #% full");
}

#[test]
fn the_blame_goes_down_a_chain_of_waits_for_room_and_for_replies() {
    let builder = with_console().mailbox("a", 1).mailbox("b", 1);
    let Stage { engine, puppets: [a, b, c, d], .. } = stage(builder, ["a", "b", "c", "d"]);
    let browser = Browser::of(&engine);
    browser.await_summary("Nothing is backed up.");
    let gate = c.held();
    for asker in [&b, &d] {
        let c = c.clone();
        asker.starts(move |_| c.echo(0).wait());
    }
    a.starts(move |_| (0..3).try_for_each(|it| b.note(it).send()));
    let application = std::thread::spawn(move || (0..3).try_for_each(|it| a.note(it).send()));
    browser.await_summary("`c` is the bottleneck: #% busy, and `b` and `d` are waiting for it.");
    gate.open();
    application.join().unwrap().unwrap();
    browser.await_summary("Nothing is backed up.");
}

#[test]
fn the_application_is_named_when_it_is_what_waits() {
    let Stage { engine, puppets: [a], .. } = stage(with_console().mailbox("a", 1), ["a"]);
    let gate = a.held();
    let application = std::thread::spawn(move || (0..3).try_for_each(|it| a.note(it).send()));
    Browser::of(&engine)
        .await_summary("`a` is the bottleneck: #% busy, and the application is waiting for it.");
    gate.open();
    application.join().unwrap().unwrap();
}

#[test]
fn a_reply_that_is_kept_for_later_is_no_backlog() {
    let Stage { engine, puppets: [a, b], .. } = stage(with_console(), ["a", "b"]);
    let (keep, kept) = crossbeam_channel::bounded(1);
    a.starts(move |_| b.later(Box::new(move |reply| keep.send(reply).unwrap())).wait());
    let reply = kept.recv().unwrap();
    Browser::of(&engine).await_summary("Nothing is backed up.");
    reply.send(0);
}

#[test]
fn one_that_is_idle_but_slow_to_reply_is_blamed_for_the_backlog_behind_its_asker() {
    let Stage { engine, puppets: [a, b], .. } = stage(with_console().mailbox("a", 1), ["a", "b"]);
    let (keep, kept) = crossbeam_channel::bounded(1);
    a.starts(move |_| b.later(Box::new(move |reply| keep.send(reply).unwrap())).wait());
    let reply = kept.recv().unwrap();
    a.note(0).send().unwrap();
    Browser::of(&engine)
        .await_summary("`b` is the bottleneck: it is slow to reply, and `a` is waiting for it.");
    reply.send(0);
}

#[plugin(manual, keyed = u8, mailbox = 1)]
#[derive(Default)]
struct Sessions;

#[handlers]
impl Sessions {
    #[on_notice]
    fn run(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }
}

#[test]
fn keys_that_mostly_wait_pass_the_blame_on_though_one_is_at_work() {
    let Stage { engine, puppets: [db], .. } = stage(with_console().with::<Sessions>(), ["db"]);
    let (gate, sessions) = (db.held(), engine.get::<Sessions>().unwrap());
    let working = gate.clone();
    sessions.at(0).run(Box::new(move || working.pass())).send().unwrap();
    for key in [1, 2, 3, 3] {
        let db = db.clone();
        sessions.at(key).run(Box::new(move || _ = db.echo(0).wait())).send().unwrap();
    }
    Browser::of(&engine)
        .await_summary("`db` is the bottleneck: #% busy, and `sessions` is waiting for it.");
    gate.open();
}

#[plugin(manual, keyed = u32, shared = "one thread")]
#[derive(Default)]
struct Crowd;

#[handlers]
impl Crowd {
    #[on_notice]
    fn take(&self, gate: Gate) {
        gate.pass();
    }
}

#[test]
fn a_sender_that_waits_for_new_keys_to_begin_is_not_to_blame() {
    let engine = with_console().with::<Crowd>().start().unwrap();
    let (gate, crowd) = (Gate::default(), engine.get::<Crowd>().unwrap());
    let sent = gate.clone();
    let application = std::thread::spawn(move || {
        (0..500).try_for_each(|key| crowd.at(key).take(sent.clone()).send())
    });
    Browser::of(&engine).await_summary(
        "`crowd` is the bottleneck: #% busy, and the application is waiting for it.",
    );
    gate.open();
    application.join().unwrap().unwrap();
}

#[plugin(manual, tasks = 4, mailbox = 1)]
#[derive(Default)]
struct Client;

type Work = futures::future::BoxFuture<'static, ()>;

#[handlers]
impl Client {
    #[on_notice]
    fn task(&self, ctx: &Ctx<Self>, work: Work) {
        ctx.task(work, |_, _, ()| Ok(()));
    }

    #[on_notice(concurrent = 4)]
    async fn overlap(&self, work: Work) {
        work.await;
    }
}

#[test]
fn one_of_many_calls_that_waits_for_another_plugin_does_not_pass_the_blame_on() {
    for send in [ClientRef::task, ClientRef::overlap] {
        let Stage { engine, puppets: [db], .. } = stage(with_console().with::<Client>(), ["db"]);
        let client = engine.get::<Client>().unwrap();
        let (keep, _kept) = crossbeam_channel::bounded(1);
        let ask = db.later(Box::new(move |reply| keep.send(reply).unwrap()));
        send(&client, ask.map(drop).boxed()).send().unwrap();
        let (_end, ended) = futures::channel::oneshot::channel::<()>();
        let ended = ended.shared();
        (0..4).for_each(|_| send(&client, ended.clone().map(drop).boxed()).send().unwrap());
        Browser::of(&engine)
            .await_summary("`client` is the bottleneck: #% busy, and its mailbox is #% full.");
    }
}

#[test]
fn it_says_when_most_messages_fail() {
    let Stage { engine, puppets: [a], .. } = stage(with_console(), ["a"]);
    a.does(|ctx| ctx.every(BRIEFLY, |_, _, _| Err("as planned".into())).unwrap());
    Browser::of(&engine).await_summary("`a` is failing on most messages.");
}
