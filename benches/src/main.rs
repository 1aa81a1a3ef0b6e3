//! Runs ek-core beside other actor libraries, and prints a table.
//!
//! With no arguments it runs every row and draws `docs/performance.svg`. A word runs the rows whose
//! names contain it. `--quick` runs each row once and briefly, to check the results only.
//! `--alone` leaves the rivals out, for profiling.

mod build_time;
mod event_loops;
mod machine;
mod nats;
mod ours;
mod peers;
mod report;
mod rows;
mod tcp;
mod work;

use std::path::Path;
use std::time::Duration;

use report::{Figure, Outcome};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

fn main() -> Result<(), ek_core::BoxError> {
    let (flags, words): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|arg| arg.starts_with('-'));
    if flags.iter().any(|flag| flag != "--quick" && flag != "--alone") {
        return Err("usage: ek-benches [--quick] [--alone] [PART OF A ROW'S NAME]...".into());
    }
    let [quick, alone] = ["--quick", "--alone"].map(|it| flags.iter().any(|flag| flag == it));
    let wanted = |name: &str| {
        words.is_empty() || words.iter().any(|it| name.to_lowercase().contains(&it.to_lowercase()))
    };

    #[cfg(feature = "metrics")]
    metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder()?;
    #[cfg(feature = "subscriber")]
    tracing_subscriber::util::SubscriberInitExt::init(tracing_subscriber::registry());

    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let mut rows: Vec<_> = rows::all().into_iter().filter(|row| wanted(row.name)).collect();
    if quick {
        rows.iter_mut().for_each(|row| (row.count, row.samples) = ((row.count / 50).max(16), 1));
    }
    let outcomes = if alone { Vec::new() } else { Outcome::of(&rows) };
    println!("{}", report::HEADER);
    outcomes.iter().for_each(|outcome| println!("{}", outcome.line()));
    for row in rows.iter().filter(|_| alone) {
        let figures = Figure::of(&[&row.ours], row.count, row.samples);
        println!("| {} | {} |", row.name, figures[0].show());
    }
    if wanted("idle") {
        let span = Duration::from_millis(if quick { 100 } else { 10_000 });
        println!("\nCPU time of 100 idle plugins in {span:?}: {}", report::time(ours::idle(span)));
    }
    if words.is_empty() && !alone {
        let scratch = tempfile::tempdir()?;
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
        report::chart(
            &outcomes,
            &if quick { scratch.path() } else { &docs }.join("performance.svg"),
        )?;
    }
    Ok(())
}
