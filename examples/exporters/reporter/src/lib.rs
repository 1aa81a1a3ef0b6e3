//! The consumer. It uses every exporter there is, and names none.

use ek_core::prelude::*;
use exporter_contract::{Exporter, Sample};

/// Reports samples through all exporters.
#[plugin(deps = [all(dyn Exporter)])]
#[derive(Default)]
pub struct Reporter;

#[handlers]
impl Reporter {
    /// A line from each exporter, after its name.
    #[on_req]
    fn report(&self, ctx: &Ctx<Self>, name: String, value: u64) -> Result<Vec<String>, BoxError> {
        let sample = Sample { name, value };
        let mut lines = Vec::new();
        for exporter in ctx.all::<dyn Exporter>() {
            let line = exporter.export(sample.clone()).wait()??;
            lines.push(format!("{}: {line}", exporter.plugin_name()));
        }
        Ok(lines)
    }
}
