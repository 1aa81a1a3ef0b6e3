//! A callback replaces its stream, in the event loop and in a plugin.

use std::io::{Read, Write};

use ek_core::prelude::*;
use ek_core::reactor::{AsFd, BorrowedFd, EventLoop, Interest, Mode, Ready, Source, SourceId};
use ek_tests::*;

type Done = Result<(), BoxError>;

/// Our end, which never blocks, and the peer.
fn connection() -> (Socket, Socket) {
    let (ours, peer) = socket_pair();
    ours.set_nonblocking(true).unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    (ours, peer)
}

fn read_byte(mut stream: &Socket) -> std::io::Result<u8> {
    let mut byte = [0];
    stream.read_exact(&mut byte)?;
    Ok(byte[0])
}

fn send(mut peer: &Socket, byte: u8) {
    peer.write_all(&[byte]).unwrap();
}

#[track_caller]
fn assert_closed(mut peer: &Socket) {
    assert_eq!(peer.read(&mut [0]).unwrap(), 0);
}

/// Closes `old` and gives its number to `new`, in one step, so that no other test can take it.
#[cfg(unix)]
fn with_number_of(old: Socket, new: Socket) -> Socket {
    let mut number = std::os::fd::OwnedFd::from(old);
    #[cfg(target_os = "linux")]
    rustix::io::dup3(new, &mut number, rustix::io::DupFlags::CLOEXEC).unwrap();
    #[cfg(not(target_os = "linux"))]
    rustix::io::dup2(new, &mut number).unwrap();
    number.into()
}

/// Windows has no way to choose a socket's number.
#[cfg(windows)]
fn with_number_of(_old: Socket, new: Socket) -> Socket {
    new
}

fn replace_keeping_number(stream: &mut Socket, new: Socket) {
    let old = std::mem::replace(stream, connection().0);
    *stream = with_number_of(old, new);
}

#[cfg(target_os = "linux")]
fn unpollable() -> Socket {
    std::os::fd::OwnedFd::from(std::fs::File::open("/dev/null").unwrap()).into()
}

/// A loop, with the bytes that its sources have read and the failures that it has reported.
struct Rig {
    event_loop: EventLoop,
    bytes: Trace<u8>,
    failures: Trace<String>,
}

impl Rig {
    fn new() -> Self {
        let mut event_loop = EventLoop::new().unwrap();
        let failures = Trace::<String>::default();
        let report = failures.clone();
        event_loop.on_failure(move |failure| report.push(failure.reason));
        Self { event_loop, bytes: Trace::default(), failures }
    }

    /// Adds a source whose first call runs `swap`, and makes that call. Later calls read a byte.
    /// Returns the source and its first peer.
    fn swap(
        &mut self,
        swap: impl FnOnce(&mut EventLoop, &mut Socket) -> Done + 'static,
    ) -> (SourceId, Socket) {
        let (ours, peer) = connection();
        let bytes = self.bytes.clone();
        let mut swap = Some(swap);
        let callback = move |event_loop: &mut EventLoop, stream: &mut Socket, _| {
            let byte = read_byte(stream)?;
            match swap.take() {
                Some(swap) => swap(event_loop, stream)?,
                None => bytes.push(byte),
            }
            Ok(())
        };
        let id = self.event_loop.add_io(ours, Interest::Read, callback).unwrap();
        send(&peer, 0);
        assert_eq!(self.busy_turn(), 1);
        (id, peer)
    }

    /// Not every system delivers over loopback before `write` returns.
    fn busy_turn(&mut self) -> usize {
        self.event_loop.run(Some(PATIENCE)).unwrap()
    }

    fn turn(&mut self) -> usize {
        self.event_loop.run(Some(std::time::Duration::ZERO)).unwrap()
    }

    /// Checks that a byte from `peer` causes exactly one call, which reads it.
    #[track_caller]
    fn assert_hears(&mut self, peer: &Socket) {
        let mut expected = self.bytes.all();
        expected.push(7);
        send(peer, 7);
        assert_eq!([self.busy_turn(), self.turn()], [1, 0]);
        assert_eq!(self.bytes.all(), expected);
    }
}

