//! What cannot be simulated, and the fakes that stand in for it.

use ek_core::reactor::Interest;
use ek_core::testing::Fake;

use super::*;

#[track_caller]
fn assert_refused(outcome: Result<(), PluginError>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(matches!(error, PluginError::NotSimulated { .. }), "{error}");
    assert!(error.to_string().starts_with(words), "{error}");
}

#[plugin(manual, publishes = [Ping])]
#[derive(Default)]
struct Feed;

#[handlers]
impl Feed {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) {
        ctx.spawn(|feed| Ok(feed.publish(Ping(1)).send()?));
    }
}

#[plugin(manual)]
#[derive(Default)]
struct Odd(u64);

#[handlers]
impl Odd {
    #[on_event]
    fn ping(&mut self, ping: &Ping) {
        self.0 += ping.0;
    }

    #[on_req]
    fn total(&self) -> u64 {
        self.0
    }

    #[on_req]
    fn by_thread(&mut self, reply: Reply<()>) {
        std::thread::spawn(|| reply.send(())).join().unwrap();
    }

    #[on_notice]
    async fn nap(&mut self) {
        tokio::time::sleep(SECOND).await;
    }

    #[on_notice]
    async fn hear(&mut self, from: futures::channel::oneshot::Receiver<()>) {
        from.await.unwrap();
    }

    #[on_notice]
    fn detach(&mut self) {
        tokio::spawn(async {});
    }

    #[on_notice]
    async fn lock_often(&mut self) {
        let mutex = tokio::sync::Mutex::new(1);
        for _ in 0..1000 {
            self.0 += *mutex.lock().await;
        }
    }

    #[on_req]
    fn hand_over(&mut self, to: std::sync::mpsc::Sender<Reply<()>>, reply: Reply<()>) {
        to.send(reply).unwrap();
    }

    #[on_signal(SIGTERM)]
    fn signalled(&mut self) {}
}

fn with_odd() -> (Simulation, OddRef, Trace) {
    let (sim, [], log) = stage_of(quiet().with::<Odd>(), [], 0);
    let odd = sim.engine().get::<Odd>().unwrap();
    (sim, odd, log)
}

#[test]
fn a_producer_at_the_start_is_refused_by_name() {
    assert_refused(
        quiet().with::<Feed>().simulate(opening(), 0).map(drop),
        "`feed` starts a producer thread",
    );
}

