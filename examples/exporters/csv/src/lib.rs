//! Provides `Exporter`, as CSV.

use ek_core::prelude::*;
use exporter_contract::{Exporter, Sample};

#[plugin(provides = [Exporter], shared)]
#[derive(Default)]
struct Csv;

#[handlers]
impl Exporter for Csv {
    fn export(&mut self, sample: Sample) -> Result<String, BoxError> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record([sample.name, sample.value.to_string()])?;
        Ok(String::from_utf8(writer.into_inner()?)?.trim_end().to_owned())
    }
}
