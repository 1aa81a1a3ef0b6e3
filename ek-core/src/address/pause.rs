//! How a call waits, for room or for a reply: linger briefly, then record the wait and sleep.
//!
//! Until it sleeps, a call reads no clock and takes no shared lock. Its timeout runs from then.

use std::cell::RefCell;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::{Duration, Instant};

use super::Bus;
use crate::base::caller::{Caller, Role};
use crate::base::clock::Alarm;
use crate::base::executor::{others_are_ready, wake_again};
use crate::base::park::Parker;
use crate::base::spin::{Linger, spin_until};
use crate::envelope::Mail;
use crate::envelope::slot::Asker;
use crate::error::{AskError, SendError};
use crate::mailbox::waits::Wait;
use crate::mailbox::{Mailbox, Turn};

/// How long a blocked sender waits for room enough to be worth waking for, before any will do.
const PATIENCE: Duration = Duration::from_millis(1);
/// How often a call on a shared worker lets the others run before it sleeps.
const YIELDS: u8 = 8;
const DONE_LINGERING: u8 = u8::MAX;

#[derive(Clone, Copy)]
pub(super) enum How<'a> {
    Block,
    Await(&'a Waker),
}

pub(super) struct Pause {
    pub(super) timeout: Option<Duration>,
    yields: u8,
    /// Apart, so that a call that never waits is small and has little to drop.
    waiting: Option<Box<Waiting>>,
}

#[derive(Default)]
struct Waiting {
    turn: Option<Turn>,
    /// The ids of the mailboxes where its turn has come.
    waited: Vec<u64>,
    /// When the call first went to sleep.
    since: Option<Instant>,
    alarm: Option<Alarm>,
    wait: Option<Wait>,
    /// What a blocked call sleeps on. A thread that is ending has no lasting one of its own.
    parker: Option<Arc<Parker>>,
    #[cfg(feature = "testing")]
    nap: Option<crate::base::virtual_time::Nap>,
}

/// Enough for the calls of a `join`.
const SPARE_PER_THREAD: usize = 64;

thread_local! {
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    static SPARE: RefCell<Vec<Box<Waiting>>> = const { RefCell::new(Vec::new()) };
}

impl Pause {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { timeout: None, yields: 0, waiting: None }
    }

    #[inline(always)]
    pub(super) fn has_waited(&self) -> bool {
        self.waiting.is_some()
    }

    pub(super) fn waited(&self) -> &[u64] {
        self.waiting.as_ref().map_or(&[], |waiting| &waiting.waited)
    }

    fn waiting(place: &mut Option<Box<Waiting>>) -> &mut Waiting {
        let spare = || SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        place.get_or_insert_with(|| spare().unwrap_or_default())
    }

    pub(super) fn join(&mut self, turn: Turn) {
        Self::waiting(&mut self.waiting).turn = Some(turn);
    }

    /// Ends one wait. The timeout runs on into the next.
    #[inline]
    pub(super) fn end_wait(&mut self) {
        if let Some(waiting) = &mut self.waiting {
            (self.yields, waiting.alarm, waiting.wait, waiting.turn) = (0, None, None, None);
            #[cfg(feature = "testing")]
            waiting.nap.take();
        }
    }

    /// Waits for the call's turn, if it is in a line. Tells whether that let its message in; if
    /// not, the message is in `mail`.
    #[inline]
    pub(super) fn poll_turn(
        &mut self,
        how: How<'_>,
        mail: &mut Mail,
    ) -> Poll<Result<bool, SendError>> {
        let Some(waiting) = self.waiting.as_deref_mut() else { return Poll::Ready(Ok(false)) };
        let Some(mut turn) = waiting.turn.take() else { return Poll::Ready(Ok(false)) };
        let called = match linger(&mut self.yields, how, &turn.mailbox, || turn.has_come()) {
            Poll::Ready(true) => Poll::Ready(Ok(())),
            Poll::Ready(false) => waiting.sleep_for_turn(&turn, how, self.timeout),
            Poll::Pending => Poll::Pending,
        };
        let outcome = called.map(|called| {
            waiting.waited.push(turn.mailbox.id);
            if turn.collect(mail) { Ok(true) } else { called.map(|()| false) }
        });
        waiting.turn = Some(turn);
        outcome
    }

    /// Waits until the ask has been answered.
    #[inline(always)]
    pub(super) fn poll_reply(
        &mut self,
        asker: &mut Asker,
        from: &Arc<Mailbox>,
        how: How<'_>,
    ) -> Poll<Result<(), Box<AskError>>> {
        if ready!(linger(&mut self.yields, how, from, || asker.is_answered())) {
            return Poll::Ready(Ok(()));
        }
        let timeout = self.timeout.unwrap_or(from.owner.site.limits.ask_timeout);
        Self::waiting(&mut self.waiting).sleep_for_reply(asker, from, how, timeout)
    }

    /// Its owner calls this instead of dropping it.
    #[cold]
    pub(super) fn recycle(&mut self) {
        self.end_wait();
        if let Some(mut waiting) = self.waiting.take() {
            (waiting.since, waiting.parker) = (None, None);
            waiting.waited.clear();
            let _ = SPARE.try_with(|spare| {
                if spare.borrow().len() < SPARE_PER_THREAD {
                    spare.borrow_mut().push(waiting);
                }
            });
        }
    }
}