fn add_reader(event_loop: &mut EventLoop, stream: Socket, bytes: Trace<u8>) -> Done {
    event_loop.add_io(stream, Interest::Read, move |_, stream, _| {
        bytes.push(read_byte(stream)?);
        Ok(())
    })?;
    Ok(())
}

#[test]
fn the_new_stream_is_watched_whatever_its_number() {
    for replace in [|stream: &mut Socket, new| *stream = new, replace_keeping_number] {
        let mut rig = Rig::new();
        let (new, new_peer) = connection();
        let (_, old_peer) = rig.swap(move |_, stream| {
            replace(stream, new);
            Ok(())
        });
        assert_closed(&old_peer);
        rig.assert_hears(&new_peer);
    }
}

#[test]
fn an_old_stream_that_stays_open_is_no_longer_watched() {
    for duplicated in [false, true] {
        let mut rig = Rig::new();
        let (new, new_peer) = connection();
        let (keep, _kept) = std::sync::mpsc::channel();
        let (id, old_peer) = rig.swap(move |_, stream| {
            if duplicated {
                keep.send(stream.try_clone()?)?;
                replace_keeping_number(stream, new);
            } else {
                keep.send(std::mem::replace(stream, new))?;
            }
            Ok(())
        });
        send(&old_peer, 1);
        assert_eq!(rig.turn(), 0);
        rig.assert_hears(&new_peer);
        // Anything left in the poll would now call the source that takes this one's place.
        rig.event_loop.remove(id);
        let (idle, _idle_peer) = connection();
        add_reader(&mut rig.event_loop, idle, rig.bytes.clone()).unwrap();
        assert_eq!(rig.turn(), 0);
    }
}

#[test]
fn the_old_stream_can_become_another_source() {
    let mut rig = Rig::new();
    let (new, new_peer) = connection();
    let bytes = rig.bytes.clone();
    let (id, old_peer) = rig.swap(move |event_loop, stream| {
        add_reader(event_loop, std::mem::replace(stream, new), bytes)
    });
    rig.assert_hears(&new_peer);
    rig.event_loop.remove(id);
    rig.assert_hears(&old_peer);
}

#[test]
fn a_source_that_takes_the_old_number_is_left_alone() {
    let endings: [fn(&mut EventLoop, SourceId) -> Done; 6] = [
        |_, _| Ok(()),
        |event_loop, id| event_loop.remove(id).then_some(()).ok_or("it was gone".into()),
        |event_loop, id| Ok(event_loop.set_mode(id, Mode::Off)?),
        |event_loop, id| Ok(event_loop.set_interest(id, Interest::Read)?),
        |_, _| Err("it failed".into()),
        |_, _| panic!("boom"),
    ];
    for ending in endings {
        let mut rig = Rig::new();
        let (new, new_peer) = connection();
        let (other, other_peer) = connection();
        let bytes = rig.bytes.clone();
        let (id, old_peer) = rig.swap(move |event_loop, stream| {
            let old = std::mem::replace(stream, new);
            add_reader(event_loop, with_number_of(old, other), bytes)?;
            ending(event_loop, event_loop.current().unwrap())
        });
        assert_closed(&old_peer);
        rig.assert_hears(&other_peer);
        if rig.event_loop.mode(id).is_some() {
            rig.event_loop.set_mode(id, Mode::On).unwrap();
            rig.assert_hears(&new_peer);
            rig.event_loop.remove(id);
        }
        assert_closed(&new_peer);
        rig.assert_hears(&other_peer);
    }
}

#[test]
fn the_mode_and_interest_that_the_callback_sets_apply_to_the_new_stream() {
    let mut rig = Rig::new();
    let (new, _new_peer) = connection();
    rig.swap(move |event_loop, stream| {
        *stream = new;
        let id = event_loop.current().unwrap();
        event_loop.set_mode(id, Mode::Off)?;
        event_loop.set_mode(id, Mode::OneShot)?;
        Ok(event_loop.set_interest(id, Interest::Write)?)
    });
    assert_eq!(rig.failures.all(), [""; 0]);
    assert_eq!([rig.busy_turn(), rig.turn()], [1, 0]);
}

