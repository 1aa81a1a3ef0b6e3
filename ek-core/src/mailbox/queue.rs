//! The part of a mailbox that its lock guards: plain data, with no threads in sight.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Instant;

use super::Owner;
use super::fifo::Fifo;
use crate::base::caller::Caller;
use crate::base::executor::Home;
use crate::envelope::Mail;
use crate::error::Cause;

/// Whose mail is admitted.
#[derive(Clone)]
pub(crate) enum Door {
    Open,
    /// The engine is closing: its own plugins and producers.
    Engine,
    /// The plugin is being removed: itself and its producers.
    Plugin,
    Shut(Box<Cause>),
}

impl Door {
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::Open => 0,
            Self::Engine => 1,
            Self::Plugin => 2,
            Self::Shut(_) => 3,
        }
    }

    pub(super) fn is_shut(&self) -> bool {
        matches!(self, Self::Shut(_))
    }
}

/// A sender waiting for room.
pub(super) struct Waiter {
    pub(super) id: u64,
    /// Its message, if it has left that to be let in for it.
    pub(super) mail: Option<Mail>,
    pub(super) waker: Option<Waker>,
    /// When it parked, until the alarm for a long wait has been raised.
    pub(super) since: Option<Instant>,
}

/// The senders waiting for room, first come first.
#[derive(Default)]
pub(super) struct Line {
    pub(super) waiting: VecDeque<Waiter>,
    pub(super) last_id: u64,
    /// Waiters who have been called and have yet to send. Each has room kept for it.
    pub(super) called: u64,
    /// Someone wants the first room there is, rather than enough to be worth waking for.
    pub(super) impatient: bool,
}

#[derive(Default)]
pub(super) struct Rare {
    /// Priority mail.
    pub(super) urgent: VecDeque<Mail>,
    /// Messages of waiters who were called to send for themselves after all.
    pub(super) returned: Vec<(u64, Mail)>,
    /// Mail behind a ticket that is still on the bus, each with its own ticket or zero.
    pub(super) held: VecDeque<(u64, Mail)>,
    pub(super) quarantine: Option<Box<str>>,
    pub(super) refused: u64,
}

#[repr(C)] // What every send touches comes first, to share a cache line with the lock.
pub(super) struct Queue {
    pub(super) accepted: u64,
    /// While `accepted` is below this, a send needs no other check.
    pub(super) open_until: u64,
    /// Mail that left without the worker taking it: dropped or dead.
    pub(super) removed: u64,
    pub(super) home: Home,
    pub(super) asleep: bool,
    pub(super) has_buffers: bool,
    pub(super) trim: bool,
    /// The last of `mail` is a run that may be open, and has been counted as one message.
    pub(super) has_run: bool,
    /// The door is shut. Kept here too, since the worker reads it each time it comes.
    pub(super) shut: bool,
    pub(super) abandoned: bool,
    /// On the closing engine's list of mailboxes to wait for.
    pub(super) listed: bool,
    pub(super) has_started: bool,
    pub(super) mail: Fifo,
    pub(super) peak: u64,
    pub(super) dropped: u64,
    /// Made when first needed, since most mailboxes never need it.
    rare: Option<Box<Rare>>,
    pub(super) line: Line,
    pub(super) door: Door,
    /// Who is to start the instance, until it has started.
    pub(super) starter: u64,
}

impl Queue {
    pub(super) fn new() -> Self {
        Self {
            mail: Fifo::default(),
            home: Home::NOWHERE,
            has_started: false,
            accepted: 0,
            open_until: 0,
            asleep: false,
            has_buffers: false,
            trim: false,
            has_run: false,
            shut: false,
            abandoned: false,
            listed: false,
            removed: 0,
            peak: 0,
            dropped: 0,
            rare: None,
            line: Line::default(),
            door: Door::Open,
            starter: 0,
        }
    }

    /// Ends the run that the queue ends with, and counts the events that were added to it.
    #[cold]
    pub(super) fn seal_run(&mut self, mailbox: &super::Mailbox) {
        self.has_run = false;
        if let Some(mail) = self.mail.newest()
            && let (route, Some(stretch)) = (mail.route, mail.stretch_mut())
        {
            stretch.end = stretch.run.seal();
            let added = u64::from(stretch.end) - 1;
            self.accept(mailbox, route, added);
        }
    }

