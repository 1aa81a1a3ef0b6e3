//! Provides `Exporter`, as JSON.

use ek_core::prelude::*;
use exporter_contract::{Exporter, Sample};

#[plugin(provides = [Exporter], shared)]
#[derive(Default)]
struct Json;

#[handlers]
impl Exporter for Json {
    fn export(&mut self, sample: Sample) -> Result<String, BoxError> {
        Ok(serde_json::json!({ "name": sample.name, "value": sample.value }).to_string())
    }
}
