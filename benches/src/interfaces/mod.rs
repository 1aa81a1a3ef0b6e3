//! ek-core alone, with default settings: what each interface costs, and how the scheduler copes with
//! plugins that block.

mod kinds;
mod scheduling;
mod sends;

use std::time::Duration;

use crate::row::{Form, Group, Row};
use kinds::{Kind, Via};

pub fn matrix() -> Group {
    let mut rows = cells("8 B", sends::small::measure);
    rows.extend(cells("4 KiB", sends::large::measure));
    Group {
        name: "Interfaces",
        caption: "A time is for one message from one plugin to another. In brackets is its cost \
                  beside the stub's, or for an event the typed publish's. By name and `put` should \
                  stay within 2×.",
        form: Form::Matrix,
        charted: false,
        rows,
    }
}

fn cells(size: &str, measure: fn(Kind, Via, u64) -> f64) -> Vec<Row> {
    let mut rows = Vec::new();
    for via in Via::ALL {
        for &kind in via.kinds() {
            let name = format!("{}: {}, {size}", kind.name(), via.name());
            let mut row = Row::new(name, kind.count(), move |count| measure(kind, via, count));
            let baseline = kind.baseline();
            if via != baseline {
                row = row.beside(baseline.name(), move |count| measure(kind, baseline, count));
            }
            if matches!(via, Via::Name | Via::Topic) {
                row = row.times_as_fast(0.5);
            }
            rows.push(row.rounds(5));
        }
    }
    rows
}

pub fn scheduler() -> Group {
    let delay = |name, percentile| {
        Row::new(name, 100, move |count| scheduling::delay(percentile, count))
            .beside("a thread and a channel", move |count| scheduling::wake_up(percentile, count))
            .rounds(5)
    };
    let rows = vec![
        delay("Delay behind a sender that sleeps, median", 50),
        delay("Delay behind a sender that sleeps, worst of 100", 100)
            .under(Duration::from_millis(1)),
        Row::new("200 plugins that each block for 100 ms", 1, |_| scheduling::all_blocked())
            .rounds(5)
            .under(Duration::from_millis(120)),
        Row::new("CPU time of 100 idle plugins in 10 s", 10_000, scheduling::idle).rounds(1),
    ];
    Group {
        name: "Interfaces: the scheduler",
        caption: "A delay is from a send to the start of its handler, while the sender sleeps 5 ms.",
        form: Form::List,
        charted: false,
        rows,
    }
}
