//! What the source of record batches publishes.

use std::sync::Arc;

use arrow_array::RecordBatch;

use crate::Origin;
use crate::flow::{Output, Permit};

/// Rows of one connection, in order.
///
/// They count against their source's memory until the last subscriber lets them go. So keep a
/// clone of `batch`, which copies no data, and not this.
#[derive(Debug)]
pub struct Rows {
    /// Where they came from.
    pub origin: Origin,
    /// Their stream's tag, in [`DataFormat::ArrowFramed`](crate::DataFormat::ArrowFramed).
    pub tag: Option<Arc<str>>,
    /// The rows.
    pub batch: RecordBatch,
    pub(super) size: usize,
    pub(super) permit: Option<Permit>,
}

impl Output for Rows {
    fn origin(&self) -> &Origin {
        &self.origin
    }

    fn count(&self) -> usize {
        self.batch.num_rows()
    }

    fn size(&self) -> usize {
        self.size
    }

    fn permit(&mut self) -> &mut Option<Permit> {
        &mut self.permit
    }
}
