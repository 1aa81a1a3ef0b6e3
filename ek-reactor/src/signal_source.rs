//! Signals as sources of the loop. All of one loop's share a bell, and each keeps count of
//! the signals that it has taken.

use std::collections::{BTreeSet, HashMap};
use std::io;

use crate::event_loop::Action;
use crate::signals::{SIGNAL_TOKEN, Signals};
use crate::source::CallbackResult;
use crate::sys::{Bell, Listener};
use crate::table::{Cursor, Trigger};
use crate::{EventLoop, Mode, Signal, SourceId};

impl EventLoop {
    /// Calls back each time the process gets the signal, whichever thread it lands on. No signal is
    /// blocked. When the last source for it is removed, it does again what it did before the first.
    ///
    /// # Errors
    /// If the system cannot catch the signal.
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
        // One may have been counted before there was a bell to ring.
        self.note_signals(id);
        Ok(id)
    }

    fn listen(&mut self, id: SourceId, signal: Signal) -> io::Result<()> {
        let Signals { sources, bell } = match &mut self.signals {
            Some(signals) => signals,
            None => {
                let bell = Bell::new(&self.poll, SIGNAL_TOKEN)?;
                self.signals.insert(Signals { sources: HashMap::new(), bell })
            }
        };
        let first = || (Listener::new(signal, bell.ringer()), BTreeSet::new());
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
        signals.bell.silence();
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
