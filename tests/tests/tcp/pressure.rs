use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::*;

fn line(number: usize) -> String {
    format!("line {number:0994}\n")
}

/// Writes lines until the source has paused and the socket takes no more. Returns the bytes written.
pub fn fill(stream: &mut TcpStream, monitor: &Monitor) -> usize {
    stream.set_nonblocking(true).unwrap();
    let mut written = 0;
    eventually(|| {
        while let Ok(count) = stream.write(&line(written / 1000).as_bytes()[written % 1000..]) {
            written += count;
        }
        monitor.counters().pauses > 0
    });
    stream.set_nonblocking(false).unwrap();
    written
}

#[test]
fn a_slow_subscriber_pushes_back_on_a_flood_alone_and_a_paused_connection_is_not_idle() {
    let (engine, monitor, sink) =
        hosted(Settings { idle_timeout: Duration::from_secs(1), ..any_port() });
    let mut flood = send(monitor.local_addr(), "");
    let written = fill(&mut flood, &monitor);
    assert!(monitor.counters().bytes < 3 << 20, "{}", monitor.counters());

    // Another is read meanwhile. Its timing out shows that the flood has been paused for as long.
    let before = monitor.counters().frames;
    let _silent = send(monitor.local_addr(), "other\n");
    eventually(|| !monitor.counters().rejected.is_empty());
    assert_eq!((monitor.counters().frames, monitor.counters().open), (before + 1, 1));

    sink.gate.open();
    flood.write_all(&line(written / 1000).as_bytes()[written % 1000..]).unwrap();
    drop(flood);
    eventually(|| monitor.counters().open == 0);
    engine.close().unwrap();
    let flooded = sink.frames.all().into_iter().filter(|(connection, _)| *connection == 1);
    assert!(
        flooded
            .map(|(_, frame)| frame)
            .eq((0..=written / 1000).map(|n| line(n).trim_end().as_bytes().to_vec()))
    );
    assert_eq!(sink.rejected.all(), [Reason::Idle]);
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs Linux's large socket buffers")]
fn many_floods_together_are_bounded_and_a_close_waits_for_the_subscriber() {
    let (engine, monitor, sink) = hosted(any_port());
    let floods: Vec<_> = (0..40).map(|_| send(monitor.local_addr(), "")).collect();
    let written: usize = floods.iter().map(|it| fill(&mut it.try_clone().unwrap(), &monitor)).sum();
    assert!(
        written > 24 << 20 && monitor.counters().bytes < 17 << 20,
        "{written}: {}",
        monitor.counters()
    );
    std::thread::scope(|scope| {
        let closing = scope.spawn(|| engine.close());
        // A producer that has not looked at its stop signal is cut off after a second.
        std::thread::sleep(Duration::from_millis(1200));
        sink.gate.open();
        closing.join().unwrap().unwrap();
    });
    assert_eq!(engine.stats()["tcp_source"].failed_hooks, 0);
    assert_eq!(sink.frames.all().len() as u64, monitor.counters().frames);
    assert!(monitor.counters().bytes > 20 << 20);
}

#[test]
fn a_close_ends_though_a_sender_never_does() {
    let (engine, monitor, sink) = hosted(any_port());
    sink.gate.open();
    let mut flood = send(monitor.local_addr(), "");
    std::thread::scope(|scope| {
        scope.spawn(move || while flood.write_all(&[b'x'; 1 << 16]).is_ok() {});
        eventually(|| monitor.counters().bytes > 0);
        engine.close().unwrap();
    });
    assert_eq!(monitor.counters().open, 0);
}

#[test]
fn a_thousand_connections_at_once_lose_nothing() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let limit = getrlimit(Resource::Nofile);
        let current = limit.current.map(|it| it.max(4096).min(limit.maximum.unwrap_or(u64::MAX)));
        setrlimit(Resource::Nofile, Rlimit { current, ..limit }).unwrap();
    }
    let (engine, monitor, sink) = hosted(any_port());
    sink.gate.open();
    let connect = |earlier: u64| {
        // macOS lets only 128 connections wait to be accepted.
        eventually(|| monitor.counters().open + 100 > earlier);
        send(monitor.local_addr(), "")
    };
    let mut senders: Vec<_> = (0..1000).map(connect).collect();
    eventually(|| monitor.counters().open == 1000);
    for round in 0..10 {
        senders.iter_mut().for_each(|sender| writeln!(sender, "round {round}").unwrap());
    }
    drop(senders);
    eventually(|| monitor.counters().open == 0);
    engine.close().unwrap();
    let mut rounds = HashMap::<u64, Vec<Vec<u8>>>::new();
    sink.frames
        .all()
        .into_iter()
        .for_each(|(connection, frame)| rounds.entry(connection).or_default().push(frame));
    let expected: Vec<_> = (0..10).map(|round| format!("round {round}").into_bytes()).collect();
    assert!(rounds.len() == 1000 && rounds.values().all(|it| *it == expected));
    assert_eq!(sink.rejected.all(), []);
}

