//! Writes the messages that carry users' values. Those are JSON already, and are only copied.

use bytes::Bytes;
use ek_wire::compose::Text;
pub(crate) use ek_wire::compose::{call, reply};
use ek_wire::json::Json;

/// Each reply is given with its call's number.
pub(crate) fn shared_replies(replies: &[(u64, Json)]) -> Bytes {
    let mut text = Text::open(replies.iter().map(|(_, it)| it.size() + 16).sum());
    text.add(r#","replies":["#);
    for (at, (number, reply)) in replies.iter().enumerate() {
        text.add(if at == 0 { "[" } else { ",[" }).number(*number);
        text.add(",").add(reply.bytes()).add("]");
    }
    text.add("]");
    text.close()
}

pub(crate) fn parcel(origin: &str, from: Option<&str>, first: u64, events: &[Json]) -> Bytes {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let mut text = Text::open(events.iter().map(|it| it.size() + 1).sum::<usize>() + 64);
    text.add(r#","origin":"#).add(quoted(origin));
    if let Some(from) = from {
        text.add(r#","from":"#).add(quoted(from));
    }
    text.add(r#","first":"#).number(first).add(r#","events":["#);
    for (at, event) in events.iter().enumerate() {
        text.add(if at == 0 { "" } else { "," }).add(event.bytes());
    }
    text.add("]");
    text.close()
}
