//! The futures that a shared worker is to poll, first come first, each at most once.

use super::forecast::Forecast;

const END: u32 = u32::MAX - 1;
const NOT_QUEUED: u32 = u32::MAX;

/// A linked list of their places.
pub(super) struct Ready {
    first: u32,
    last: u32,
    after: Vec<u32>,
    pub(super) forecast: Forecast,
}

impl Ready {
    pub(super) const EMPTY: Self =
        Self { first: END, last: END, after: Vec::new(), forecast: Forecast::EMPTY };

    pub(super) fn add_place(&mut self) {
        super::push_sparingly(&mut self.after, NOT_QUEUED);
        self.forecast.add_place();
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.first == END
    }

    #[inline(always)]
    pub(super) fn push(&mut self, place: u32) {
        if let Some(after @ &mut NOT_QUEUED) = self.after.get_mut(place as usize) {
            *after = END;
            let last = std::mem::replace(&mut self.last, place);
            *self.after.get_mut(last as usize).unwrap_or(&mut self.first) = place;
        }
    }

    /// The place in `futures` to poll now.
    #[inline(always)]
    pub(super) fn pop<T>(&mut self, futures: &[T]) -> Option<u32> {
        let after = std::mem::replace(self.after.get_mut(self.first as usize)?, NOT_QUEUED);
        if after == END {
            self.last = END;
        }
        let place = std::mem::replace(&mut self.first, after);
        self.forecast.polling(place, futures);
        Some(place)
    }
}