    #[inline(always)]
    pub(super) fn accept(&mut self, mailbox: &super::Mailbox, route: u32, messages: u64) {
        mailbox.note_accepting(route, self.accepted);
        self.accepted += messages;
    }

    /// Notes the depth, given how many messages the worker has taken.
    #[inline(always)]
    pub(super) fn note_depth(&mut self, taken: u64) {
        self.peak = self.peak.max(self.accepted - self.removed - taken);
    }

    pub(super) fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    #[inline]
    pub(super) fn has_urgent(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| !rare.urgent.is_empty())
    }

    pub(super) fn has_held(&self) -> bool {
        self.rare.as_ref().is_some_and(|rare| !rare.held.is_empty())
    }

    /// Why it is quarantined, if it is.
    pub(super) fn quarantine(&self) -> Option<&str> {
        self.rare.as_ref()?.quarantine.as_deref()
    }

    pub(super) fn refused(&self) -> u64 {
        self.rare.as_ref().map_or(0, |rare| rare.refused)
    }

    #[inline]
    pub(super) fn pop_urgent(&mut self) -> Option<Mail> {
        self.rare.as_mut()?.urgent.pop_front()
    }

    pub(super) fn take_returned(&mut self, waiter: u64) -> Option<Mail> {
        let returned = &mut self.rare.as_mut()?.returned;
        let at = returned.iter().position(|(owner, _)| *owner == waiter)?;
        Some(returned.swap_remove(at).1)
    }

    /// Frees what is not in use.
    pub(super) fn shrink(&mut self) {
        self.mail.shrink();
        self.line.waiting.shrink_to_fit();
        self.rare.take_if(|rare| {
            rare.urgent.shrink_to_fit();
            rare.returned.shrink_to_fit();
            rare.held.shrink_to_fit();
            let no_mail =
                rare.urgent.is_empty() && rare.returned.is_empty() && rare.held.is_empty();
            no_mail && rare.quarantine.is_none() && rare.refused == 0
        });
    }

    /// How much room has ever been used or promised. Less what was taken, this is the depth.
    pub(super) fn claimed(&self) -> u64 {
        self.accepted - self.removed + self.line.called
    }

    /// Whether anyone's mail is admitted.
    pub(super) fn is_ordinary(&self) -> bool {
        matches!(self.door, Door::Open) && self.quarantine().is_none()
    }

    /// Why mail is refused, if it is. `caller` is `None` for mail that the door does not judge.
    pub(super) fn refusal(&self, owner: &Owner, caller: Option<Caller>) -> Option<Cause> {
        match (&self.door, self.quarantine(), caller) {
            (Door::Shut(cause), ..) => Some((**cause).clone()),
            (_, Some(reason), _) => Some(Cause::Quarantined(reason.to_string())),
            (Door::Engine, _, Some(it)) if it.engine != owner.site.id => Some(Cause::Closing),
            (Door::Plugin, _, Some(it)) if it.plugin != owner.plugin => Some(Cause::Removed),
            _ => None,
        }
    }

    /// Moves mail that waits for no ticket after this one to where the worker finds it.
    pub(super) fn release(&mut self, ticket: u64) -> bool {
        let Some(Rare { held, .. }) = self.rare.as_deref_mut() else { return false };
        let free = held.iter().take_while(|(waits_for, _)| *waits_for <= ticket).count();
        held.drain(..free).for_each(|(_, mut mail)| self.mail.push(&mut mail));
        free > 0
    }

    pub(super) fn remove_oldest_broadcast(&mut self) -> Option<Mail> {
        if let Some(oldest) = self.mail.remove_oldest(Mail::is_broadcast) {
            return Some(oldest);
        }
        let held = &mut self.rare.as_mut()?.held;
        let at = held.iter().position(|(_, mail)| mail.is_broadcast())?;
        held.remove(at).map(|(_, mail)| mail)
    }

    pub(super) fn remove_all(&mut self) -> Vec<Mail> {
        let take =
            |it: &mut Box<Rare>| (std::mem::take(&mut it.urgent), std::mem::take(&mut it.held));
        let (urgent, held) = self.rare.as_mut().map(take).unwrap_or_default();
        let held = held.into_iter().map(|(_, mail)| mail);
        let all: Vec<_> = urgent.into_iter().chain(self.mail.take_all()).chain(held).collect();
        self.removed += all.iter().map(Mail::count).sum::<u64>();
        all
    }
}
