//! What keeps a message within its size limit.

/// More than any message needs besides its values, headers included.
pub(crate) const OVERHEAD: usize = 1024;

pub(crate) fn within_limit(size: usize, limit: usize) -> Result<(), String> {
    if size <= limit {
        Ok(())
    } else {
        Err(format!("it has {size} bytes, and the limit is {limit}"))
    }
}