#[test]
fn large_frames_take_turns_at_the_memory_and_give_it_back() {
    const FRAME: usize = 1 << 20;
    let (source, address) =
        alone(Settings { max_frame_bytes: FRAME, max_buffered_bytes: FRAME, ..any_port() });
    let (monitor, done) = (source.monitor(), AtomicBool::new(false));
    let (senders, peak) = std::thread::scope(|scope| {
        let senders = [(); 16].map(|()| scope.spawn(|| send(address, "x".repeat(FRAME) + "\n")));
        let peak = scope.spawn(|| {
            std::iter::from_fn(|| (!done.load(Relaxed)).then(|| monitor.counters().buffered)).max()
        });
        let frames = take(&source, 16);
        done.store(true, Relaxed);
        assert!(frames.iter().all(|frame| frame.len() == FRAME));
        (senders.map(|it| it.join().unwrap()), peak.join().unwrap())
    });
    assert!(peak.unwrap_or(0) as usize <= 2 * FRAME + 24 * (64 << 10), "{peak:?}");
    eventually(|| monitor.counters().buffered == 0);
    assert_eq!(monitor.counters().open, senders.len() as u64);
}

#[test]
fn a_drip_that_holds_the_memory_delays_no_small_frame_and_is_ended_for_a_large_one() {
    let (source, address) = alone(Settings {
        max_buffered_bytes: 100_000,
        idle_timeout: Duration::from_secs(1),
        ..any_port()
    });
    let mut drip = send(address, "x".repeat(300_000));
    eventually(|| source.monitor().counters().buffered == 300_000);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while drip.write_all(b"x").is_ok() {
                std::thread::sleep(Duration::from_millis(5))
            }
        });
        send(address, "small\n");
        assert_eq!(take(&source, 1), ["small"]);
        scope.spawn(|| send(address, "y".repeat(200_000) + "\n"));
        assert!(take(&source, 3) == ["!cut_off", "!too_slow", &"y".repeat(200_000)]);
    });
}

/// Keeps its frames through a quarantine, since it is handed over as a value.
#[plugin(manual, on_panic = quarantine)]
struct Fragile(Trace<Vec<u8>>);

#[handlers]
impl Fragile {
    #[on_event]
    fn batch(&mut self, batch: &Batch) {
        batch.frames().for_each(|frame| self.0.push(frame.to_vec()));
    }

    #[on_req]
    fn crash(&self) {
        panic!("on purpose");
    }
}

/// An engine whose source has a line in hand, and nobody to take it.
fn stalled_by_a_quarantine() -> (MainEngine, TcpStream, Trace<Vec<u8>>) {
    let (frames, witness) = (Trace::default(), Witness::default());
    let builder = quiet().plugin(witness.clone()).plugin(Fragile(frames.clone()));
    let engine = builder.plugin(TcpSource::new(any_port())).start().unwrap();
    let monitor = engine.get::<TcpSource>().unwrap().monitor().wait().unwrap();
    engine.get::<Fragile>().unwrap().crash().wait().unwrap_err();
    eventually(|| engine.state("fragile") == Some(PluginState::Quarantined));
    let stream = send(monitor.local_addr(), line(0));
    eventually(|| witness.log.mentions(&["has stopped reading", "quarantined"]));
    (engine, stream, frames)
}

#[test]
fn a_source_waits_out_the_quarantine_of_its_only_subscriber() {
    let (engine, mut stream, frames) = stalled_by_a_quarantine();
    (1..20).for_each(|number| stream.write_all(line(number).as_bytes()).unwrap());
    drop(stream);
    engine.revive("fragile").unwrap();
    engine.close().unwrap();
    assert!(frames.all().into_iter().eq((0..20).map(|n| line(n).trim_end().as_bytes().to_vec())));
}

#[test]
fn a_close_fails_if_a_source_still_has_nobody_to_take_its_frames() {
    let (engine, _stream, frames) = stalled_by_a_quarantine();
    let error = engine.close().unwrap_err().to_string();
    assert!(error.contains("were refused") && frames.all().is_empty(), "{error}");
}
