//! How a worker on a thread of its own waits for more mail.
//!
//! One that follows a fast stream closely takes the mailbox's cache line from the sender every few
//! messages, and cuts runs of events short, which slows everyone. So while a stream lasts, and
//! nobody is waiting for an answer, it lets mail gather for a moment before each look.

use std::time::{Duration, Instant};

use crate::base::spin::{Linger, Spin};
use crate::envelope::Kind;
use crate::mailbox::{Inbox, Owner};

const GATHER_FOR: Duration = Duration::from_micros(8);
/// A smaller mailbox would fill meanwhile.
const SMALLEST_MAILBOX: u64 = 512;
/// How many looks in a row must find several messages before it is a stream.
const STREAK: u8 = 4;
/// Having gathered fewer than this, the stream has ended; having more, there is no need.
const WORTH_GATHERING: std::ops::Range<u32> = 8..256;

pub(super) struct Pace {
    spin: Spin,
    linger: Linger,
    may_gather: bool,
    streak: u8,
    /// Looks that found only a few events, since the last that found many.
    trickle: u16,
}

impl Pace {
    pub(super) fn new(owner: &Owner) -> Self {
        let linger = owner.site.limits.linger;
        let may_gather = linger > Linger::Never && owner.capacity >= SMALLEST_MAILBOX;
        Self { spin: Spin::new(), linger, may_gather, streak: 0, trickle: 0 }
    }

    /// Lingers, having handled the `taken` messages of its last look.
    #[inline(never)]
    pub(super) fn await_news(&mut self, inbox: &Inbox, taken: u32, last: Kind) {
        inbox.mailbox.owner.site.note_activity();
        let least = if self.streak > STREAK { WORTH_GATHERING.start } else { 2 };
        let streaming = self.may_gather && last != Kind::Request && taken >= least;
        self.streak = if streaming { self.streak.saturating_add(1) } else { 0 };
        if self.may_gather && last == Kind::Event && self.suspects_stream(taken) {
            self.streak = STREAK + 1;
        }
        if self.streak >= STREAK && taken < WORTH_GATHERING.end {
            let begun = Instant::now();
            while begun.elapsed() < GATHER_FOR {
                std::thread::yield_now();
            }
        }
        // One that has just started has no reason to expect mail, and others are starting.
        if taken > 0 && !inbox.has_news() {
            self.spin.until(self.linger, || inbox.has_news());
        }
    }

    /// Followed closely, a publisher is so slowed that its stream looks like single events. Only
    /// gathering tells the two apart, so it is tried, ever more rarely while it finds nothing.
    fn suspects_stream(&mut self, taken: u32) -> bool {
        let few = taken < WORTH_GATHERING.start;
        self.trickle = if few { self.trickle.wrapping_add(1) } else { 0 };
        self.trickle >= 2 && (self.trickle.is_power_of_two() || self.trickle.is_multiple_of(1024))
    }
}
