//! Mail in the order it came. It is kept in chunks, so that however much there is, no allocation
//! under the mailbox's lock is large.

use std::collections::VecDeque;

use crate::message::Mail;

/// The most messages in one chunk. A mailbox of the default size needs only one.
const CHUNK: usize = 1024;

#[derive(Default)]
#[repr(C)]
pub(super) struct Queue {
    /// The chunk that takes new mail.
    newest: VecDeque<Mail>,
    /// The chunks before it, oldest first. None is empty.
    older: VecDeque<VecDeque<Mail>>,
}

impl Queue {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.newest.is_empty() && self.older.is_empty()
    }

    #[inline]
    pub(super) fn push(&mut self, mail: &mut Mail) {
        if self.newest.len() == CHUNK {
            self.begin_chunk();
        }
        self.newest.push_back(mail.take());
    }

    #[cold]
    fn begin_chunk(&mut self) {
        let full = std::mem::replace(&mut self.newest, VecDeque::with_capacity(CHUNK));
        self.older.push_back(full);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Mail> {
        if self.older.is_empty() { self.newest.pop_front() } else { self.remove_first(|_| true) }
    }

    pub(super) fn first(&self) -> Option<&Mail> {
        self.older.front().unwrap_or(&self.newest).front()
    }

    /// Exchanges the oldest chunk for an empty one.
    pub(super) fn swap_oldest(&mut self, empty: &mut VecDeque<Mail>) {
        // This makes the next chunk begin at the start of the buffer, on few cache lines.
        empty.clear();
        match self.older.pop_front() {
            Some(oldest) => *empty = oldest,
            None => std::mem::swap(&mut self.newest, empty),
        }
    }

    /// Takes out the oldest message that `fits`.
    pub(super) fn remove_first(&mut self, fits: impl Fn(&Mail) -> bool) -> Option<Mail> {
        let remove = |chunk: &mut VecDeque<Mail>| chunk.remove(chunk.iter().position(&fits)?);
        for at in 0..self.older.len() {
            if let Some(mail) = remove(&mut self.older[at]) {
                if self.older[at].is_empty() {
                    self.older.remove(at);
                }
                return Some(mail);
            }
        }
        remove(&mut self.newest)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Mail> {
        self.older.iter().flatten().chain(&self.newest)
    }

    pub(super) fn len(&self) -> usize {
        self.older.iter().map(VecDeque::len).sum::<usize>() + self.newest.len()
    }

    pub(super) fn into_mail(self) -> impl Iterator<Item = Mail> {
        self.older.into_iter().flatten().chain(self.newest)
    }
}
