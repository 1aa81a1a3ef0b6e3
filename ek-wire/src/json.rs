//! A user's value to JSON and back, unchanged or not at all. A panic in its serde code is an error.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::lossless::Lossless;
use crate::text::brief;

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

/// Adds a value to `to`. After an error, some of it may have been added.
///
/// # Errors
/// If JSON cannot hold the value, or would give back another.
#[inline]
pub fn write<T: Serialize>(value: &T, to: &mut Vec<u8>) -> Result<(), String> {
    static NULL: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("null"));
    let start = to.len();
    contained(|| {
        serde_json::to_writer(&mut *to, value)?;
        match NULL.find(&to[start..]) {
            Some(_) => value.serialize(Lossless::default()),
            None => Ok(()),
        }
    })
}

/// Turns its line feeds into spaces. A `RawValue` keeps the white space that it came with.
#[inline]
pub fn put_on_one_line(mut json: &mut [u8]) {
    while let Some(at) = memchr::memchr(b'\n', json) {
        json[at] = b' ';
        json = &mut json[at + 1..];
    }
}

/// Reads a value.
///
/// # Errors
/// If it does not fit. That includes a field which the type has no place for, since its value would be lost.
pub fn read<T: DeserializeOwned>(json: &RawValue) -> Result<T, String> {
    let mut unknown = None;
    let value = contained(|| {
        let mut reader = serde_json::Deserializer::from_str(json.get());
        serde_ignored::deserialize(&mut reader, |path| {
            _ = unknown.get_or_insert_with(|| path.to_string())
        })
    });
    unknown.map_or(value, |field| Err(brief(&format!("unknown field `{field}`"))))
}

/// More than any message needs besides its values, headers included.
pub const OVERHEAD: usize = 1024;

/// One value, as JSON.
pub struct Json(Vec<u8>);

impl Json {
    /// [`write`](fn@write)s a value, for a message of up to `limit` bytes.
    ///
    /// # Errors
    /// As for `write`, and if there is no room for it.
    pub fn of<T: Serialize>(value: &T, limit: usize) -> Result<Self, String> {
        let mut json = Vec::with_capacity(128);
        write(value, &mut json)?;
        check_size(json.len(), limit).map(|()| Self(json))
    }

    /// The value of `()`.
    pub fn null() -> Self {
        Self(b"null".into())
    }

    /// Its text.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// How many bytes that is.
    pub fn size(&self) -> usize {
        self.0.len()
    }
}

/// Fails if a value of this size is too much for a message of up to `limit` bytes.
///
/// # Errors
/// The error states the size and the limit.
pub fn check_size(size: usize, limit: usize) -> Result<(), String> {
    match limit.saturating_sub(OVERHEAD) {
        room if size > room => {
            Err(format!("it has {size} bytes as JSON, and a message has room for {room}"))
        }
        _ => Ok(()),
    }
}