#[test]
fn a_throttled_source_goes_on_with_the_new_stream() {
    let mut rig = Rig::new();
    let (old, old_peer) = connection();
    let (new, new_peer) = connection();
    let mut new = Some(new);
    let callback = move |_: &mut EventLoop, stream: &mut Socket, _| {
        read_byte(stream)?;
        if let Some(new) = new.take() {
            *stream = new;
        }
        Ok(())
    };
    let id = rig.event_loop.add_io(old, Interest::Read, callback).unwrap();
    rig.event_loop.set_rate_limit(id, 1, PATIENCE).unwrap();
    send(&old_peer, 1);
    send(&new_peer, 2);
    assert_eq!([rig.busy_turn(), rig.turn()], [1, 0]);
    rig.event_loop.set_rate_limit(id, 0, PATIENCE).unwrap();
    assert_eq!([rig.busy_turn(), rig.turn()], [1, 0]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_new_descriptor_that_cannot_be_polled_is_reported() {
    let mut rig = Rig::new();
    let (id, old_peer) = rig.swap(|_, stream| {
        *stream = unpollable();
        Ok(())
    });
    assert_closed(&old_peer);
    assert_eq!(rig.event_loop.mode(id), Some(Mode::Off));
    assert!(matches!(&rig.failures.all()[..], [it] if it.contains("cannot be waited for")));
    assert!(rig.event_loop.set_mode(id, Mode::On).is_err());
}

/// Moves on to the next stream at each call, and has none after the last.
struct Failover(Vec<Socket>);

impl Source for Failover {
    fn fd(&self) -> BorrowedFd<'_> {
        self.0.last().expect("no stream is left").as_fd()
    }

    fn dispatch(&mut self, _: &mut EventLoop, _: Ready) -> Done {
        read_byte(&self.0.pop().unwrap())?;
        Ok(())
    }
}

#[test]
fn a_source_of_your_own_changes_its_descriptor_until_it_has_none() {
    let mut rig = Rig::new();
    let (streams, peers): (Vec<_>, Vec<_>) = (0..3).map(|_| connection()).unzip();
    let id = rig.event_loop.add_source(Failover(streams)).unwrap();
    for peer in peers.iter().rev() {
        send(peer, 1);
        assert_eq!([rig.busy_turn(), rig.turn()], [1, 0]);
        assert_closed(peer);
    }
    assert_eq!(rig.event_loop.mode(id), Some(Mode::Off));
    assert!(matches!(&rig.failures.all()[..], [it] if it.contains("no stream is left")));
}

#[test]
fn a_panic_in_the_failure_report_does_not_close_a_source_that_is_in_the_loop() {
    let mut rig = Rig::new();
    rig.event_loop.on_failure(|_| panic!("boom"));
    let (ours, peer) = connection();
    let mut outcomes = vec![Ok(()), Err("it failed".into())];
    let callback = move |_: &mut EventLoop, _: &mut Socket, _| outcomes.pop().unwrap();
    let id = rig.event_loop.add_io(ours, Interest::Read, callback).unwrap();
    send(&peer, 1);
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| rig.busy_turn())).is_err());
    rig.event_loop.set_mode(id, Mode::On).unwrap();
    assert_eq!(rig.busy_turn(), 1);
}

/// Like [`Rig::swap`], in a plugin. `swap` is also given the first peer, which is returned.
fn watch_and_swap(
    ctx: &Ctx<Puppet>,
    swap: impl FnOnce(&mut Socket, &Socket) + Send + 'static,
) -> Socket {
    let (ours, peer) = connection();
    let mut first = Some((swap, peer.try_clone().unwrap()));
    let callback = move |puppet: &mut Puppet, _: &Ctx<Puppet>, stream: &mut Socket, _| {
        let byte = read_byte(stream)?;
        if let Some((swap, peer)) = first.take() {
            swap(stream, &peer);
        }
        puppet.seen.push(byte);
        Ok(true)
    };
    ctx.watch_fd(ours, Interest::Read, callback).unwrap();
    send(&peer, 0);
    peer
}

