//! Writes the messages that carry users' values. Those are JSON already, and are only copied.

use bytes::Bytes;

use serde::Serialize;

use crate::call::VERSION;
use crate::json::Json;

/// A message as far as it has been written.
pub struct Text(Vec<u8>);

impl Text {
    /// The start of a message that will have about `size` bytes of values.
    pub fn open(size: usize) -> Self {
        let mut text = Self(Vec::with_capacity(size + 64));
        text.add(r#"{"v":"#).number(VERSION.into());
        text
    }

    /// Adds JSON.
    pub fn add(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(text.as_ref());
        self
    }

    /// Adds a number.
    pub fn number(&mut self, number: u64) -> &mut Self {
        self.add(itoa::Buffer::new().format(number))
    }

    /// Ends the message.
    pub fn close(mut self) -> Bytes {
        self.add("}");
        self.0.into()
    }
}

/// A [`Call`](crate::call::Call).
pub fn call(is_notice: bool, timeout_ms: Option<u64>, args: &Json) -> Bytes {
    let mut text = Text::open(args.size());
    if is_notice {
        text.add(r#","notice":true"#);
    }
    if let Some(timeout_ms) = timeout_ms {
        text.add(r#","timeout_ms":"#).number(timeout_ms);
    }
    text.add(r#","args":"#).add(args.bytes());
    text.close()
}

/// An [`Answer`](crate::call::Answer) that has a reply.
pub fn reply(reply: &Json) -> Bytes {
    let mut text = Text::open(reply.size());
    text.add(r#","ok":"#).add(reply.bytes());
    text.close()
}

/// A message that has no values of a user's.
pub fn write(message: &impl Serialize) -> Bytes {
    serde_json::to_vec(message).expect("a message has only text, numbers and JSON").into()
}
