//! Runs ek-core beside other libraries, and prints a table for each group of rows.
//!
//! With no arguments it runs every row and draws `docs/performance.svg`. Each word picks the rows
//! whose `group: name` contains it. `--quick` runs each row once and briefly, to check the results
//! only. `--alone` leaves the rivals out, for profiling.

mod changes;
mod chart;
mod console;
mod engines;
mod interfaces;
mod io;
mod keyed;
mod machine;
mod operations;
mod processes;
mod programs;
mod report;
mod row;
mod sampling;
mod savina;
mod simulation;
mod store;
mod work;

use std::path::Path;

use ek_core::BoxError;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use row::Group;

const USAGE: &str = "usage: ek-benches [--quick] [--alone] [PART OF A GROUP'S OR ROW'S NAME]...";

#[derive(Default)]
struct Arguments {
    quick: bool,
    alone: bool,
    words: Vec<String>,
}

impl Arguments {
    fn parse() -> Result<Self, BoxError> {
        let mut arguments = Self::default();
        for argument in std::env::args().skip(1) {
            match argument.as_str() {
                "--quick" => arguments.quick = true,
                "--alone" => arguments.alone = true,
                flag if flag.starts_with('-') => return Err(USAGE.into()),
                word => arguments.words.push(word.to_lowercase()),
            }
        }
        Ok(arguments)
    }

    /// Leaves in `group` only what was asked for.
    fn apply(&self, group: &mut Group) {
        group.rows.retain(|row| {
            let name = format!("{}: {}", group.name, row.name).to_lowercase();
            if self.words.is_empty() {
                !(self.quick && row.always_slow)
            } else {
                self.words.iter().any(|word| name.contains(word))
            }
        });
        for row in &mut group.rows {
            if self.quick {
                row.count = row::shortened(row.count, 50);
                row.rounds = 1;
            }
            if self.alone {
                row.rivals.clear();
                row.limit = None;
            }
        }
    }
}

fn main() -> Result<(), BoxError> {
    if std::env::args().nth(1).as_deref() == Some(io::AS_PIPELINE) {
        pipeline::main(std::env::args_os().skip(2));
        return Ok(());
    }
    if std::env::args().nth(1).as_deref() == Some(processes::AS_CHILD) {
        return processes::child(&std::env::args().nth(2).unwrap_or_default());
    }
    let arguments = Arguments::parse()?;

    #[cfg(feature = "metrics")]
    metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder()?;
    #[cfg(feature = "subscriber")]
    tracing_subscriber::util::SubscriberInitExt::init(tracing_subscriber::registry());

    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let mut groups = vec![
        programs::group(),
        savina::group(),
        operations::group(),
        interfaces::matrix(),
        interfaces::scheduler(),
        io::group(),
        changes::group(),
        keyed::group(),
        store::group(),
        simulation::group(),
        processes::group(),
        console::group(),
    ];
    for group in &mut groups {
        arguments.apply(group);
    }
    groups.retain(|group| !group.rows.is_empty());
    if groups.is_empty() {
        return Err("no group or row has such a name".into());
    }

    let tables = sampling::measure(&groups);
    for table in &tables {
        report::print(table, arguments.alone);
    }
    if arguments.words.is_empty() && !arguments.alone {
        let scratch = tempfile::tempdir()?;
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
        let folder = if arguments.quick { scratch.path() } else { &docs };
        chart::draw(&tables, &folder.join("performance.svg"))?;
    }
    Ok(())
}
