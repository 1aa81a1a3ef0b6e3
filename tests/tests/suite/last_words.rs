//! What `on_stop` broadcasts arrives, whatever the plugins are called.

use ek_core::LogRecord;
use ek_core::prelude::*;
use ek_tests::{Trace, quiet, undone};

/// Takes lines, and puts them all on a topic as it stops.
#[plugin(manual)]
#[derive(Default)]
struct Batcher(Vec<String>);

#[handlers]
impl Batcher {
    #[on_event("eLine")]
    fn line(&mut self, line: &String) {
        self.0.push(line.clone());
    }

    #[on_stop]
    fn stop(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        ctx.write_log("last words");
        self.flush(ctx)
    }

    #[on_notice]
    fn flush(&mut self, ctx: &Ctx<Self>) -> Result<(), SendError> {
        ctx.put("eBatch", self.0.drain(..).collect::<String>()).send()
    }
}

macro_rules! sink {
    ($name:ident, $($stop:item)?) => {
        #[plugin(manual)]
        struct $name(Trace);

        #[handlers]
        impl $name {
            #[on_event("eBatch")]
            fn batch(&mut self, batch: &String) {
                self.0.push(batch);
            }

            $($stop)?
        }
    };
}

sink!(Silent,);
sink!(
    Closing,
    #[on_stop]
    fn stop(&mut self) {}
);
sink!(
    Talking,
    #[on_stop]
    fn stop(&mut self, ctx: &Ctx<Self>) {
        ctx.write_log("closed")
    }
);

#[plugin(manual)]
struct FileLog(Trace);

#[handlers]
impl FileLog {
    #[on_event("eLog")]
    fn line(&mut self, record: &LogRecord) {
        self.0.push(&record.text);
    }

    #[on_stop]
    fn stop(&mut self, ctx: &Ctx<Self>) {
        ctx.write_log("the log's own last words are no loss");
    }
}

/// Runs the batcher with a sink of this name, which is added before it or after it.
fn last_batch<P: ek_core::Plugin + Send>(
    sink: fn(Trace) -> P,
    name: &str,
    sink_first: bool,
    has_flushed: bool,
) -> (Result<(), PluginError>, Option<String>) {
    let (batches, log) = (Trace::default(), Trace::default());
    let builder = match sink_first {
        true => quiet().plugin_as(name, sink(batches.clone())).plugin(Batcher::default()),
        false => quiet().plugin(Batcher::default()).plugin_as(name, sink(batches.clone())),
    };
    let engine = builder.plugin_as(&format!("{name}-log"), FileLog(log.clone())).start().unwrap();
    if has_flushed {
        engine.notify("batcher.flush", ()).send().unwrap();
    }
    engine.put("eLine", String::from("last")).send().unwrap();
    let closed = engine.close();
    assert!(log.mentions(&["last words"]));
    (closed, batches.all().pop())
}

#[test]
fn they_arrive_whatever_the_names_and_the_order() {
    let arrived = (Ok(()), Some("last".to_owned()));
    for (name, sink_first) in [("archive", true), ("archive", false), ("s3", true), ("s3", false)] {
        assert_eq!(last_batch(Silent, name, sink_first, false), arrived);
        assert_eq!(last_batch(Closing, name, sink_first, false), arrived);
        assert_eq!(last_batch(Talking, name, sink_first, true), arrived);
    }
}

#[test]
fn where_nothing_tells_who_writes_to_whom_the_one_added_later_stops_first() {
    for name in ["archive", "s3"] {
        assert_eq!(last_batch(Talking, name, true, false), (Ok(()), Some("last".to_owned())));
        let (closed, batch) = last_batch(Talking, name, false, false);
        assert!(undone(closed).iter().any(|it| it.contains(&format!("to `{name}` were refused"))));
        assert_eq!(batch, None);
    }
}

#[test]
fn a_dependent_that_has_had_to_stop_first_fails_the_close() {
    #[plugin(manual, deps = ["batcher"])]
    struct Report;

    #[handlers]
    impl Report {
        #[on_event("eBatch")]
        fn batch(&mut self) {}
    }

    let batches = Trace::default();
    let builder = quiet().plugin(Batcher::default()).plugin(Report).plugin(Silent(batches.clone()));
    let undone = undone(builder.start().unwrap().close());
    assert!(undone[0].starts_with("1 messages to `report` were refused"), "{undone:?}");
    assert_eq!(batches.all().len(), 1);
}
