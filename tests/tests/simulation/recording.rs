//! The recorder.

use ek_record::{EventTypes, Events, Recorder, Replay};
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quote {
    pub symbol: String,
    pub price: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Halt;

pub fn events() -> Events<impl EventTypes> {
    Events::of::<Quote>("quote").and::<Halt>("halt")
}

pub fn quote(symbol: &str, price: f64) -> Quote {
    Quote { symbol: symbol.to_owned(), price }
}

/// Writes down each event, and with `true` its time.
#[plugin(manual)]
pub struct Watcher(pub Trace, pub bool);

#[handlers]
impl Watcher {
    #[on_event]
    fn quote(&mut self, ctx: &Ctx<Self>, quote: &Quote) {
        self.note(ctx, format!("{}={}", quote.symbol, quote.price));
    }

    #[on_event]
    fn halt(&mut self, ctx: &Ctx<Self>, _: &Halt) {
        self.note(ctx, "halt".into());
    }

    fn note(&self, ctx: &Ctx<Self>, what: String) {
        self.0.push(if self.1 { format!("{}:{what}", millis(ctx.wall_time())) } else { what });
    }
}

fn replayed(path: &std::path::Path) -> Result<Vec<String>, String> {
    let (mut replay, seen) = (Replay::open(path, &events()).unwrap(), Trace::default());
    let sim =
        quiet().plugin(Watcher(seen.clone(), false)).simulate(replay.opening_time(), 0).unwrap();
    replay.run(&sim).map(|_| seen.all()).map_err(|error| error.to_string())
}

#[test]
fn it_writes_version_1_of_the_format() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let sim = quiet().plugin(Recorder::new(file.path(), &events())).simulate(opening(), 0).unwrap();
    sim.advance(Duration::from_millis(250)).unwrap();
    sim.publish(quote("A\n\"B", 0.1 + 0.2)).unwrap();
    sim.advance(SECOND * 60 + Duration::from_micros(7)).unwrap();
    sim.publish(Halt).unwrap();
    sim.engine().settle().unwrap();
    assert_eq!(std::fs::read_to_string(&file).unwrap(), include_str!("version-1.jsonl"));
}

#[test]
fn all_that_several_threads_publish_is_replayed_each_in_its_order() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let builder = quiet().plugin(Recorder::new(file.path(), &events())).mailbox("recorder", 8);
    let (engine, names) = (builder.start().unwrap(), ["a", "b", "c"]);
    let prices = || {
        let mut random = fastrand::Rng::with_seed(1);
        (0..3000).map(move |_| f64::from_bits(random.u64(..0x7ff << 52)))
    };
    std::thread::scope(|scope| {
        for name in names {
            let engine = &engine;
            scope.spawn(move || {
                prices().for_each(|price| engine.publish(quote(name, price)).send().unwrap())
            });
        }
    });
    engine.close().unwrap();
    let seen = replayed(file.path()).unwrap();
    for name in names {
        let own = seen.iter().filter(|it| it.starts_with(name)).cloned();
        assert!(own.eq(prices().map(|price| format!("{name}={price}"))));
    }
}

#[test]
fn an_event_that_json_cannot_hold_fails_the_close_and_stops_the_replay() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let engine = quiet().plugin(Recorder::new(file.path(), &events())).start().unwrap();
    [1.0, f64::NAN, 2.0]
        .into_iter()
        .for_each(|price| engine.publish(quote("a", price)).send().unwrap());
    assert!(engine.close().unwrap_err().to_string().contains("1 events could not be recorded"));
    assert_eq!(std::fs::read_to_string(&file).unwrap().lines().count(), 4);
    let error = replayed(file.path()).unwrap_err();
    assert!(error.starts_with("line 3") && error.contains("NaN"), "{error}");
}

#[test]
fn it_overwrites_nothing_but_a_recording_without_events() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let start = || quiet().plugin(Recorder::new(file.path(), &events())).start();
    start().unwrap().close().unwrap();
    let engine = start().unwrap();
    assert!(cfg!(windows) || start().unwrap_err().to_string().contains("another recorder"));
    engine.publish(Halt).send().unwrap();
    drop(engine);
    assert!(start().unwrap_err().to_string().contains("there already"));
    assert_eq!(replayed(file.path()).unwrap(), ["halt"]);
    std::fs::write(&file, "notes").unwrap();
    assert!(start().is_err() && std::fs::read(&file).unwrap() == b"notes");
}

#[test]
fn a_name_or_a_type_may_be_there_only_once() {
    let twice = Events::of::<Quote>("it").and::<Halt>("It");
    let error = quiet().plugin(Recorder::new("unused.jsonl", &twice)).start().unwrap_err();
    assert!(error.to_string().contains("one name of its own"), "{error}");
    assert!(Replay::new(&b""[..], &events().and::<Halt>("again")).is_err());
}

/// A pipe that has lost its reader refuses writes, until it has another.
#[cfg(target_os = "linux")]
#[test]
fn while_it_cannot_write_publishers_wait_and_nothing_is_lost() {
    use std::io::Read;

    for is_mended in [true, false] {
        let directory = tempfile::tempdir().unwrap();
        let (path, log) = (directory.path().join("pipe"), Trace::default());
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
        let mut reader = std::fs::File::options().read(true).write(true).open(&path).unwrap();
        let builder = quiet().plugin(Recorder::new(&path, &events())).plugin(Listener(log.clone()));
        let engine = builder.mailbox("recorder", 4).start().unwrap();
        assert!(reader.read(&mut [0; 256]).unwrap() > 0);
        drop(reader);

        let publish = || engine.publish(Halt).timeout(SECOND / 2).send();
        let accepted = (0..100_000).take_while(|_| publish().is_ok()).count();
        assert!(accepted < 2000, "{accepted}");
        eventually(|| log.mentions(&["cannot write", "go on trying"]));
        if is_mended {
            let reader = std::fs::File::open(&path).unwrap();
            let reading = std::thread::spawn(|| std::io::read_to_string(reader).unwrap());
            engine.close().unwrap();
            assert_eq!(reading.join().unwrap().lines().count(), accepted);
        } else {
            let error = engine.close().unwrap_err().to_string();
            assert!(error.contains(&format!("{accepted} events were not written")), "{error}");
        }
    }
}