/// Whether `done` came true without sleeping.
#[inline(always)]
fn linger(yields: &mut u8, how: How<'_>, at: &Mailbox, done: impl Fn() -> bool) -> Poll<bool> {
    let allowed = || at.owner.site.limits.linger;
    match (how, Caller::current().role) {
        _ if *yields == DONE_LINGERING => return Poll::Ready(done()),
        (How::Block, _) if spin_until(allowed(), &done) => return Poll::Ready(true),
        (How::Block, _) => {}
        _ if done() => return Poll::Ready(true),
        (How::Await(waker), Role::Shared(_)) => {
            let others = others_are_ready()
                || (spin_until(allowed().min(Linger::Spin), || done() || others_are_ready())
                    && !done());
            if others && *yields < YIELDS {
                *yields += 1;
                wake_again(waker);
                return Poll::Pending;
            }
        }
        (How::Await(_), _) => _ = spin_until(allowed().min(Linger::Spin), &done),
    }
    *yields = DONE_LINGERING;
    Poll::Ready(done())
}

impl Waiting {
    fn parker(&mut self) -> &Arc<Parker> {
        self.parker.get_or_insert_with(Parker::current)
    }

    fn waker(&mut self, how: How<'_>) -> Waker {
        match how {
            How::Block => self.parker().clone().into(),
            How::Await(waker) => waker.clone(),
        }
    }

    fn sleep_for_turn(
        &mut self,
        turn: &Turn,
        how: How<'_>,
        timeout: Option<Duration>,
    ) -> Poll<Result<(), SendError>> {
        loop {
            let (since, waited) = self.read_clock(&turn.mailbox);
            let left = timeout.map(|timeout| timeout.saturating_sub(waited));
            let patience = PATIENCE.checked_sub(waited).filter(|patience| {
                matches!(how, How::Block)
                    && !is_virtual(&turn.mailbox)
                    && left.is_none_or(|left| left > *patience)
            });
            if turn.poll(self.waker(how), patience.is_none(), since) {
                return Poll::Ready(Ok(()));
            }
            if let (Some(after), Some(Duration::ZERO)) = (timeout, left) {
                return Poll::Ready(Err(SendError::Timeout {
                    target: turn.mailbox.name().to_owned(),
                    after,
                }));
            }
            if let (None, waiter @ 1..) = (&self.wait, Caller::current().instance) {
                self.wait = Some(Wait::for_room(waiter, turn));
            }
            ready!(self.sleep(how, &turn.mailbox, patience.or(left)));
        }
    }

    #[inline(never)]
    fn sleep_for_reply(
        &mut self,
        asker: &mut Asker,
        from: &Arc<Mailbox>,
        how: How<'_>,
        after: Duration,
    ) -> Poll<Result<(), Box<AskError>>> {
        while !asker.is_answered_or_wakes(self.waker(how)) {
            let (since, waited) = self.read_clock(from);
            asker.replier().limit(after, Some(since));
            let left = after.saturating_sub(waited);
            if left.is_zero() {
                let target = from.name().to_owned();
                return Poll::Ready(Err(
                    AskError::Timeout { target, after, delivered: true }.into()
                ));
            }
            if let (None, waiter @ 1..) = (&self.wait, Caller::current().instance) {
                let wait = Wait::for_reply(waiter, from, asker.replier());
                self.wait = Some(wait.map_err(|cycle| AskError::Deadlock { cycle })?);
            }
            ready!(self.sleep(how, from, Some(left)));
        }
        Poll::Ready(Ok(()))
    }

    /// When the call first slept, and how long ago that is.
    fn read_clock(&mut self, at: &Mailbox) -> (Instant, Duration) {
        let now = if is_virtual(at) { at.owner.site.now() } else { Instant::now() };
        let since = *self.since.get_or_insert(now);
        (since, now - since)
    }

    fn sleep(&mut self, how: How<'_>, at: &Mailbox, longest: Option<Duration>) -> Poll<()> {
        #[cfg(feature = "testing")]
        if let Some(time) = at.owner.site.time.get().filter(|_| is_virtual(at)) {
            self.nap = Some(time.nap(Caller::current().instance, longest, self.waker(how)));
        }
        let until = longest.filter(|_| !is_virtual(at)).map(crate::base::deadline);
        if let How::Await(waker) = how {
            self.alarm = until.map(|until| at.owner.site.clock.alarm(until, waker));
            return Poll::Pending;
        }
        let _stall = Bus::stall();
        match until {
            Some(until) => self.parker().park_until(until),
            None => self.parker().park(),
        }
        Poll::Ready(())
    }
}

/// Whether this call goes by a test's time. The test's own calls do not, or they could never time out.
#[cfg_attr(not(feature = "testing"), expect(unused_variables))]
fn is_virtual(at: &Mailbox) -> bool {
    #[cfg(feature = "testing")]
    if at.owner.site.time.get().is_some() {
        return Caller::current().instance != 0;
    }
    false
}
