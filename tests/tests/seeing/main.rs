//! `check`, the graph, stats, tracing and metrics. The last two set the process's subscriber and recorder.

mod metrics;
mod stats;
mod tracing;
mod wiring;

use ek_core::prelude::*;
use ek_tests::*;
