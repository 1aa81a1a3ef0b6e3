//! `check`, the graph, stats, snapshots, the console, tracing and metrics. The last two set the process's subscriber and recorder.

mod bottlenecks;
mod browser;
mod console;
mod metrics;
mod snapshots;
mod stats;
mod tracing;
mod wiring;

use ek_core::prelude::*;
use ek_tests::*;
