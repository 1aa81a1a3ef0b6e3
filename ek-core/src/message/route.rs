//! One line of a plugin's route table: what it takes, and how.

use std::any::{TypeId, type_name};
use std::fmt;
use std::time::Duration;

use ek_reactor::{Signal, Tick};

use super::Broadcast;
use super::key::KeyOf;

pub(crate) const LOG_TOPIC: &str = "eLog";

/// A type's identity, with its name for messages.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TypeTag {
    pub(crate) id: TypeId,
    pub(crate) name: &'static str,
}

impl TypeTag {
    pub(crate) fn of<T: ?Sized + 'static>() -> Self {
        Self { id: TypeId::of::<T>(), name: type_name::<T>() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RouteKind {
    Request,
    Notice,
    Event,
    Topic(&'static str),
    Timer(Duration),
    Signals(&'static [Signal]),
    /// The last two routes of every plugin: for its tasks, and for its other callbacks.
    Callback,
}

/// How a request that is marked `inline` may be run in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Inline {
    /// Its handler takes no `ctx`, so it may not block, and any asker may run it.
    pub(crate) is_leaf: bool,
    /// Its handler takes a `Reply`.
    pub(crate) answers_later: bool,
}

/// A kind of mail that a plugin takes. `#[handlers]` makes one for each handler; a hand-written
/// plugin lists its own in [`Plugin::routes`](crate::Plugin::routes).
#[derive(Clone, Debug)]
#[must_use]
pub struct Route {
    pub(crate) name: &'static str,
    pub(crate) kind: RouteKind,
    pub(crate) payload: TypeTag,
    pub(crate) reply: TypeTag,
    pub(crate) priority: bool,
    pub(crate) all: bool,
    pub(crate) batch: usize,
    pub(crate) inline: Option<Inline>,
    /// How many of its handlers may overlap, if any may.
    pub(crate) concurrent: Option<usize>,
    /// Its handler only borrows an event, so one that has no other subscriber need not be shared.
    pub(crate) borrows_event: bool,
    /// Its handler takes `&self`, so there is nothing to save after it.
    pub(crate) only_reads: bool,
    /// For an event of a keyed plugin.
    pub(crate) key_of: Option<KeyOf>,
    /// The plugin type or service that declares it, and its index there. Set by the engine.
    pub(crate) origin: Option<(TypeId, u32)>,
    /// The type of its stub method, by which a fake knows it.
    #[cfg(feature = "simulation")]
    pub(crate) method: Option<TypeId>,
}

impl Route {
    fn new<T: 'static, R: 'static>(name: &'static str, kind: RouteKind) -> Self {
        let (payload, reply) = (TypeTag::of::<T>(), TypeTag::of::<R>());
        Self {
            name,
            kind,
            payload,
            reply,
            priority: false,
            all: false,
            batch: 1,
            inline: None,
            concurrent: None,
            borrows_event: false,
            only_reads: false,
            key_of: None,
            origin: None,
            #[cfg(feature = "simulation")]
            method: None,
        }
    }

    /// A request that carries a `T` and is answered with an `R`.
    pub fn request<T: 'static, R: 'static>(name: &'static str) -> Self {
        Self::new::<T, R>(name, RouteKind::Request)
    }

    /// A notice that carries a `T`.
    pub fn notice<T: 'static>(name: &'static str) -> Self {
        Self::new::<T, ()>(name, RouteKind::Notice)
    }

    /// A subscription to every published `T`.
    pub fn event<T: Broadcast>(name: &'static str) -> Self {
        Self::new::<T, ()>(name, RouteKind::Event)
    }

    /// A subscription to a topic on the bus, whose events should carry a `T`.
    pub fn topic<T: Broadcast>(name: &'static str, topic: &'static str) -> Self {
        Self::new::<T, ()>(name, RouteKind::Topic(topic))
    }

    /// A timer that starts after `on_start`. Its mail carries a [`Tick`].
    pub fn timer(name: &'static str, period: Duration) -> Self {
        Self::new::<Tick, ()>(name, RouteKind::Timer(period))
    }

    /// These signals, from after `on_start`. Its mail carries the [`Signal`].
    pub fn signals(name: &'static str, signals: &'static [Signal]) -> Self {
        Self::new::<Signal, ()>(name, RouteKind::Signals(signals))
    }

    pub(crate) fn watch() -> Self {
        Self::new::<(), ()>("a timer or watch", RouteKind::Callback)
    }

    pub(crate) fn task() -> Self {
        Self::new::<(), ()>("a task", RouteKind::Callback)
    }

    /// The index of [`watch`](Self::watch) among a plugin's routes.
    pub(crate) fn of_watches(routes: &[Self]) -> u32 {
        routes.len() as u32 - 1
    }

    /// The index of [`task`](Self::task) among a plugin's routes.
    pub(crate) fn of_tasks(routes: &[Self]) -> u32 {
        routes.len() as u32 - 2
    }

    /// Lets this request or notice pass queued mail and waiting senders.
    pub fn priority(mut self) -> Self {
        self.priority = true;
        self
    }

    /// Lets any asker run this request's handler on its own thread, while the plugin is idle. The
    /// handler must be short, and neither block nor await. A hand-written plugin is run so only if it was
    /// added as a value, since only then is it known to be `Send`.
    /// Any other kind of route stays as it is.
    pub fn inline(mut self) -> Self {
        let inline = Inline { is_leaf: true, answers_later: true };
        self.inline = (self.kind == RouteKind::Request).then_some(inline);
        self
    }

    /// Undoes [`inline`](Self::inline), for a route of a service whose handler here may block.
    pub fn queued(self) -> Self {
        Self { inline: None, ..self }
    }

    /// Gives each broadcast on this route to every instance of a pool, not to one.
    pub fn all(mut self) -> Self {
        self.all = true;
        self
    }

    /// Puts up to `limit` notices or events of this route in one [`Envelope`](crate::Envelope),
    /// when they are next to each other in the mailbox.
    pub fn batch(mut self, limit: usize) -> Self {
        self.batch = limit;
        self
    }

    /// Whether senders address this route, as opposed to broadcasting to it.
    pub(crate) fn is_direct(&self) -> bool {
        matches!(self.kind, RouteKind::Request | RouteKind::Notice)
    }

    /// Whether its mail is an event of a type or a topic. `eTimer` is more like a timer.
    pub(crate) fn is_broadcast(&self) -> bool {
        match self.kind {
            RouteKind::Topic(topic) => topic != ek_event::EVENT_TIMER,
            kind => kind == RouteKind::Event,
        }
    }

    /// Whether mail for the one can go to the other.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let facts = |it: &Self| {
            let Self {
                name, kind, priority, all, batch, inline, concurrent, borrows_event, ..
            } = *it;
            (
                name,
                kind,
                it.payload.id,
                it.reply.id,
                priority,
                all,
                batch,
                inline,
                concurrent,
                borrows_event,
            )
        };
        facts(self) == facts(other) && self.key_of.is_some() == other.key_of.is_some()
    }

