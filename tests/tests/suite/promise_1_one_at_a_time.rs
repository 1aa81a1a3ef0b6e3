use std::collections::HashSet;
use std::rc::Rc;
use std::thread::{self, ThreadId};

use ek_core::prelude::*;
use ek_tests::*;

/// Holds an `Rc`, so it can only ever have been on one thread.
#[plugin(manual)]
struct Recorder(Rc<Trace<(&'static str, ThreadId)>>);

#[handlers]
impl Recorder {
    fn record(&self, what: &'static str) {
        self.0.push((what, thread::current().id()));
    }

    fn work(&self) {
        self.record("enter");
        thread::yield_now();
        self.record("leave");
    }

    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        ctx.me().notice().send()?;
        thread::yield_now();
        self.record("started");
        Ok(())
    }

    #[on_stop]
    fn stop(&mut self, ctx: &Ctx<Self>) {
        self.record("stopping");
        if ctx.me().notice().send().is_ok() {
            self.record("accepted mail in on_stop");
        }
    }

    #[on_notice]
    fn notice(&mut self) {
        self.work();
    }

    #[on_req]
    fn request(&mut self) {
        self.work();
    }

    #[on_event]
    fn event(&mut self, _: &Ping) {
        self.work();
    }

    #[on_event("eWork")]
    fn topic(&mut self) {
        self.work();
    }
}

#[test]
fn hooks_and_handlers_take_turns_on_one_thread() {
    let trace = Trace::default();
    let shared = trace.clone();
    let build = move |_: &Ctx<Recorder>| Ok(Recorder(Rc::new(shared.clone())));
    let engine = quiet().plugin_with("recorder", build).start().unwrap();
    let stub = engine.get::<Recorder>().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| (0..100).for_each(|_| stub.notice().send().unwrap()));
        scope.spawn(|| (0..100).for_each(|_| stub.request().wait().unwrap()));
        scope.spawn(|| (0..100).for_each(|n| engine.publish(Ping(n)).send().unwrap()));
        scope.spawn(|| (0..100).for_each(|_| engine.put("eWork", ()).send().unwrap()));
    });
    assert!(
        ek_tests::undone(engine.close())[0].starts_with("1 messages to `recorder` were refused")
    );

    let (steps, threads): (Vec<_>, HashSet<_>) = trace.all().into_iter().unzip();
    assert_eq!(steps, [vec!["started"], ["enter", "leave"].repeat(401), vec!["stopping"]].concat());
    assert_eq!(threads.len(), 1);
    assert!(!threads.contains(&thread::current().id()));
}

#[test]
fn a_plugin_that_blocks_holds_up_no_other() {
    let Stage { puppets: [a, b], engine: _engine, .. } = stage(quiet(), ["a", "b"]);
    let gate = a.held();
    assert_eq!(b.echo(1).wait(), Ok(1));
    gate.open();
}
