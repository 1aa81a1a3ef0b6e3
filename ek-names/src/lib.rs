//! The rules for plugin names and reserved topics. ek-core's macros apply them at compile time, and
//! the engine at run time.

/// The greatest length of a plugin's name, in bytes.
pub const LONGEST: usize = 32;

/// The rule for a plugin's name, in words.
pub const RULE: &str = "a letter, then up to 31 letters, digits, `_` or `-`";

/// What the topic of a request begins with. The plugin's name follows.
pub const REQUEST_PREFIX: &str = "eReq.";

/// What the topic of a notice begins with. The plugin's name follows.
pub const NOTICE_PREFIX: &str = "eTo.";

/// Whether a plugin may have this name.
pub fn is_legal(name: &str) -> bool {
    name.len() <= LONGEST
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(is_legal_char)
}

/// Whether a name may have this character after its first.
pub fn is_legal_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Whether the topic is one of those that carry a plugin's own requests and notices.
#[inline]
pub fn is_reserved(topic: &str) -> bool {
    topic.starts_with(REQUEST_PREFIX) || topic.starts_with(NOTICE_PREFIX)
}
