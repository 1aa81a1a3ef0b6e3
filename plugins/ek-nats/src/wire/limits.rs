//! What keeps a message within its size limit.

/// More than any message needs besides its values, headers included.
pub(crate) const OVERHEAD: usize = 1024;

/// Short enough for any message, and on one line, whatever it quotes.
pub(crate) fn brief(text: &str) -> String {
    text.chars().take(400).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

pub(crate) fn within_limit(size: usize, limit: usize) -> Result<(), String> {
    if size <= limit {
        Ok(())
    } else {
        Err(format!("it has {size} bytes, and the limit is {limit}"))
    }
}
