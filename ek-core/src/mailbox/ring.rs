//! A queue of mail that is filled and emptied in place. A `VecDeque` takes each message by value,
//! and that copy by way of the stack slows a stream.

use crate::base::cache;
use crate::envelope::Mail;

/// How far ahead of a stream its cells are claimed from the core that last read them.
const AHEAD: usize = 6;

#[derive(Default)]
pub(super) struct Ring {
    /// A power of two of them, or none. Those outside the queue have no payload.
    cells: Box<[Mail]>,
    head: usize,
    len: usize,
}

impl Ring {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Empties `mail`.
    #[inline(always)]
    pub(super) fn push_back(&mut self, mail: &mut Mail) {
        self.make_space();
        cache::claim(self.cells.as_ptr().wrapping_add(self.index(self.len + AHEAD)).addr());
        self.at(self.len).fill(mail);
        self.len += 1;
    }

    pub(super) fn push_front(&mut self, mut mail: Mail) {
        self.make_space();
        (self.head, self.len) = (self.head.wrapping_sub(1), self.len + 1);
        self.at(0).fill(&mut mail);
    }

    /// Moves the oldest, which must be there, into the empty `into`.
    #[inline(always)]
    pub(super) fn pop_into(&mut self, into: &mut Mail) {
        into.fill(self.at(0));
        (self.head, self.len) = (self.head.wrapping_add(1), self.len - 1);
    }

    pub(super) fn pop_front_if(&mut self, fits: impl Fn(&Mail) -> bool) -> Option<Mail> {
        (!self.is_empty() && fits(self.at(0))).then(|| self.remove(0))
    }

    pub(super) fn pop_back(&mut self) -> Option<Mail> {
        let newest = self.back_mut()?.take();
        self.len -= 1;
        Some(newest)
    }

    /// Takes as long as `place` is far from the front.
    pub(super) fn remove(&mut self, place: usize) -> Mail {
        let removed = self.at(place).take();
        (0..place).rev().for_each(|it| *self.at(it + 1) = self.at(it).take());
        (self.head, self.len) = (self.head.wrapping_add(1), self.len - 1);
        removed
    }

    pub(super) fn back_mut(&mut self) -> Option<&mut Mail> {
        self.len.checked_sub(1).map(|last| self.at(last))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Mail> {
        (0..self.len).map(|place| &self.cells[self.index(place)])
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = Mail> + use<> {
        let mut all = std::mem::take(self);
        std::iter::from_fn(move || all.pop_front_if(|_| true))
    }

    /// Starts an empty ring again at the front, which keeps a short stream on few cache lines.
    pub(super) fn rewind(&mut self) {
        if self.is_empty() {
            self.head = 0;
        }
    }

    pub(super) fn shrink(&mut self) {
        if self.is_empty() {
            *self = Self::default();
        }
    }

    #[inline(always)]
    fn index(&self, place: usize) -> usize {
        self.head.wrapping_add(place) & self.cells.len().wrapping_sub(1)
    }

    #[inline(always)]
    fn at(&mut self, place: usize) -> &mut Mail {
        &mut self.cells[self.index(place)]
    }

    #[inline(always)]
    fn make_space(&mut self) {
        if self.len == self.cells.len() {
            self.grow();
        }
    }

    #[cold]
    fn grow(&mut self) {
        let (first, mut cells) = (self.index(0), std::mem::take(&mut self.cells).into_vec());
        cells.rotate_left(first);
        cells.resize_with((2 * self.len).max(4), Mail::default);
        (self.cells, self.head) = (cells.into(), 0);
    }
}
