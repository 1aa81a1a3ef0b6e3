//! Mail in the order it came. A message that finds none ahead of it is kept in place, so a mailbox
//! that keeps up has no buffer to allocate, or to move between cores.

use super::ring::Ring;
use crate::envelope::Mail;

#[derive(Default)]
#[repr(C)] // `len` ends the lock's cache line, and `first` is the next.
pub(super) struct Fifo {
    len: usize,
    /// Ahead of the rest, unless it has no payload.
    first: Mail,
    rest: Ring,
}

impl Fifo {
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
    pub(super) fn push(&mut self, mail: &mut Mail) {
        self.len += 1;
        match self.len {
            1 => self.first.fill(mail),
            _ => self.rest.push_back(mail),
        }
    }

    /// Moves the oldest, which must be there, into the empty `into`.
    #[inline(always)]
    pub(super) fn pop_into(&mut self, into: &mut Mail) {
        self.len -= 1;
        match self.first.payload {
            Some(_) => into.fill(&mut self.first),
            None => self.rest.pop_into(into),
        }
    }

    pub(super) fn pop_if(&mut self, fits: impl Fn(&Mail) -> bool) -> Option<Mail> {
        let oldest_fits = self.iter().next().is_some_and(fits);
        oldest_fits.then(|| self.remove(0))
    }

    pub(super) fn remove_oldest(&mut self, fits: impl Fn(&Mail) -> bool) -> Option<Mail> {
        let at = self.iter().position(fits)?;
        Some(self.remove(at))
    }

    pub(super) fn newest(&mut self) -> Option<&mut Mail> {
        self.rest.back_mut().or(Some(&mut self.first).filter(|it| it.payload.is_some()))
    }

    /// Exchanges what is left after a pop for an empty buffer.
    pub(super) fn swap_out(&mut self, empty: &mut Ring) {
        empty.rewind();
        std::mem::swap(&mut self.rest, empty);
        self.len = 0;
    }

    pub(super) fn take_all(&mut self) -> impl Iterator<Item = Mail> + use<> {
        let Self { first, mut rest, .. } = std::mem::take(self);
        Some(first).filter(|it| it.payload.is_some()).into_iter().chain(rest.drain())
    }

    pub(super) fn shrink(&mut self) {
        self.rest.shrink();
    }

    fn iter(&self) -> impl Iterator<Item = &Mail> {
        Some(&self.first).filter(|it| it.payload.is_some()).into_iter().chain(self.rest.iter())
    }

    fn remove(&mut self, at: usize) -> Mail {
        let in_place = self.len - self.rest.len();
        self.len -= 1;
        at.checked_sub(in_place).map_or_else(|| self.first.take(), |at| self.rest.remove(at))
    }
}
