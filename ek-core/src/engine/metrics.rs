//! Copies a plugin's stats to the `metrics` recorder. The watchdog does that, so mail pays nothing.
//!
//! What can be summed goes as the change since last time. So a plugin that is added again, or has a
//! namesake in another engine, adds to the same series.

use metrics::{counter, gauge};

use super::entry::Entry;
use super::stats::{COUNT_NAMES, PluginStats, RouteStats};
use crate::mailbox::PluginState;
use crate::sync::lock;

impl Entry {
    pub(super) fn export_metrics(&self) {
        let mut exported = lock(&self.exported);
        let now = self.stats();
        if exported.as_deref() == Some(&now) {
            return;
        }
        let labels = [("plugin", now.name.clone())];
        let change = |read: fn(&PluginStats) -> u64| {
            read(&now) as i64 - exported.as_deref().map_or(0, read) as i64
        };
        gauge!("ek_running", &labels)
            .increment(change(|it| (it.state == PluginState::Running).into()) as f64);
        gauge!("ek_tasks", &labels).increment(change(|it| it.tasks) as f64);
        gauge!("ek_queue_peak", &labels).set(now.peak as f64);
        counter!("ek_restarts_total", &labels).increment(change(|it| it.restarts) as u64);
        counter!("ek_refused_total", &labels).increment(change(|it| it.refused) as u64);
        counter!("ek_failed_hooks_total", &labels).increment(change(|it| it.failed_hooks) as u64);
        counter!("ek_waited_microseconds_total", &labels)
            .increment(change(|it| it.waited.as_micros() as u64) as u64);
        for (at, route) in now.routes.iter().enumerate() {
            let before = exported.as_deref().and_then(|it| {
                // The routes for tasks and timers appear with their first mail.
                it.routes
                    .get(at)
                    .filter(|it| it.name == route.name)
                    .or_else(|| it.route(route.name))
            });
            let labels = [labels[0].clone(), ("route", route.name.to_owned())];
            let earlier = before.map_or([0; 6], RouteStats::totals);
            for ((name, count), earlier) in COUNT_NAMES.into_iter().zip(route.totals()).zip(earlier)
            {
                counter!(format!("ek_{name}_total"), &labels)
                    .increment(count.saturating_sub(earlier));
            }
            gauge!("ek_queued", &labels)
                .increment(route.queued as f64 - before.map_or(0.0, |it| it.queued as f64));
            for (quantile, time) in route
                .latency
                .iter()
                .flat_map(|it| [("0.5", it.p50), ("0.99", it.p99), ("1", it.max)])
            {
                let labels =
                    [labels[0].clone(), labels[1].clone(), ("quantile", quantile.to_owned())];
                gauge!("ek_handler_seconds", &labels).set(time);
            }
        }
        *exported = Some(now.into());
    }
}
