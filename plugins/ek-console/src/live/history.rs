//! The last few minutes of each plugin, for its charts.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use serde::Serialize;

use super::Frame;
use crate::recent::seconds_since_1970;

/// Five minutes' worth.
const MOST_POINTS: usize = 300;

/// By the plugin's id.
#[derive(Default)]
pub(super) struct History(HashMap<u64, VecDeque<Point>>);

#[derive(Clone, Copy, Serialize)]
pub(super) struct Point {
    /// Seconds since 1970.
    at: f64,
    /// Messages a second.
    rate: f32,
    depth: f32,
    /// The mean in seconds, if any message was timed.
    in_mailbox: Option<f32>,
    in_handler: Option<f32>,
}

impl History {
    pub(super) fn add(&mut self, earlier: &Frame, frame: &Frame) {
        let at = seconds_since_1970();
        self.0.retain(|&id, _| frame.plugin(id).is_some());
        for plugin in &frame.snapshot.plugins {
            let before = earlier.plugin(plugin.id).map(|it| it.measured).unwrap_or_default();
            let now = plugin.measured;
            let timed = now.timed.saturating_sub(before.timed);
            let mean = |now: Duration, before: Duration| {
                (timed > 0).then(|| now.saturating_sub(before).as_secs_f32() / timed as f32)
            };
            let points = self.0.entry(plugin.id).or_default();
            if points.len() == MOST_POINTS {
                points.pop_front();
            }
            let rate = frame.rate_of(plugin, earlier) as f32;
            let usual_rate = usual_rate(points, rate);
            // A backlog may have no timed message for long. Then the time in a place is how many are there, over the rate.
            let estimate = |count: u64| {
                (plugin.depth > 0 && usual_rate > 0.0).then(|| count as f32 / usual_rate)
            };
            let in_handlers = plugin.queued.saturating_sub(plugin.depth + plugin.tasks);
            points.push_back(Point {
                at,
                rate,
                depth: plugin.queued as f32,
                in_mailbox: mean(now.in_mailbox, before.in_mailbox).or(estimate(plugin.depth)),
                in_handler: mean(now.in_handler, before.in_handler)
                    .or(estimate(in_handlers).filter(|&it| it > 0.0)),
            });
        }
    }

    pub(super) fn of(&self, id: u64) -> Vec<Point> {
        self.0.get(&id).into_iter().flatten().copied().collect()
    }
}

/// The mean of the latest rates, back to where they add up to ten messages or the backlog began.
fn usual_rate(points: &VecDeque<Point>, latest: f32) -> f32 {
    let (mut sum, mut count) = (latest, 1.0);
    for point in points.iter().rev() {
        if sum >= 10.0 || point.depth == 0.0 {
            break;
        }
        sum += point.rate;
        count += 1.0;
    }
    sum / count
}
