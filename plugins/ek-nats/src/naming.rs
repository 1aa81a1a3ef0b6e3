//! The names of this crate's plugins in an engine.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A name that a plugin could not have is cut down, and a hash keeps it apart from others.
pub(crate) fn plugin_name(role: &str, name: &str) -> String {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if name.len() <= 25 && name.chars().all(is_legal) {
        return format!("{role}-{name}");
    }
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let start: String = name.chars().map(|c| if is_legal(c) { c } else { '_' }).take(16).collect();
    format!("{role}-{start}-{:08x}", hasher.finish() as u32)
}