    /// What is wrong with this route, if anything.
    pub(crate) fn problem(&self) -> Option<&'static str> {
        match self.kind {
            RouteKind::Topic(topic) if ek_names::is_reserved(topic) => {
                Some("subscribes to another's mail")
            }
            RouteKind::Timer(Duration::ZERO) => Some("has a period of zero"),
            RouteKind::Timer(_) | RouteKind::Signals(_) if self.batch != 1 => {
                Some("cannot take batches")
            }
            RouteKind::Request if self.batch != 1 => Some("is a request, so cannot take batches"),
            _ if self.concurrent == Some(0) => Some("has a `concurrent` limit of 0"),
            _ if self.batch == 0 => Some("has a batch limit of 0"),
            _ if self.priority && self.batch != 1 => Some("cannot have both priority and batches"),
            _ if self.priority && !self.is_direct() => Some("is a broadcast, so has no priority"),
            _ if self.all && self.is_direct() => Some("is not a broadcast, so cannot go to all"),
            _ => None,
        }
    }

    /// One line, with each type's name as `named` gives it.
    pub(crate) fn described(&self, named: fn(&str) -> String) -> String {
        let (name, payload) = (self.name, named(self.payload.name));
        // Several arguments, or none, are a tuple.
        let payload = payload
            .strip_prefix('(')
            .and_then(|it| it.strip_suffix(')'))
            .filter(|_| self.is_direct())
            .unwrap_or(&payload);
        match self.kind {
            RouteKind::Request => {
                format!("request {name}({payload}) -> {}", named(self.reply.name))
            }
            RouteKind::Notice => format!("notice {name}({payload})"),
            RouteKind::Event => format!("event {name}({payload})"),
            RouteKind::Timer(period) => format!("timer {name} every {period:?}"),
            RouteKind::Signals(signals) => format!("signal {name} on {signals:?}"),
            RouteKind::Callback => name.to_owned(),
            RouteKind::Topic(topic) => format!("topic {topic:?} {name}({payload})"),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.described(str::to_owned))
    }
}
