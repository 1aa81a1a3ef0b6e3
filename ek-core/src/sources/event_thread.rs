//! An event loop on a thread of its own, which takes commands from any other.

use std::collections::HashMap;
use std::hash::Hash;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use ek_reactor::{EventLoop, LoopHandle, Mode, SourceId};

use crate::runtime::{Thread, spawn};

type Command<K> = Box<dyn FnOnce(&mut EventLoop, &mut HashMap<K, SourceId>) + Send>;

/// Its sources go by keys of type `K`. Commands are carried out in the order they are given.
pub(super) struct EventThread<K> {
    commands: Sender<Command<K>>,
    handle: LoopHandle,
}

/// The outcome of a command that has been given.
pub(super) struct Pending<T>(Receiver<T>, LoopHandle);

impl<T> Pending<T> {
    /// Has the loop carry it out. `None` if the loop has ended.
    pub(super) fn wait(self) -> Option<T> {
        self.1.wake();
        self.0.recv().ok()
    }

    /// Has the loop carry it out, and does not wait.
    pub(super) fn detach(self) {
        self.1.wake();
    }
}

impl<K: Copy + Eq + Hash + Send + 'static> EventThread<K> {
    pub(super) fn start() -> io::Result<(Arc<Self>, Thread)> {
        let (commands, received) = crossbeam_channel::unbounded::<Command<K>>();
        let (made, handle) = crossbeam_channel::bounded(1);
        let thread = spawn("ek-events", move || {
            let mut event_loop = match EventLoop::new() {
                Ok(event_loop) => event_loop,
                Err(error) => return drop(made.send(Err(error))),
            };
            let _ = made.send(Ok(event_loop.handle()));
            let mut sources = HashMap::new();
            while event_loop.run(None).is_ok() {
                for command in received.try_iter() {
                    command(&mut event_loop, &mut sources);
                }
            }
        })?;
        let handle = handle.recv().map_err(io::Error::other)??;
        Ok((Arc::new(Self { commands, handle }), thread))
    }

    fn command<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut EventLoop, &mut HashMap<K, SourceId>) -> T + Send + 'static,
    ) -> Pending<T> {
        let (done, outcome) = crossbeam_channel::bounded(1);
        // If the loop has ended, the command is dropped and `outcome` says so.
        let _ = self.commands.send(Box::new(move |event_loop, sources| {
            let _ = done.send(command(event_loop, sources));
        }));
        Pending(outcome, self.handle.clone())
    }

    pub(super) fn add(
        &self,
        key: K,
        add: impl FnOnce(&mut EventLoop) -> io::Result<SourceId> + Send + 'static,
    ) -> Pending<io::Result<()>> {
        self.command(move |event_loop, sources| {
            sources.insert(key, add(event_loop)?);
            Ok(())
        })
    }

    /// Lets a one-shot source fire once more.
    pub(super) fn rearm(
        &self,
        key: K,
        refused: impl FnOnce(io::Error) + Send + 'static,
    ) -> Pending<()> {
        self.command(move |event_loop, sources| {
            if let Some(&id) = sources.get(&key)
                && let Err(error) = event_loop.set_mode(id, Mode::OneShot)
            {
                refused(error);
            }
        })
    }

    /// Dispatches whatever is ready now.
    pub(super) fn catch_up(&self) -> Pending<()> {
        self.command(|event_loop, _| _ = event_loop.run(Some(Duration::ZERO)))
    }

    pub(super) fn remove(&self, keys: Vec<K>) -> Pending<()> {
        self.command(move |event_loop, sources| {
            for id in keys.iter().filter_map(|key| sources.remove(key)) {
                event_loop.remove(id);
            }
        })
    }

    pub(super) fn exit(&self) {
        self.handle.exit();
    }
}
