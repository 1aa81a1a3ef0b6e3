//! The whole engine as rates and shares, from two snapshots. A *share* is a part of the time between them, from 0 to 1.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ek_core::PluginState;
use ek_core::inspect::{Edge, EnginePhase, PluginSnapshot};
use serde::Serialize;

use super::{Frame, ratio};

/// With more edges than this, those with the least waiting and the least traffic are left out.
const MOST_EDGES: usize = 2000;

#[derive(Serialize)]
pub(crate) struct View {
    pub(super) phase: EnginePhase,
    /// Whether it covers any time. The first does not.
    pub(super) has_rates: bool,
    pub(super) plugins: Vec<PluginView>,
    /// The longest waits come first.
    pub(super) edges: Vec<EdgeView>,
    edges_left_out: usize,
}

#[derive(Serialize)]
pub(super) struct PluginView {
    pub(super) name: String,
    type_name: String,
    pub(super) state: PluginState,
    pub(super) is_observer: bool,
    pub(super) is_stuck: bool,
    /// Its instances, or its live keys.
    instances: u64,
    is_keyed: bool,
    /// Messages finished a second.
    rate: f64,
    /// The share in which it was at work, and not waiting for a plugin.
    pub(super) busy: f64,
    /// The share in which it was at work, but waiting for a plugin.
    #[serde(skip)]
    pub(super) blocked: f64,
    /// The share in which any part of it was waiting for the plugin that it waited for most.
    waiting: f64,
    queued: u64,
    /// How full its fullest mailbox is, where 1 is full.
    pub(super) fill: f64,
    /// The lesser of that and what it was at the earlier snapshot.
    #[serde(skip)]
    pub(super) lasting_fill: f64,
    /// Whether over half of the messages that it finished have failed.
    #[serde(skip)]
    pub(super) is_failing: bool,
    failed: u64,
    dropped: u64,
    dead: u64,
    restarts: u64,
}

#[derive(Serialize)]
pub(super) struct EdgeView {
    /// `None` for the application.
    pub(super) from: Option<Arc<str>>,
    pub(super) to: Arc<str>,
    /// Messages a second.
    rate: f64,
    /// The share in which the sender was waiting for room.
    pub(super) room: f64,
    /// The share in which it was waiting for a reply.
    pub(super) reply: f64,
}

impl View {
    pub(super) fn between(earlier: &Frame, frame: &Frame) -> Self {
        let mut edges = edges(earlier, frame);
        edges.sort_by(|a, b| b.waiting().total_cmp(&a.waiting()).then(b.rate.total_cmp(&a.rate)));
        let edges_left_out = edges.len().saturating_sub(MOST_EDGES);
        edges.truncate(MOST_EDGES);
        let mut waiting = HashMap::new();
        for edge in &edges {
            waiting.entry(edge.from.as_deref()).or_insert(edge.waiting());
        }
        let plugin = |it: &PluginSnapshot| {
            PluginView::of(
                it,
                earlier,
                frame,
                waiting.get(&Some(&*it.name)).copied().unwrap_or(0.0),
            )
        };
        Self {
            phase: frame.snapshot.phase,
            has_rates: frame.at > earlier.at,
            plugins: frame.snapshot.plugins.iter().map(plugin).collect(),
            edges,
            edges_left_out,
        }
    }
}

impl PluginView {
    fn of(plugin: &PluginSnapshot, earlier: &Frame, frame: &Frame, waiting: f64) -> Self {
        let before = earlier.plugin(plugin.id);
        let measured_before = before.map(|it| it.measured).unwrap_or_default();
        let span = measured_since(plugin, earlier);
        let growth = |count: fn(&PluginSnapshot) -> u64| {
            count(plugin).saturating_sub(before.map_or(0, count))
        };
        let fill = |it: &PluginSnapshot| ratio(it.fullest as f64, it.capacity as f64);
        Self {
            name: plugin.name.clone(),
            type_name: plugin.type_name.clone(),
            state: plugin.state,
            is_observer: plugin.is_observer,
            is_stuck: plugin.is_stuck,
            instances: plugin.keys.map_or(plugin.instances.len() as u64, |keys| keys.live),
            is_keyed: plugin.keys.is_some(),
            rate: frame.rate_of(plugin, earlier),
            busy: share(plugin.measured.busy, measured_before.busy, span),
            blocked: share(plugin.measured.blocked, measured_before.blocked, span),
            is_failing: growth(|it| it.failed) > growth(|it| it.handled).max(1),
            waiting,
            queued: plugin.queued,
            fill: fill(plugin),
            lasting_fill: fill(plugin).min(before.map_or(0.0, fill)),
            failed: plugin.failed + plugin.failed_hooks,
            dropped: plugin.dropped,
            dead: plugin.dead,
            restarts: plugin.restarts,
        }
    }
}

impl EdgeView {
    pub(super) fn waiting(&self) -> f64 {
        self.room.max(self.reply)
    }
}

/// Those to and from observers are left out, since every plugin may log.
fn edges(earlier: &Frame, frame: &Frame) -> Vec<EdgeView> {
    let watched = frame.snapshot.plugins.iter().filter(|plugin| !plugin.is_observer);
    let spans: HashMap<_, _> = watched.map(|it| (&*it.name, measured_since(it, earlier))).collect();
    let before: HashMap<_, _> =
        earlier.snapshot.edges.iter().map(|it| ((&it.from, &it.to), it)).collect();
    let view = |edge: &Edge| {
        let span = *spans.get(&*edge.to)?;
        if edge.from.as_deref().is_some_and(|from| !spans.contains_key(from)) {
            return None;
        }
        let before = before.get(&(&edge.from, &edge.to));
        let waited = |wait: fn(&Edge) -> Duration| {
            share(wait(edge), before.map(|it| wait(it)).unwrap_or_default(), span)
        };
        Some(EdgeView {
            from: edge.from.clone(),
            to: edge.to.clone(),
            rate: frame.rate_since(earlier, before.map_or(0, |it| it.messages), edge.messages),
            room: waited(|it| it.waited_for_room),
            reply: waited(|it| it.waited_for_reply),
        })
    };
    frame.snapshot.edges.iter().filter_map(view).collect()
}

fn measured_since(plugin: &PluginSnapshot, earlier: &Frame) -> Duration {
    let before = earlier.plugin(plugin.id).map(|it| it.measured.time).unwrap_or_default();
    plugin.measured.time.saturating_sub(before)
}

fn share(now: Duration, before: Duration, span: Duration) -> f64 {
    ratio(now.saturating_sub(before).as_secs_f64(), span.as_secs_f64()).min(1.0)
}
