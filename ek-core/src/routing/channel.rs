//! Where events of one type are published.
//!
//! A type has one *main* channel, with the subscribers that take it from anyone. Each plugin that
//! publishes the type has a channel of its own, which adds those that have the plugin in their `inputs`.
//! So an event is never filtered: its publisher's list holds exactly those who are to get it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::thread::LocalKey;

use super::attempt::{Attempt, Blocked};
use super::subscribers::{Snapshot, Subscribers};
use super::valve::Valve;
use crate::error::SendError;
use crate::mailbox::{EngineState, Mailbox};
use crate::message::{Event, Mail, Share, TypeTag};
use crate::sync::{Cached, HandleCache, PluginId, SpinLock, lock};

pub(crate) struct Channel {
    pub(crate) event: TypeTag,
    pub(crate) engine: Arc<EngineState>,
    /// Those that it has besides the main channel's. Call [`changed`](Self::changed) after a change.
    pub(super) own: Subscribers,
    /// `None` if it is the main channel.
    main: Option<Arc<Self>>,
    /// All its subscribers. This is `None` while that is out of date, and while there is a valve.
    current: SpinLock<Option<Arc<Snapshot>>>,
    /// A plugin's channel is locked before the main one, if both are.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    valve: Option<Valve>,
    /// Lists that are out of date, and that a broadcast may still be using.
    outdated: Vec<Weak<Snapshot>>,
    /// The channels whose lists include this one's.
    followers: Vec<Weak<Channel>>,
    /// It is among the main channel's `followers`.
    is_following: bool,
}

thread_local!(static HANDLES: HandleCache<Channel> = const { HandleCache::new() });

impl Cached for Channel {
    const CACHE: &'static LocalKey<HandleCache<Self>> = &HANDLES;
}

impl Channel {
    pub(super) fn new(
        event: TypeTag,
        engine: &Arc<EngineState>,
        main: Option<Arc<Self>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            event,
            engine: engine.clone(),
            own: Subscribers::default(),
            main,
            current: SpinLock::new(None),
            state: Mutex::default(),
        })
    }

    /// Takes the event out of `mail` if it can go to all. `missed` hears of each plugin that is down.
    #[inline]
    pub(crate) fn publish(
        self: &Arc<Self>,
        mail: &mut Mail,
        share: Share,
        attempt: &Attempt<'_>,
        mut missed: impl FnMut(PluginId),
    ) -> Result<(), Blocked> {
        let _under_way = self.engine.begin_broadcast().ok_or(SendError::Stopped)?;
        let current = self.current.lock().clone();
        let subscribers = match current {
            Some(subscribers) => subscribers,
            None => match self.update_or_hold(mail, share, attempt)? {
                Some(subscribers) => subscribers,
                None => return Ok(()),
            },
        };
        let recipients = subscribers.choose(attempt);
        // A relay learns of those that missed an event in its own way.
        recipients.find_room(mail.payload.as_ref(), attempt, attempt.except.is_none())?;
        if recipients.is_empty() {
            self.engine.unheard.fetch_add(1, Relaxed);
        }
        let from = Some(self.engine.id);
        let share = |payload: &mut _| Event { data: (share.share)(payload), topic: None };
        recipients.deliver_own(mail, share, from, |it| {
            it.count_loss();
            missed(it.mailbox.config.plugin);
        });
        Ok(())
    }

    /// Brings the list up to date. `None` if a valve has taken the event instead.
    #[cold]
    fn update_or_hold(
        self: &Arc<Self>,
        mail: &mut Mail,
        share: Share,
        attempt: &Attempt<'_>,
    ) -> Result<Option<Arc<Snapshot>>, Blocked> {
        let mut state = lock(&self.state);
        if let Some(valve) = &mut state.valve {
            return valve.hold(mail, share, attempt).map(|()| None);
        }
        if let Some(main) = &self.main
            && !std::mem::replace(&mut state.is_following, true)
        {
            let followers = &mut lock(&main.state).followers;
            // Sweeping only when the list would grow keeps both its size and the cost in proportion.
            if followers.len() == followers.capacity() {
                followers.retain(|it| it.strong_count() > 0);
                followers.reserve(followers.len());
            }
            followers.push(Arc::downgrade(self));
        }
        let current = self.current.lock().clone();
        let subscribers = current.unwrap_or_else(|| Arc::new(self.subscribers()));
        *self.current.lock() = Some(subscribers.clone());
        Ok(Some(subscribers))
    }

    /// All who would get an event now.
    pub(crate) fn subscribers(&self) -> Snapshot {
        let own = self.own.snapshot();
        match self.main.as_ref().map(|main| main.own.snapshot()) {
            None => own,
            Some(main) if own.0.is_empty() => main,
            Some(main) => Snapshot(main.0.iter().chain(&*own.0).cloned().collect()),
        }
    }

    /// The names of those that have its publisher among their `inputs`.
    pub(crate) fn wired_subscribers(&self) -> Vec<Arc<str>> {
        self.own.snapshot().0.iter().map(|it| it.address.config.name.clone()).collect()
    }

    /// Its own subscribers have changed. Two threads must not call this at once.
    pub(super) fn changed(&self) {
        let mut state = lock(&self.state);
        self.outdate(&mut state);
        let followers = std::mem::take(&mut state.followers);
        drop(state);
        for follower in followers.iter().filter_map(Weak::upgrade) {
            let mut state = lock(&follower.state);
            state.is_following = false;
            follower.outdate(&mut state);
        }
    }

    fn outdate(&self, state: &mut State) {
        let current = self.current.lock().take();
        state.outdated.retain(|list| list.strong_count() > 0);
        state.outdated.extend(current.as_ref().map(Arc::downgrade));
    }

    /// The mailbox that stands for its valve, while it has one. That is closed when the valve opens.
    pub(crate) fn valve(&self) -> Option<Arc<Mailbox>> {
        lock(&self.state).valve.as_ref().map(|valve| valve.mailbox.clone())
    }
}

