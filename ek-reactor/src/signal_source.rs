//! Signals as sources of the loop. All of one loop's share a pair of sockets, and each keeps count of
//! the signals that it has taken.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use crate::event_loop::Action;
use crate::signal::Listener;
use crate::source::CallbackResult;
use crate::table::Trigger;
use crate::{EventLoop, Interest, Mode, Poll, Registered, Signal, SourceId};

/// That of the loop's socket, in the poll.
pub(crate) const SIGNAL_TOKEN: usize = usize::MAX - 3;

/// What a loop has while it has any source for a signal.
pub(crate) struct Signals {
    /// It comes first, so that no handler writes to a socket whose reader has gone.
    sources: HashMap<Signal, (Listener, BTreeSet<SourceId>)>,
    reader: Registered<UnixStream>,
    writer: Arc<UnixStream>,
}

/// One source's place among the arrivals of its signal.
pub(crate) struct Cursor {
    pub(crate) signal: Signal,
    pub(crate) taken: u64,
}

impl Cursor {
    pub(crate) fn is_behind(&self) -> bool {
        self.taken < self.signal.arrivals()
    }
}

impl Signals {
    fn new(poll: &Poll) -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        let reader = poll.register(reader, SIGNAL_TOKEN, Interest::Read)?;
        Ok(Self { sources: HashMap::new(), reader, writer: writer.into() })
    }
}

impl EventLoop {
    /// Calls back each time the process gets the signal, whichever thread it lands on. No signal is
    /// blocked. When the last source for it is removed, it does again what it did before the first.
    pub fn add_signal(
        &mut self,
        signal: Signal,
        mut callback: impl FnMut(&mut Self, Signal) -> CallbackResult + 'static,
    ) -> io::Result<SourceId> {
        let trigger = Trigger::Signal(Cursor { signal, taken: signal.arrivals() });
        let callback = Box::new(move |event_loop: &mut Self, _| callback(event_loop, signal));
        let id = self.add(trigger, Action::Callback(callback), Mode::On)?;
        if let Err(error) = self.listen(id, signal) {
            self.remove(id);
            return Err(error);
        }
        // One may have been counted before there was a socket to tell.
        self.note_signals(id);
        Ok(id)
    }

    fn listen(&mut self, id: SourceId, signal: Signal) -> io::Result<()> {
        let Signals { sources, writer, .. } = match &mut self.signals {
            Some(signals) => signals,
            None => self.signals.insert(Signals::new(&self.poll)?),
        };
        let first = || (Listener::new(signal, writer.clone()), BTreeSet::new());
        let (listener, ids) = sources.entry(signal).or_insert_with(first);
        ids.insert(id);
        listener.install()
    }

    pub(crate) fn forget_signal(&mut self, id: SourceId, signal: Signal) {
        let Some(Signals { sources, .. }) = &mut self.signals else { return };
        if let Some((_, ids)) = sources.get_mut(&signal) {
            ids.remove(&id);
        }
        sources.retain(|_, (_, ids)| !ids.is_empty());
        if sources.is_empty() {
            self.signals = None;
        }
    }

    /// Makes the armed sources ready whose signals have come.
    pub(crate) fn read_signals(&mut self) {
        let Some(signals) = &self.signals else { return };
        // If more is left, the socket is ready again.
        let _ = (&*signals.reader).read(&mut [0; 512]);
        let ids: Vec<_> = signals.sources.values().flat_map(|(_, ids)| ids).copied().collect();
        ids.into_iter().for_each(|id| self.note_signals(id));
    }

    fn note_signals(&mut self, id: SourceId) {
        if let Some(entry) = self.table.get(id).filter(|entry| entry.armed)
            && matches!(&entry.trigger, Trigger::Signal(cursor) if cursor.is_behind())
        {
            self.lists.defer.insert(id);
        }
    }
}
