//! What the page shows. While somebody is watching, this takes a snapshot each second and compares it with earlier
//! ones. Otherwise it does nothing, and the engine is not measured.

mod history;
mod summary;
mod view;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::time::{Duration, Instant};

use ek_core::inspect::{Inspector, Measuring, PluginSnapshot, Snapshot};
use serde::Serialize;

use history::{History, Point};
pub(crate) use summary::Summary;
pub(crate) use view::View;

/// How often a snapshot is taken.
pub(crate) const PERIOD: Duration = Duration::from_secs(1);
/// A pause is at least this many times as long as a snapshot takes, which bounds the cost in a huge engine.
const PAUSE_PER_SNAPSHOT: u32 = 50;
/// Over how many periods rates and shares are taken.
const WINDOW: usize = 3;
/// For how long it goes on after the last request. A browser runs a hidden tab's timers only once a minute.
const LINGER: Duration = Duration::from_secs(70);

/// It lasts for as long as somebody is watching.
pub(crate) struct Live {
    inspector: Inspector,
    _measuring: Measuring,
    last_request: Instant,
    /// Oldest first. There is at least one.
    frames: VecDeque<Frame>,
    history: History,
    pub(crate) view: View,
}

/// A snapshot, and when it was taken.
struct Frame {
    at: Instant,
    snapshot: Snapshot,
    /// Each plugin's place in it, by its id.
    places: HashMap<u64, usize>,
}

/// What a plugin's own page adds to the view.
#[derive(Serialize)]
pub(crate) struct Details<'a> {
    plugin: &'a PluginSnapshot,
    /// Messages a second, for each of its routes.
    rates: Vec<f64>,
    history: Vec<Point>,
}

impl Live {
    pub(crate) fn begin(inspector: &Inspector) -> io::Result<Self> {
        let measuring = inspector.measure()?;
        let frame =
            Frame::take(inspector).ok_or_else(|| io::Error::other("the engine has gone"))?;
        Ok(Self {
            inspector: inspector.clone(),
            _measuring: measuring,
            last_request: frame.at,
            view: View::between(&frame, &frame),
            frames: [frame].into(),
            history: History::default(),
        })
    }

    pub(crate) fn note_request(&mut self) {
        self.last_request = Instant::now();
    }

    /// Takes another snapshot. Returns how long it is until the next, or `None` if this should end.
    pub(crate) fn advance(&mut self) -> Option<Duration> {
        if self.last_request.elapsed() > LINGER {
            return None;
        }
        let frame = Frame::take(&self.inspector)?;
        self.history.add(self.frames.back()?, &frame);
        if self.frames.len() > WINDOW {
            self.frames.pop_front();
        }
        self.view = View::between(self.frames.front()?, &frame);
        let cost = frame.at.elapsed();
        self.frames.push_back(frame);
        Some(PERIOD.max(cost * PAUSE_PER_SNAPSHOT).min(10 * PERIOD))
    }

    pub(crate) fn details(&self, name: &str) -> Option<Details<'_>> {
        let (first, last) = (self.frames.front()?, self.frames.back()?);
        let plugin = last.snapshot.get(name)?;
        let earlier = first.plugin(plugin.id);
        let rate = |route: &ek_core::RouteStats| {
            let before = earlier.and_then(|it| it.route(route.name));
            let before = before.map_or(0, |it| it.handled + it.failed);
            last.rate_since(first, before, route.handled + route.failed)
        };
        let rates = plugin.routes.iter().map(rate).collect();
        Some(Details { plugin, rates, history: self.history.of(plugin.id) })
    }
}

impl Frame {
    fn take(inspector: &Inspector) -> Option<Self> {
        let at = Instant::now();
        let snapshot = inspector.snapshot()?;
        let places = snapshot.plugins.iter().enumerate().map(|(at, it)| (it.id, at)).collect();
        Some(Self { at, snapshot, places })
    }

    fn plugin(&self, id: u64) -> Option<&PluginSnapshot> {
        Some(&self.snapshot.plugins[*self.places.get(&id)?])
    }

    /// How fast a count has grown, per second.
    fn rate_since(&self, earlier: &Self, before: u64, now: u64) -> f64 {
        ratio(now.saturating_sub(before) as f64, (self.at - earlier.at).as_secs_f64())
    }

    /// How many messages a second one of its plugins has finished.
    fn rate_of(&self, plugin: &PluginSnapshot, earlier: &Self) -> f64 {
        self.rate_since(earlier, earlier.plugin(plugin.id).map_or(0, finished), finished(plugin))
    }
}

/// Its tasks are left out, since each would count the message that started it again.
fn finished(plugin: &PluginSnapshot) -> u64 {
    let messages = plugin.routes.iter().filter(|route| route.name != "a task");
    messages.map(|route| route.handled + route.failed).sum()
}

/// It is zero if the whole is.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
