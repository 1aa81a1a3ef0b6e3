//! The contract. Providers and consumers depend on this crate, and not on each other.

use ek_core::prelude::*;

/// One measurement.
#[derive(Clone)]
pub struct Sample {
    /// What was measured.
    pub name: String,
    /// The result.
    pub value: u64,
}

/// Writes samples in some format.
#[service]
pub trait Exporter {
    /// The sample as one line.
    #[on_req]
    fn export(&mut self, sample: Sample) -> Result<String, BoxError>;
}