#[test]
fn a_watch_is_refused_though_the_plugin_makes_light_of_it() {
    type Watch = fn(&Ctx<Puppet>) -> bool;
    let watches: [(Watch, &str); 3] = [
        (
            |ctx| ctx.watch_fd(socket_pair().0, Interest::Read, |_, _, _, _| Ok(true)).is_ok(),
            "a descriptor",
        ),
        (|ctx| ctx.watch_path(std::env::temp_dir(), |_, _, _| Ok(())).is_ok(), "a path"),
        (
            |ctx| {
                let mut child = child_that_exits(0);
                child.wait().unwrap();
                ctx.watch_child(&mut child, |_, _| Ok(())).is_ok()
            },
            "a child",
        ),
    ];
    for (watch, what) in watches {
        let (sim, [puppet], log) = stage_of(quiet(), ["a"], 0);
        assert!(!puppet.runs(watch));
        let words = format!("`a` watches {what}");
        assert_refused(sim.advance(SECOND), &words);
        assert_refused(sim.publish(Ping(1)), &words);
        assert_refused(sim.engine().settle(), &words);
        assert_refused(sim.engine().close(), &words);
        assert!(log.mentions(&[&words]) && millis(sim.wall_time()) == 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tokio_timer_is_refused_even_inside_a_runtime() {
    let (sim, odd, _) = with_odd();
    odd.nap().await.unwrap();
    assert_refused(sim.advance(SECOND), "`odd` uses a timer or socket of tokio's");
}

#[test]
fn mail_replies_and_wake_ups_from_other_threads_are_named() {
    let (sim, odd, _) = with_odd();
    let asked = std::thread::spawn(move || odd.total().timeout(PATIENCE * 2).wait());
    assert!(matches!(asked.join().unwrap(), Err(AskError::Timeout { .. })));
    assert_refused(sim.advance(SECOND), "`odd` was sent mail by another thread");

    let (sim, odd, _) = with_odd();
    odd.by_thread().wait().unwrap();
    assert_refused(sim.advance(SECOND), "`odd` answered a request from another thread");

    let ((sim, odd, log), (tell, told)) = (with_odd(), futures::channel::oneshot::channel());
    odd.hear(told).send().unwrap();
    sim.advance(SECOND).unwrap();
    assert!(log.mentions(&["odd", "`hear`", "cannot see"]), "{:?}", log.all());
    std::thread::spawn(|| tell.send(())).join().unwrap().unwrap();
    assert_refused(sim.advance(SECOND), "`odd` was woken by another thread");
}

#[test]
fn a_channel_inside_the_simulation_works() {
    let ((sim, odd, _), (tell, told)) = (with_odd(), futures::channel::oneshot::channel());
    odd.hear(told).send().unwrap();
    sim.publish(Ping(3)).unwrap();
    tell.send(()).unwrap();
    assert_eq!(odd.total().wait(), Ok(3));
    sim.engine().close().unwrap();
}

#[test]
fn signals_a_bus_and_a_close_from_elsewhere_are_not_passed_over_in_silence() {
    let (sim, _, log) = with_odd();
    assert!(log.mentions(&["odd", "`signalled` never runs"]));
    let engine = sim.engine().clone();
    let closed = std::thread::spawn(move || engine.close()).join().unwrap();
    assert!(closed.unwrap_err().to_string().contains("only by the thread"));
    let with_bus = quiet().bus(ek_core::ek_event::EventEngine::new()).simulate(opening(), 0);
    assert!(with_bus.unwrap_err().to_string().contains("bus"));
}

#[test]
fn an_event_comes_from_the_fake_that_stands_in_for_its_publisher() {
    let builder = quiet().with::<Feed>().with::<Odd>().inputs("odd", ["feed"]);
    let sim = builder.fake(Fake::<Feed>::new()).simulate(opening(), 0).unwrap();
    sim.publish(Ping(5)).unwrap();
    assert_eq!(sim.engine().get::<Odd>().unwrap().total().wait(), Ok(5));
}

#[test]
fn a_fake_stands_in_for_an_instance_of_the_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let entry = |key, connect, rest| {
        format!("[[instances]]\nkey = '{key}'\nconnect = '{connect}'\n{rest}\n")
    };
    let text = [
        entry("east", "feed", ""),
        entry("west", "feed", ""),
        entry("e", "odd", "inputs = ['east']"),
        entry("w", "odd", "inputs = ['west']"),
    ];
    std::fs::write(&file, text.concat()).unwrap();
    let builder = quiet().source::<Feed>("feed").source::<Odd>("odd").config_file(file.path());
    let fake = |name| Fake::<Feed>::new().named(name);
    let sim = builder.fake(fake("east")).fake(fake("west")).simulate(opening(), 0).unwrap();
    assert!(sim.publish(Ping(1)).unwrap_err().to_string().contains("east, west"));
    assert!(sim.publish_as("e", Ping(1)).unwrap_err().to_string().contains("does not publish"));
    sim.publish_as("west", Ping(2)).unwrap();
    let total = |name| sim.engine().get_named::<Odd>(name).unwrap().total().wait().unwrap();
    assert_eq!([total("e"), total("w")], [0, 2]);
}

#[test]
fn a_task_on_tokio_is_refused_at_once() {
    let (sim, odd, _) = with_odd();
    odd.detach().send().unwrap();
    assert_refused(sim.advance(SECOND), "`odd` spawns a task on tokio");
}

#[tokio::test]
async fn tokios_locks_work_though_the_driver_is_a_task_of_tokios() {
    let (_sim, odd, _) = with_odd();
    odd.lock_often().send().unwrap();
    assert_eq!(odd.total().wait(), Ok(1000));
}

#[test]
fn a_reply_that_is_still_outside_at_the_close_is_named() {
    let ((sim, odd, _), (to, _kept)) = (with_odd(), std::sync::mpsc::channel());
    assert!(odd.hand_over(to).wait().is_err());
    assert_refused(sim.engine().close(), "`odd` has given a `Reply` to something outside");
}

#[test]
fn an_event_that_reaches_nobody_is_logged() {
    let (sim, [], log) = stage_of(quiet(), [], 0);
    sim.publish(Ping(1)).unwrap();
    assert!(log.mentions(&["Ping", "no plugin"]));
}