#[test]
fn a_plugin_watches_the_new_stream_and_the_old_one_closes_at_once() {
    for replace in [|stream: &mut Socket, new| *stream = new, replace_keeping_number] {
        let Stage { engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
        let (new, new_peer) = connection();
        send(&new_peer, 1);
        a.does(move |ctx| {
            watch_and_swap(ctx, move |stream, old_peer| {
                replace(stream, new);
                assert_closed(old_peer);
            })
        });
        eventually(|| seen.all() == [0, 1]);
        engine.close().unwrap();
        assert_closed(&new_peer);
    }
}

#[test]
fn a_plugin_is_not_called_for_an_old_stream_that_it_keeps() {
    let Stage { engine: _engine, puppets: [a], seen: [seen], .. } = stage(quiet(), ["a"]);
    let (new, new_peer) = connection();
    let (keep, _kept) = std::sync::mpsc::channel();
    a.does(move |ctx| {
        watch_and_swap(ctx, move |stream, old_peer| {
            keep.send(std::mem::replace(stream, new)).unwrap();
            send(old_peer, 9);
        })
    });
    // A call with nothing to read would fail, and end the watch.
    for byte in 1..20 {
        eventually(|| seen.all().len() == usize::from(byte));
        send(&new_peer, byte);
    }
    eventually(|| seen.all() == numbers(0..20));
}

#[cfg(target_os = "linux")]
#[test]
fn a_plugin_fails_when_its_new_descriptor_cannot_be_polled() {
    let Stage { engine, puppets: [a], .. } = stage(quiet(), ["a"]);
    let (keep, _kept) = std::sync::mpsc::channel();
    let (alive, dropped) = std::sync::mpsc::channel::<()>();
    let (ours, peer) = connection();
    a.does(move |ctx| {
        let callback = move |_: &mut Puppet, _: &Ctx<Puppet>, stream: &mut Socket, _| {
            let _alive = &alive;
            read_byte(stream)?;
            keep.send(std::mem::replace(stream, unpollable()))?;
            Ok(true)
        };
        ctx.watch_fd(ours, Interest::Read, callback).unwrap()
    });
    send(&peer, 0);
    assert_eq!(
        dropped.recv_timeout(PATIENCE),
        Err(std::sync::mpsc::RecvTimeoutError::Disconnected)
    );
    eventually(|| engine.stats()["a"].failed == 1);
}

#[test]
fn a_fixed_source_can_switch_itself_off_and_on_and_change_its_interest() {
    let mut rig = Rig::new();
    let (ours, peer) = connection();
    let callback = |event_loop: &mut EventLoop, _: &Socket, ready: Ready| {
        let id = event_loop.current().unwrap();
        if ready.writable {
            event_loop.remove(id);
            return Ok(());
        }
        event_loop.set_mode(id, Mode::Off)?;
        event_loop.set_mode(id, Mode::On)?;
        Ok(event_loop.set_interest(id, Interest::Write)?)
    };
    let id = rig.event_loop.add_fixed_io(ours, Interest::Read, callback).unwrap();
    send(&peer, 1);
    assert_eq!([rig.busy_turn(), rig.busy_turn(), rig.turn()], [1, 1, 0]);
    assert_eq!(rig.event_loop.mode(id), None);
}

#[test]
fn a_callback_that_adds_its_own_descriptor_again_gives_it_up() {
    let mut rig = Rig::new();
    let (ours, peer) = connection();
    let callback = |event_loop: &mut EventLoop, stream: &mut std::rc::Rc<Socket>, _| {
        event_loop.add_io(stream.clone(), Interest::Read, |_, _, _| Ok(()))?;
        Ok(())
    };
    let id = rig.event_loop.add_io(std::rc::Rc::new(ours), Interest::Read, callback).unwrap();
    send(&peer, 1);
    assert_eq!(rig.busy_turn(), 1);
    assert_eq!((rig.event_loop.mode(id), rig.failures.all().len()), (Some(Mode::Off), 1));
    rig.event_loop.remove(id);
    assert_eq!(rig.busy_turn(), 1);
}
