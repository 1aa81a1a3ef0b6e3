//! An engine's event loop, on a thread that starts with the first thing to watch.
//!
//! The thread runs no plugin code and waits for no mailbox. Each watch is a [`Pulse`], whose one
//! notice overdraws, so a full mailbox neither misses its own timer nor delays another's.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender};

use crate::base::guard::discard;
use crate::base::sync::locked;
use crate::base::threads::spawn;
use crate::envelope::{Due, Happened, Mail, Pulse};
use crate::mailbox::{Mailbox, Pass, Terms};
use crate::reactor::{EventLoop, LoopHandle, Mode, Signal, SourceId};

/// The id of the mailbox that a watch is for, and then its own.
pub(crate) type WatchKey = (u64, u64);

type Command = Box<dyn FnOnce(&mut EventLoop, &mut HashMap<WatchKey, SourceId>) + Send>;

#[derive(Default)]
pub(crate) struct EventThread(Mutex<State>);

#[derive(Default)]
struct State {
    running: Option<Running>,
    stopped: bool,
    watches: BTreeMap<WatchKey, Arc<Pulse>>,
}

struct Running {
    commands: Sender<Command>,
    handle: LoopHandle,
    thread: JoinHandle<()>,
}

impl State {
    fn command(
        &self,
        command: impl FnOnce(&mut EventLoop, &mut HashMap<WatchKey, SourceId>) + Send + 'static,
    ) {
        if let Some(running) = &self.running {
            let _ = running.commands.send(Box::new(command));
            running.handle.wake();
        }
    }
}

impl EventThread {
    /// Has `add` make the source of a watch.
    pub(crate) fn watch(
        &self,
        key: WatchKey,
        pulse: Arc<Pulse>,
        add: impl FnOnce(&mut EventLoop) -> io::Result<SourceId> + Send + 'static,
    ) -> io::Result<Adding> {
        let mut state = locked(&self.0);
        if state.stopped {
            return Err(closed());
        }
        if state.running.is_none() {
            state.running = Some(start()?);
        }
        let (added, outcome) = crossbeam_channel::bounded(1);
        state.watches.insert(key, pulse);
        state.command(move |event_loop, sources| {
            let _ = added.send(add(event_loop).map(|id| _ = sources.insert(key, id)));
        });
        Ok(Adding(outcome))
    }

    /// Lets a descriptor fire once more.
    pub(crate) fn rearm(&self, key: WatchKey) {
        locked(&self.0).command(move |event_loop, sources| {
            sources.get(&key).map(|&id| event_loop.set_mode(id, Mode::OneShot));
        });
    }

    /// Cancels the watches in this range. Returns a way to wait until their descriptors are closed
    /// and their signals let go.
    pub(crate) fn cancel(
        &self,
        keys: std::ops::RangeInclusive<WatchKey>,
    ) -> Option<impl FnOnce() + use<>> {
        let mut state = locked(&self.0);
        let (keys, pulses): (Vec<_>, Vec<_>) = state.watches.extract_if(keys, |_, _| true).unzip();
        if keys.is_empty() {
            return None;
        }
        let (removing, removed) = crossbeam_channel::bounded::<()>(0);
        state.command(move |event_loop, sources| {
            keys.iter()
                .filter_map(|key| sources.remove(key))
                .for_each(|id| _ = event_loop.remove(id));
            drop(removing);
        });
        drop(state);
        pulses.iter().for_each(|pulse| pulse.cancel());
        Some(move || _ = removed.recv())
    }

    /// Cancels all that one instance has registered.
    pub(crate) fn cancel_all(&self, mailbox: &Mailbox) -> Option<impl FnOnce() + use<>> {
        self.cancel((mailbox.id, 0)..=(mailbox.id, u64::MAX))
    }

    /// The key for a signal of one of an instance's routes, unless it is watched already. It is out
    /// of `cancel_all`'s range: let go during a restart or a close, the signal would end the process.
    pub(crate) fn signal_key(
        &self,
        mailbox: &Mailbox,
        route: u32,
        signal: Signal,
    ) -> Option<WatchKey> {
        let key = (!mailbox.id, u64::from(route) << 32 | signal as u64);
        (!locked(&self.0).watches.contains_key(&key)).then_some(key)
    }

    /// Lets go of the signals of an instance that has left the engine.
    pub(crate) fn release_signals(&self, mailbox: &Mailbox) {
        self.cancel((!mailbox.id, 0)..=(!mailbox.id, u64::MAX)).into_iter().for_each(|wait| wait());
    }

    pub(crate) fn stop(&self) {
        locked(&self.0).stopped = true;
        self.cancel((0, 0)..=(u64::MAX, u64::MAX));
        let running = locked(&self.0).running.take();
        if let Some(Running { handle, thread, .. }) = running {
            handle.exit();
            let _ = thread.join();
        }
    }
}

/// A source on its way into the loop.
pub(crate) struct Adding(Receiver<io::Result<()>>);

impl Adding {
    pub(crate) fn wait(self) -> io::Result<()> {
        self.0.recv().unwrap_or_else(|_| Err(closed()))
    }
}

fn closed() -> io::Error {
    io::Error::other("the engine has been closed")
}

fn start() -> io::Result<Running> {
    let ((commands, received), (made, handle)) =
        (crossbeam_channel::unbounded::<Command>(), crossbeam_channel::bounded(1));
    let thread = spawn("ek-events", move || {
        let (mut event_loop, mut sources) = match EventLoop::new() {
            Ok(event_loop) => (event_loop, HashMap::new()),
            Err(error) => return drop(made.send(Err(error))),
        };
        let _ = made.send(Ok(event_loop.handle()));
        while event_loop.run(None).is_ok() {
            received.try_iter().for_each(|command| command(&mut event_loop, &mut sources));
        }
    })?;
    Ok(Running { commands, handle: handle.recv().map_err(io::Error::other)??, thread })
}

/// Where a pulse's notices go.
#[derive(Clone)]
pub(crate) struct Outlet {
    pub(crate) pulse: Arc<Pulse>,
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) route: u32,
}

impl Outlet {
    /// For anything but a timer.
    pub(crate) fn happen(&self, record: impl FnOnce(&mut Happened)) {
        self.pulse.beat(record).into_iter().for_each(|due| post(&self.mailbox, self.route, due));
    }

    /// A timer's notice is held back while the engine settles, or it might never.
    pub(crate) fn tick(&self, times: u64) {
        let Some(due) = self.pulse.beat(|happened| happened.times += times) else { return };
        let (mailbox, route) = (self.mailbox.clone(), self.route);
        self.mailbox.owner.site.unless_settling(move || post(&mailbox, route, due));
    }
}

/// It is refused only by a plugin that is on its way out, and cancels its watches.
fn post(mailbox: &Arc<Mailbox>, route: u32, due: Due) {
    let mut mail = Mail::new(route, due);
    let _ = mailbox.offer(
        &mut mail,
        Terms { pass: Pass::Pulse, ticket: 0, priority: false, broadcast: false },
    );
    discard(mail);
}
