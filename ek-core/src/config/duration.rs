//! Durations as people write them.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// Reads a setting such as `"500ms"` or `"1h 30m"`: `#[serde(deserialize_with = "ek_core::duration")]`.
///
/// *Needs the `config` feature.*
///
/// # Errors
/// If the value is not such text.
pub fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let expected = |why: &dyn std::fmt::Display| {
        Error::custom(format!("expected a duration, such as \"90s\" or \"1h 30m\": {why}"))
    };
    let text = String::deserialize(from).map_err(|_| expected(&"this is not a string"))?;
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(expected(&"`M` is ambiguous; write `5min` or `5months`"));
    }
    humantime::parse_duration(&text.to_lowercase()).map_err(|error| expected(&error))
}
