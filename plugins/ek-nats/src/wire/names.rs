//! Escapes names for use in subjects, streams and consumers.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Two of them fit in a stream's name, which the server makes a folder's.
const LONGEST_TOKEN: usize = 100;

/// A name as one part of a subject.
pub(crate) fn token(name: &str) -> Result<String, String> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    let token = utf8_percent_encode(name, ESCAPED).to_string();
    match token.len() {
        1..=LONGEST_TOKEN => Ok(token),
        _ => Err(format!("the name {name:?} must have 1 to {LONGEST_TOKEN} bytes, once escaped")),
    }
}

/// A name for a stream or a consumer. With a `%` in one, the server's acknowledgement subjects are corrupt.
pub(crate) fn label(name: &str) -> Result<String, String> {
    Ok(token(name)?.replace('%', "="))
}
