//! The first half of the round: the next message, from the mailbox into the envelope.

use std::any::TypeId;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use ek_event::{EVENT_TIMER, EventData};

use super::{Desk, Seat, is_turn_over};
use crate::base::executor::wake_again;
use crate::base::guard::discard;
use crate::envelope::{Due, Kind, Payload, Shared};
use crate::mailbox::{Activity, Next, Outcome};
use crate::reactor::{__host, Tick};

/// Unlike a `poll_fn`, it is sure to be inlined.
pub(in crate::worker) struct NextMail<'a>(&'a mut Desk);

impl Future for NextMail<'_> {
    type Output = bool;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<bool> {
        self.0.poll_next(cx)
    }
}

impl Desk {
    /// Loads the next message into the envelope. `false` when there will be no more.
    #[inline(always)]
    pub(in crate::worker) fn next(&mut self) -> NextMail<'_> {
        NextMail(self)
    }

    /// What a shared instance that keeps up does twice for each message: take it, and find no other.
    #[inline(always)]
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        if self.inbox.is_armed() && self.envelope.mail.payload.is_none() {
            if !self.inbox.has_news() {
                self.taken = 0;
                return Poll::Pending;
            }
            if self.taken == 0 && self.inbox.take_only(&mut self.envelope.mail) {
                self.taken = 1;
                if self.open() {
                    return Poll::Ready(true);
                }
            }
        }
        self.look(cx)
    }

    #[inline(never)]
    fn look(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        loop {
            match &mut self.seat {
                Seat::Alone(pace) if self.inbox.in_hand() == 0 && self.envelope.is_clear() => {
                    let last = self.envelope.current().kind;
                    pace.await_news(&self.inbox, std::mem::take(&mut self.taken), last);
                }
                Seat::Shared(site) if is_turn_over(self.taken, site) => {
                    self.taken = 0;
                    wake_again(cx.waker());
                    return Poll::Pending;
                }
                _ => {}
            }
            self.taken += 1;
            match self.inbox.next(&mut self.envelope.mail) {
                Next::Mail if self.open() => return Poll::Ready(true),
                Next::Mail => {}
                Next::Nothing => {
                    self.taken = 0;
                    return Poll::Pending;
                }
                Next::Trim => self.envelope.trim(),
                Next::Over => return Poll::Ready(false),
            }
        }
    }

    /// Makes the message in the envelope ready for its handler. `false` if it has expired.
    #[inline(always)]
    fn open(&mut self) -> bool {
        let mail = &self.envelope.mail;
        if mail.replier.is_some_and(|it| !it.is_wanted())
            || mail.payload.as_ref().is_some_and(Payload::is::<Due>) && !self.open_due()
        {
            self.expire();
            return false;
        }
        self.inbox.mailbox.set_activity(Activity::Handler(self.envelope.mail.route));
        if self.takes_batches {
            self.gather_batch();
        }
        true
    }

    #[inline(never)]
    fn gather_batch(&mut self) {
        self.messages = 1;
        while (self.messages as usize) < self.envelope.current().batch
            && let Some(mail) = self.inbox.next_if(|next| self.envelope.batches_with(next))
        {
            self.envelope.append(mail);
            self.messages += 1;
        }
    }

    /// Turns the notice of a pulse into what its handler takes. `false` if it has been cancelled.
    #[inline(never)]
    fn open_due(&mut self) -> bool {
        let Some((pulse, happened)) =
            Payload::take(&mut self.envelope.mail.payload).and_then(Due::open)
        else {
            return false;
        };
        let (route, tick) =
            (self.envelope.current(), __host::tick(happened.times.saturating_sub(1)));
        self.envelope.mail.payload = match route.kind {
            Kind::Watch => {
                self.callback = Some(Box::new((pulse, happened)));
                None
            }
            Kind::Signals(_) => happened.signal.map(Payload::new),
            Kind::Timer(_) => Some(Payload::new(tick)),
            _ => {
                let takes_tick = route.payload.id == TypeId::of::<Tick>();
                let data: EventData = if takes_tick { Arc::new(tick) } else { Arc::new(()) };
                Some(Payload::new(Shared { data, topic: Some(EVENT_TIMER.into()) }))
            }
        };
        true
    }

    #[cold]
    fn expire(&mut self) {
        discard(self.envelope.mail.take());
        self.inbox.mailbox.count(Outcome::Expired, self.envelope.mail.route, 1);
    }
}
