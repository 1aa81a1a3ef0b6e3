//! Writes the messages that carry users' values. Those are JSON already, and are only copied.

use bytes::Bytes;

use super::{Json, VERSION};

/// A message as far as it has been written.
struct Text(Vec<u8>);

impl Text {
    /// The start of a message that will have about `size` bytes of values.
    fn open(size: usize) -> Self {
        let mut text = Self(Vec::with_capacity(size + 64));
        text.add(r#"{"v":"#).number(VERSION.into());
        text
    }

    fn add(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(text.as_ref());
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.add(itoa::Buffer::new().format(number))
    }

    fn close(mut self) -> Bytes {
        self.add("}");
        self.0.into()
    }
}

pub(crate) fn call(is_notice: bool, timeout_ms: u64, args: &Json) -> Bytes {
    let mut text = Text::open(args.len());
    if is_notice {
        text.add(r#","notice":true"#);
    }
    text.add(r#","timeout_ms":"#).number(timeout_ms).add(r#","args":"#).add(args.bytes());
    text.close()
}

pub(crate) fn reply(reply: &Json) -> Bytes {
    let mut text = Text::open(reply.len());
    text.add(r#","ok":"#).add(reply.bytes());
    text.close()
}

/// Each reply is given with its call's number.
pub(crate) fn shared_replies(replies: &[(u64, Json)]) -> Bytes {
    let mut text = Text::open(replies.iter().map(|(_, it)| it.len() + 16).sum());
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
    let mut text = Text::open(events.iter().map(|it| it.len() + 1).sum::<usize>() + 64);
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
