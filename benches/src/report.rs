//! Prints a group's outcomes as a Markdown table.

use crate::row::{Form, Target};
use crate::sampling::{Figure, Outcome, Samples, Table};

/// Prints only ek-core's times if it ran `alone`.
pub fn print(table: &Table<'_>, alone: bool) {
    println!("\n## {}\n\n{}\n", table.group.name, table.group.caption);
    match table.group.form {
        _ if alone => print_times(&table.outcomes),
        Form::List => print_list(&table.outcomes),
        Form::ListWithMean { target } => {
            print_list(&table.outcomes);
            print_mean(&table.outcomes, target);
        }
        Form::Matrix => print_matrix(&table.outcomes),
    }
}

fn print_header(columns: &[&str]) {
    println!("| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

fn print_times(outcomes: &[Outcome<'_>]) {
    print_header(&["Work", "ek-core"]);
    for outcome in outcomes {
        println!("| {} | {} |", outcome.row.name, with_spread(&outcome.ours.samples));
    }
}

fn print_list(outcomes: &[Outcome<'_>]) {
    print_header(&[
        "Work",
        "ek-core",
        "Fastest rival",
        "Times as fast",
        "Target",
        "The others",
        "Cache line",
    ]);
    for outcome in outcomes {
        let rival = outcome.rivals.first();
        let cells = [
            outcome.row.name.clone(),
            with_spread(&outcome.ours.samples),
            rival.map(with_set_up).unwrap_or_default(),
            outcome.ratio().map(|ratio| format!("{ratio:.2}")).unwrap_or_default(),
            target(outcome),
            others(outcome),
            rival.map(|_| time(outcome.round_trip.median())).unwrap_or_default(),
        ];
        println!("| {} |", cells.join(" | "));
    }
}

fn print_mean(outcomes: &[Outcome<'_>], target: f64) {
    let logarithms: Vec<_> = outcomes.iter().filter_map(Outcome::ratio).map(f64::ln).collect();
    let rows = logarithms.len();
    let mean = (logarithms.iter().sum::<f64>() / rows as f64).exp();
    let verdict = verdict(mean >= target);
    println!("| **Geometric mean of {rows}** | | | **{mean:.2}** | {target:.2}, {verdict} | | |");
}

fn print_matrix(outcomes: &[Outcome<'_>]) {
    let mut columns = Vec::new();
    let mut lines = Vec::new();
    for outcome in outcomes {
        let (column, line) = outcome.row.name.split_once(": ").expect("it is `column: line`");
        if !columns.contains(&column) {
            columns.push(column);
        }
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    print_header(&[&["Through"], &columns[..]].concat());
    for line in lines {
        let cell_in = |column| {
            let name = format!("{column}: {line}");
            outcomes.iter().find(|outcome| outcome.row.name == name).map(cell).unwrap_or_default()
        };
        let cells: Vec<_> = columns.iter().map(cell_in).collect();
        println!("| {line} | {} |", cells.join(" | "));
    }
}

/// A time, and how many times its baseline's cost that is.
fn cell(outcome: &Outcome<'_>) -> String {
    let time = time(outcome.ours.samples.median());
    let Some(ratio) = outcome.ratio() else {
        return time;
    };
    let cost = 1.0 / ratio;
    match outcome.row.target {
        Some(target) => format!("{time} ({cost:.2}×, {})", verdict(outcome.meets(target))),
        None => format!("{time} ({cost:.2}×)"),
    }
}

fn target(outcome: &Outcome<'_>) -> String {
    let Some(target) = outcome.row.target else {
        return "none".into();
    };
    let verdict = verdict(outcome.meets(target));
    match target {
        Target::TimesAsFast(ratio) => format!("{ratio:.2}, {verdict}"),
        Target::Under(time) => format!("under {time:?}, {verdict}"),
    }
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

fn others(outcome: &Outcome<'_>) -> String {
    let named = |it: &Figure<'_>| format!("{} {}", it.entry.library, time(it.samples.median()));
    let mut others: Vec<_> = outcome.rivals.iter().skip(1).map(named).collect();
    if let Some(limit) = &outcome.limit {
        others.push(format!("the limit: {}", named(limit)));
    }
    others.join(", ")
}

fn with_set_up(figure: &Figure<'_>) -> String {
    let time = with_spread(&figure.samples);
    match figure.entry.layout {
        Some(layout) => format!("{time} ({}, {})", figure.entry.library, layout.name()),
        None => format!("{time} ({})", figure.entry.library),
    }
}

fn with_spread(samples: &Samples) -> String {
    let median = time(samples.median());
    match samples.spread() {
        Some(spread) => format!("{median} ±{:.0}%", 100.0 * spread),
        None => median,
    }
}

fn time(nanoseconds: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) =
        units.into_iter().find(|(scale, _)| nanoseconds >= *scale).unwrap_or((1.0, "ns"));
    let value = nanoseconds / scale;
    format!("{value:.*} {unit}", usize::from(value < 100.0))
}