/// Holding events back while a reload changes the wiring.
#[cfg(feature = "config")]
impl Channel {
    /// Holds back all that is published from now on. Publishers wait for `holder`.
    /// Returns once every earlier event has reached its subscribers, or `give_up` holds.
    pub(crate) fn shut(&self, holder: crate::sync::InstanceId, give_up: impl Fn() -> bool) {
        let mut state = lock(&self.state);
        state.valve.get_or_insert_with(|| Valve::new(holder, &self.engine));
        self.outdate(&mut state);
        let in_use = std::mem::take(&mut state.outdated);
        drop(state);
        // A broadcast never waits while it has a list, so this is brief.
        let backoff = crossbeam_utils::Backoff::new();
        while in_use.iter().any(|list| list.strong_count() > 0) && !give_up() {
            backoff.snooze();
        }
        std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
    }

    /// Gives what these channels have held back to those who subscribe now, in the order that it was published.
    /// Then it lets events flow again.
    pub(crate) fn open_all(channels: &[Arc<Self>]) {
        let mut shut: Vec<_> = channels.iter().collect();
        while !shut.is_empty() {
            let mut held = Vec::new();
            for &channel in &shut {
                let events =
                    lock(&channel.state).valve.as_mut().map(|it| std::mem::take(&mut it.held));
                held.extend(events.into_iter().flatten().map(|event| (channel, event)));
            }
            if held.is_empty() {
                shut.retain(|channel| !channel.open_if_empty());
            }
            held.sort_by_key(|(_, event)| event.serial);
            for (channel, event) in held {
                event.deliver(&channel.subscribers(), &channel.engine);
            }
        }
    }

    /// Returns whether it is open.
    fn open_if_empty(&self) -> bool {
        let mut state = lock(&self.state);
        let emptied = state.valve.take_if(|valve| valve.held.is_empty());
        let is_open = state.valve.is_none();
        drop(state);
        if let Some(valve) = emptied {
            valve.release_publishers();
        }
        is_open
    }
}
