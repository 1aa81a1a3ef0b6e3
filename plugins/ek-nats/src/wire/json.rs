//! A user's value to JSON and back, unchanged or not at all. A panic in its serde code is an error.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::lossless::Lossless;
use super::{OVERHEAD, brief};

/// What can cross between processes: any `Send + 'static` type that serde can write and read.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot cross to another process",
    label = "this has to carry `{Self}`",
    note = "give it `#[derive(serde::Serialize, serde::Deserialize)]`, or send another type"
)]
pub trait Portable: Serialize + DeserializeOwned + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned + Send + 'static> Portable for T {}

fn contained<T>(work: impl FnOnce() -> serde_json::Result<T>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.map_err(|error| brief(&error.to_string())),
        Err(_) => Err("its serde code panicked".into()),
    }
}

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
    static NULL: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("null"));
    let json = contained(|| {
        let json = serde_json::to_vec(value)?;
        if NULL.find(&json).is_some() {
            value.serialize(Lossless::default())?;
        }
        Ok(Json(json))
    })?;
    match (json.len(), limit.saturating_sub(OVERHEAD)) {
        (size, room) if size > room => {
            Err(format!("it has {size} bytes as JSON, and a message has room for {room}"))
        }
        _ => Ok(json),
    }
}

/// A field that the type has no place for is an error, since its value would be lost.
pub(crate) fn decode<T: DeserializeOwned>(json: &RawValue) -> Result<T, String> {
    let mut unknown = None;
    let value = contained(|| {
        let mut reader = serde_json::Deserializer::from_str(json.get());
        serde_ignored::deserialize(&mut reader, |path| {
            _ = unknown.get_or_insert_with(|| path.to_string())
        })
    });
    unknown.map_or(value, |field| Err(brief(&format!("unknown field `{field}`"))))
}
