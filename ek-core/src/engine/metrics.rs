//! Copies a plugin's stats to the `metrics` recorder. The watchdog does that, so mail pays nothing.
//!
//! A plugin that is added again, or has a namesake in another engine, adds to the same series. So a
//! counter is given the change since last time. A gauge is set to the sum over all of that name, since
//! a recorder may forget a series that has been idle.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use metrics::{counter, gauge};

use super::stats::{COUNT_NAMES, PluginStats, RouteStats};
use crate::mailbox::PluginState;
use crate::sync::{PluginId, lock};

/// The latest stats of the plugins that have one name.
type Namesakes = BTreeMap<PluginId, Arc<PluginStats>>;

/// All that are in an engine, by name.
static PRESENT: Mutex<BTreeMap<String, Namesakes>> = Mutex::new(BTreeMap::new());

/// What the recorder has been told of one plugin.
#[derive(Default)]
pub(super) struct Exported {
    stats: Option<Arc<PluginStats>>,
    has_left: bool,
}

impl Exported {
    /// `is_leaving` for the last time, when the plugin leaves its engine.
    pub(super) fn update(&mut self, id: PluginId, mut now: PluginStats, is_leaving: bool) {
        if self.has_left || (!is_leaving && self.stats.as_deref() == Some(&now)) {
            return;
        }
        export_counters(&mut now, self.stats.as_deref());
        let now = Arc::new(now);
        *self = Self { stats: Some(now.clone()), has_left: is_leaving };

        // The recorder is called under the lock, so that an older sum is never set after a newer one.
        let mut present = lock(&PRESENT);
        let namesakes = present.entry(now.name.clone()).or_default();
        if is_leaving {
            namesakes.remove(&id);
        } else {
            namesakes.insert(id, now.clone());
        }
        export_gauges(&now, namesakes);
        if namesakes.is_empty() {
            present.remove(&now.name);
        }
    }
}

fn export_counters(now: &mut PluginStats, before: Option<&PluginStats>) {
    let plugin = ("plugin", now.name.clone());
    let labels = [plugin.clone()];
    let change = |read: fn(&PluginStats) -> u64| read(now).saturating_sub(before.map_or(0, read));
    counter!("ek_restarts_total", &labels).increment(change(|it| it.restarts));
    counter!("ek_refused_total", &labels).increment(change(|it| it.refused));
    counter!("ek_failed_hooks_total", &labels).increment(change(|it| it.failed_hooks));
    counter!("ek_waited_microseconds_total", &labels)
        .increment(change(|it| it.waited.as_micros() as u64));
    if now.keys.is_some() {
        counter!("ek_keys_created_total", &labels)
            .increment(change(|it| it.keys.map_or(0, |it| it.created)));
        counter!("ek_keys_retired_total", &labels)
            .increment(change(|it| it.keys.map_or(0, |it| it.retired)));
    }
    for (at, route) in now.routes.iter_mut().enumerate() {
        let before = before.and_then(|it| route_at(it, at, route.name));
        // A request that is moving within a pool is in no mailbox for a moment.
        route.accepted = route.accepted.max(before.map_or(0, |it| it.accepted));
        let labels = [plugin.clone(), ("route", route.name.to_owned())];
        let earlier = before.map_or([0; 6], RouteStats::totals);
        for ((name, count), earlier) in COUNT_NAMES.into_iter().zip(route.totals()).zip(earlier) {
            counter!(format!("ek_{name}_total"), &labels).increment(count.saturating_sub(earlier));
        }
    }
}

fn export_gauges(now: &PluginStats, namesakes: &Namesakes) {
    let plugin = ("plugin", now.name.clone());
    let labels = [plugin.clone()];
    let sum = |read: &dyn Fn(&PluginStats) -> u64| {
        namesakes.values().map(|stats| read(stats)).sum::<u64>() as f64
    };
    gauge!("ek_running", &labels).set(sum(&|it| (it.state == PluginState::Running).into()));
    gauge!("ek_tasks", &labels).set(sum(&|it| it.tasks));
    if now.keys.is_some() {
        gauge!("ek_keys_live", &labels).set(sum(&|it| it.keys.map_or(0, |it| it.live)));
    }
    let peak = namesakes.values().map(|it| it.peak).fold(now.peak, u64::max);
    gauge!("ek_queue_peak", &labels).set(peak as f64);
    for (at, route) in now.routes.iter().enumerate() {
        let labels = [plugin.clone(), ("route", route.name.to_owned())];
        gauge!("ek_queued", &labels)
            .set(sum(&|it| route_at(it, at, route.name).map_or(0, |it| it.queued)));
        let Some(latency) = &route.latency else { continue };
        for (quantile, time) in [("0.5", latency.p50), ("0.99", latency.p99), ("1", latency.max)] {
            let labels = [plugin.clone(), labels[1].clone(), ("quantile", quantile.to_owned())];
            gauge!("ek_handler_seconds", &labels).set(time);
        }
    }
}

/// The route of this name. It is at `at`, unless those for tasks and timers have had their first mail.
fn route_at<'a>(stats: &'a PluginStats, at: usize, name: &str) -> Option<&'a RouteStats> {
    stats.routes.get(at).filter(|it| it.name == name).or_else(|| stats.route(name))
}
