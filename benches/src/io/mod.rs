//! The event loop, the TCP source and NATS.

mod event_loops;
mod log_daemons;
mod nats;
mod tcp;

use crate::row::{Entry, Form, Group, Row};
use event_loops::{Loop, dispatch, lateness};
pub use log_daemons::AS_PIPELINE;

pub fn group() -> Group {
    let rows = [
        dispatching("add_fixed_io", Loop::Ours).times_as_fast(1.0),
        dispatching("add_io", Loop::OursReplaceable),
        timer(),
        lines("TCP line, one sender", 1),
        lines("TCP line, 1,000 senders", 1_000),
        filtering("Log daemon, one sender", 1),
        filtering("Log daemon, 100 senders", 100),
        Row::new("NATS ask", 2_000, |count| nats::our_asks(1, count))
            .beside("bare async-nats, two workers", |count| nats::bare_asks(2, 1, count))
            .times_as_fast(1.0 / 1.2),
        Row::new("NATS ask, 64 at once", 20_000, |count| nats::our_asks(64, count))
            .beside("bare async-nats, one thread", |count| nats::bare_asks(0, 64, count))
            .times_as_fast(0.85),
        Row::new("NATS event", 50_000, nats::our_events)
            .beside("bare JetStream", nats::bare_events)
            .times_as_fast(0.8),
    ];
    Group {
        name: "Event loop and network",
        caption: "A time is for one event, line or ask.",
        form: Form::List,
        charted: false,
        rows: rows.into_iter().map(|row| row.rounds(5)).collect(),
    }
}

fn dispatching(method: &str, ours: Loop) -> Row {
    let on = |which| move |count| dispatch(which, 10_000, count);
    Row::new(format!("Dispatch among 10,000 descriptors, `{method}`"), 500_000, on(ours))
        .beside("calloop", on(Loop::Calloop))
        .limit(Entry::new("bare epoll", on(Loop::Other)))
}

fn timer() -> Row {
    let on = |which| move |count| lateness(which, 50, count);
    Row::new("Lateness of a 1 ms timer, p50", 200, on(Loop::Ours))
        .beside("calloop", on(Loop::Calloop))
        .beside("tokio", on(Loop::Other))
}

fn lines(name: &str, senders: usize) -> Row {
    Row::new(name, 500_000, move |count| tcp::ours(senders, count))
        .beside("LinesCodec", move |count| tcp::lines_codec(senders, count))
        .beside("rsyslog", move |count| tcp::rsyslog(senders, count))
        .limit(Entry::new("bare read", move |count| tcp::bare(senders, count)))
        .times_as_fast(2.0)
}

fn filtering(name: &str, senders: usize) -> Row {
    Row::new(name, 500_000, move |count| log_daemons::ours(senders, count))
        .beside("rsyslog", move |count| log_daemons::rsyslog(senders, count))
        .times_as_fast(2.0)
}
