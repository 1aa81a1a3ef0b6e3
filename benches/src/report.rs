//! Turns samples into a Markdown table and a chart.

use std::path::Path;

use ek_core::BoxError;
use plotters::prelude::*;

use crate::rows::{Entry, Row};

pub const HEADER: &str = "| Work | ek-core | Fastest rival | Times as fast | Target | The others | Cache line |\n|---|---|---|---|---|---|---|";

/// The samples of one entry, in the order that they were taken.
#[derive(Default)]
pub struct Figure {
    library: &'static str,
    set_up: &'static str,
    samples: Vec<f64>,
}

impl Figure {
    fn new(entry: &Entry) -> Self {
        Self { library: entry.library, set_up: entry.set_up, samples: Vec::new() }
    }

    pub fn of(entries: &[&Entry], count: u64, samples: usize) -> Vec<Self> {
        let mut figures: Vec<_> = entries.iter().copied().map(Self::new).collect();
        for _ in 0..samples {
            entries
                .iter()
                .zip(&mut figures)
                .for_each(|(entry, figure)| figure.samples.push((entry.run)(count)));
        }
        figures
    }

    fn median(&self) -> f64 {
        quartiles(self.samples.clone())[1]
    }

    /// The median, and half the range of the middle half of the samples.
    pub fn show(&self) -> String {
        let [low, median, high] = quartiles(self.samples.clone());
        format!("{} ±{:.0}%", time(median), 50.0 * (high - low) / median)
    }
}

fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    let quarter = values.len() / 4;
    [quarter, values.len() / 2, values.len() - 1 - quarter].map(|at| values[at])
}

pub struct Outcome<'a> {
    row: &'a Row,
    /// Each library's best set-up, fastest first.
    rivals: Vec<(&'a Entry, Figure)>,
    ours: Figure,
    round_trip: Figure,
}

impl<'a> Outcome<'a> {
    /// Takes each row's rounds evenly over the whole run, since the machine can stay in one mood for
    /// longer than a row takes.
    pub fn of(rows: &'a [Row]) -> Vec<Self> {
        let mut outcomes: Vec<_> = rows.iter().map(Self::new).collect();
        let passes = rows.iter().map(|row| row.samples).max().unwrap_or(0);
        for pass in 1..=passes {
            eprint!("\rpass {pass} of {passes}");
            let is_due = |it: &&mut Self| it.ours.samples.len() < it.row.samples * pass / passes;
            outcomes.iter_mut().filter(is_due).for_each(Self::round);
        }
        eprintln!();
        for outcome in &mut outcomes {
            outcome.rivals.sort_by(|a, b| a.1.median().total_cmp(&b.1.median()));
        }
        outcomes
    }

    /// Finds each library's best set-up with short runs.
    fn new(row: &'a Row) -> Self {
        let libraries = row.rivals.chunk_by(|a, b| a.library == b.library);
        let mut rivals: Vec<_> = libraries.map(|it| best(it, row.count, row.samples)).collect();
        rivals.sort_by(|a, b| a.1.total_cmp(&b.1));
        let rivals = rivals.into_iter().map(|(entry, _)| (entry, Figure::new(entry))).collect();
        Self { row, rivals, ours: Figure::new(&row.ours), round_trip: Figure::default() }
    }

    /// Runs the entries in turn, the fastest rival straight after ek-core, so that both meet one mood.
    fn round(&mut self) {
        self.round_trip.samples.push(crate::machine::round_trip());
        self.ours.samples.push((self.row.ours.run)(self.row.count));
        for (entry, figure) in &mut self.rivals {
            figure.samples.push((entry.run)(self.row.count));
        }
    }

    /// The median over the rounds, each of which ran both within a second or so.
    fn ratio(&self) -> f64 {
        quartiles(
            self.rivals[0]
                .1
                .samples
                .iter()
                .zip(&self.ours.samples)
                .map(|(theirs, ours)| theirs / ours)
                .collect(),
        )[1]
    }

