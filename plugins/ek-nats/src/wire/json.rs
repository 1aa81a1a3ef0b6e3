//! A user's value as JSON, within the size of a message.

use serde::Serialize;

use super::OVERHEAD;

/// One value, as JSON.
pub(crate) struct Json(Vec<u8>);

impl Json {
    pub(crate) fn null() -> Self {
        Self(b"null".into())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// For a message of up to `limit` bytes.
pub(crate) fn encode<T: Serialize>(value: &T, limit: usize) -> Result<Json, String> {
    let mut json = Json(Vec::with_capacity(128));
    ek_wire::json::write(value, &mut json.0)?;
    match (json.len(), limit.saturating_sub(OVERHEAD)) {
        (size, room) if size > room => {
            Err(format!("it has {size} bytes as JSON, and a message has room for {room}"))
        }
        _ => Ok(json),
    }
}
