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
            points.push_back(Point {
                at,
                rate: frame.rate_of(plugin, earlier) as f32,
                depth: plugin.queued as f32,
                in_mailbox: mean(now.in_mailbox, before.in_mailbox),
                in_handler: mean(now.in_handler, before.in_handler),
            });
        }
    }

    pub(super) fn of(&self, id: u64) -> Vec<Point> {
        self.0.get(&id).into_iter().flatten().copied().collect()
    }
}
