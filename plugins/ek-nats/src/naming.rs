//! The names of this crate's plugins in an engine.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A name that a plugin could not have is cut down, and a hash keeps it apart from others.
pub(crate) fn plugin_name(role: &str, name: &str) -> String {
    let whole = format!("{role}-{name}");
    if ek_names::is_legal(&whole) {
        return whole;
    }
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let start: String =
        name.chars().map(|c| if ek_names::is_legal_char(c) { c } else { '_' }).take(16).collect();
    format!("{role}-{start}-{:08x}", hasher.finish() as u32)
}
