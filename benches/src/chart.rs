//! Draws a bar for each row of the charted groups, from 1 to its ratio, on a logarithmic scale.

use std::path::Path;

use ek_core::BoxError;
use plotters::prelude::*;

use crate::sampling::Table;

const FONT: (&str, u32) = ("sans-serif", 16);
const AHEAD: RGBColor = RGBColor(40, 110, 180);
const BEHIND: RGBColor = RGBColor(210, 110, 40);

/// A row, or a group's heading, which has no ratio.
struct Line {
    label: String,
    ratio: Option<f64>,
}

/// The chart's lines from the bottom up, as its axis counts them.
fn lines(tables: &[Table<'_>]) -> Vec<Line> {
    let mut lines = Vec::new();
    for table in tables.iter().filter(|table| table.group.charted) {
        lines.push(Line { label: table.group.name.to_uppercase(), ratio: None });
        for outcome in &table.outcomes {
            lines.push(Line { label: outcome.row.name.clone(), ratio: outcome.ratio() });
        }
    }
    lines.reverse();
    lines
}

pub fn draw(tables: &[Table<'_>], path: &Path) -> Result<(), BoxError> {
    let lines = lines(tables);
    let ratios = || lines.iter().filter_map(|line| line.ratio);
    let range = ratios().fold(1.0, f64::min) / 2.0..ratios().fold(1.0, f64::max) * 3.0;
    let root = SVGBackend::new(path, (900, 90 + 26 * lines.len() as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&root)
        .caption("ek-core: times as fast as the fastest rival", ("sans-serif", 22))
        .margin(10)
        .x_label_area_size(30)
        .y_label_area_size(350)
        .build_cartesian_2d(range.log_scale(), (0..lines.len() - 1).into_segmented())?;
    let label = |line: &SegmentValue<usize>| match line {
        SegmentValue::CenterOf(at) if *at < lines.len() => lines[*at].label.clone(),
        _ => String::new(),
    };
    chart
        .configure_mesh()
        .disable_y_mesh()
        .y_labels(lines.len())
        .y_label_formatter(&label)
        .x_label_formatter(&|ratio| ratio.to_string())
        .light_line_style(WHITE)
        .label_style(FONT)
        .draw()?;
    for (at, line) in lines.iter().enumerate() {
        let Some(ratio) = line.ratio else { continue };
        let colour = if ratio >= 1.0 { AHEAD } else { BEHIND };
        let corners = [(1.0, SegmentValue::Exact(at)), (ratio, SegmentValue::Exact(at + 1))];
        let mut bar = Rectangle::new(corners, colour.filled());
        bar.set_margin(4, 4, 0, 0);
        chart.draw_series([bar])?;
        let end = EmptyElement::at((ratio.max(1.0), SegmentValue::CenterOf(at)));
        chart.draw_series([end + Text::new(format!("{ratio:.2}"), (6, -6), FONT)])?;
    }
    Ok(root.present()?)
}