    pub fn line(&self) -> String {
        let (best, ratio) = (&self.rivals[0].1, self.ratio());
        let set_up =
            if best.set_up.is_empty() { String::new() } else { format!(", {}", best.set_up) };
        let target = self.row.target.map_or("none".into(), |it| {
            format!("{it:.2}, {}", if ratio >= it { "met" } else { "**missed**" })
        });
        let others: Vec<_> = self.rivals[1..]
            .iter()
            .map(|(_, it)| format!("{} {}", it.library, time(it.median())))
            .collect();
        let (name, ours, others) = (self.row.name, self.ours.show(), others.join(", "));
        format!(
            "| {name} | {ours} | {} ({}{set_up}) | {ratio:.2} | {target} | {others} | {} |",
            best.show(),
            best.library,
            time(self.round_trip.median())
        )
    }
}

/// The fastest of one library's set-ups, and its time in a short run.
fn best(set_ups: &[Entry], count: u64, samples: usize) -> (&Entry, f64) {
    // A rival with no set-up to choose is its row's only one.
    if let [only @ Entry { set_up: "", .. }] = set_ups {
        return (only, 0.0);
    }
    let trials =
        Figure::of(&set_ups.iter().collect::<Vec<_>>(), (count / 20).max(16), samples.min(3));
    set_ups
        .iter()
        .zip(trials.iter().map(Figure::median))
        .min_by(|a, b| a.1.total_cmp(&b.1))
        .unwrap()
}

pub fn time(nanoseconds: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (scale, unit) =
        units.into_iter().find(|(scale, _)| nanoseconds >= *scale).unwrap_or((1.0, "ns"));
    let value = nanoseconds / scale;
    format!("{value:.*} {unit}", usize::from(value < 100.0))
}

/// A bar for each row against other libraries, from 1 to its ratio, on a logarithmic scale.
pub fn chart(outcomes: &[Outcome<'_>], path: &Path) -> Result<(), BoxError> {
    let rows: Vec<_> = outcomes.iter().filter(|it| it.row.against_peers).rev().collect();
    let ratios = || rows.iter().map(|it| it.ratio());
    let range = ratios().fold(1.0, f64::min) / 2.0..ratios().fold(1.0, f64::max) * 3.0;
    let root = SVGBackend::new(path, (900, 90 + 28 * rows.len() as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&root)
        .caption("ek-core: times as fast as the fastest rival", ("sans-serif", 22))
        .margin(10)
        .x_label_area_size(30)
        .y_label_area_size(330)
        .build_cartesian_2d(range.log_scale(), (0..rows.len() - 1).into_segmented())?;
    let label = |row: &SegmentValue<usize>| match row {
        SegmentValue::CenterOf(at) => rows.get(*at).map_or("", |it| it.row.name).to_owned(),
        _ => String::new(),
    };
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh()
        .y_labels(rows.len())
        .y_label_formatter(&label)
        .x_label_formatter(&|it| format!("{it}"));
    mesh.light_line_style(WHITE).label_style(("sans-serif", 16)).draw()?;
    for (at, outcome) in rows.iter().enumerate() {
        let ratio = outcome.ratio();
        let colour = if ratio >= 1.0 { RGBColor(40, 110, 180) } else { RGBColor(210, 110, 40) };
        let mut bar = Rectangle::new(
            [(1.0, SegmentValue::Exact(at)), (ratio, SegmentValue::Exact(at + 1))],
            colour.filled(),
        );
        bar.set_margin(4, 4, 0, 0);
        chart.draw_series([bar])?;
        let figure = Text::new(format!("{ratio:.2}"), (6, -6), ("sans-serif", 16));
        chart.draw_series([
            EmptyElement::at((ratio.max(1.0), SegmentValue::CenterOf(at))) + figure
        ])?;
    }
    Ok(root.present()?)
}
