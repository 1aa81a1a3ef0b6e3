//! Simulating, recording and replaying.

mod files;
mod programs;

use std::time::Duration;

use crate::row::{Form, Group, Row};

pub fn group() -> Group {
    let recording = |name, count, book| {
        Row::new(name, count, move |count| files::record(book, count))
            .beside("serde_json", move |count| files::write_by_hand(book, count))
            .times_as_fast(1.0 / 1.3)
    };
    let rows = [
        Row::new("An event through three plugins", 1_000_000, |count| programs::chain(0, count))
            .under(Duration::from_nanos(500)),
        Row::new("The same, with another seed", 1_000_000, |count| programs::chain(1, count)),
        Row::new("An event that leads to a blocking ask", 500_000, |count| {
            programs::asks(true, count)
        }),
        Row::new("An event that leads to an awaited ask", 500_000, |count| {
            programs::asks(false, count)
        }),
        Row::new("A day of one-minute timers", 20, programs::days).under(Duration::from_millis(10)),
        recording("Recording a tick", 1_000_000, 0),
        recording("Recording a book of 20 levels", 200_000, 20),
        Row::new("Replaying a tick", 500_000, files::replay)
            .beside("serde_json", files::read_by_hand),
    ];
    Group {
        name: "Simulation",
        caption: "A time is for one event, or for the whole day.",
        form: Form::List,
        charted: false,
        rows: rows.into_iter().map(|row| row.rounds(5)).collect(),
    }
}
