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

#[test]
fn every_exporter_gets_a_line() {
    let exporter = |name| {
        let fake = ek_core::testing::Fake::<dyn Exporter>::new().named(name);
        fake.on(exporter_contract::ExporterRef::export, |sample| Ok(sample.value.to_string()))
    };
    let test = MainEngine::builder().fake(exporter("a")).fake(exporter("b")).test::<Reporter>();
    assert_eq!(test.stub().report("x".into(), 3).wait().unwrap().unwrap(), ["a: 3", "b: 3"]);
}
