//! Runs the rows, and keeps their samples.

use crate::machine::round_trip;
use crate::row::{Entry, Group, Row, Target, shortened};

/// Nanoseconds, in the order that they were taken.
#[derive(Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    fn quartiles(&self) -> [f64; 3] {
        let mut values = self.0.clone();
        values.sort_by(f64::total_cmp);
        let quarter = values.len() / 4;
        [quarter, values.len() / 2, values.len() - 1 - quarter].map(|at| values[at])
    }

    pub fn median(&self) -> f64 {
        self.quartiles()[1]
    }

    /// Half the range of the middle half, as a part of the median. One sample has none.
    pub fn spread(&self) -> Option<f64> {
        let [low, median, high] = self.quartiles();
        (self.0.len() > 1).then(|| (high - low) / 2.0 / median)
    }
}

pub struct Figure<'a> {
    pub entry: &'a Entry,
    pub samples: Samples,
}

impl<'a> Figure<'a> {
    fn new(entry: &'a Entry) -> Self {
        Self { entry, samples: Samples::default() }
    }

    fn sample(&mut self, count: u64) {
        self.samples.0.push((self.entry.run)(count));
    }
}

pub struct Outcome<'a> {
    pub row: &'a Row,
    pub ours: Figure<'a>,
    /// Each library in its best set-up, fastest first.
    pub rivals: Vec<Figure<'a>>,
    pub limit: Option<Figure<'a>>,
    /// A cache line's way to another core and back. It is not taken without a rival.
    pub round_trip: Samples,
}

impl<'a> Outcome<'a> {
    fn new(row: &'a Row) -> Self {
        Self {
            row,
            ours: Figure::new(&row.ours),
            rivals: best_set_ups(row).into_iter().map(Figure::new).collect(),
            limit: row.limit.as_ref().map(Figure::new),
            round_trip: Samples::default(),
        }
    }

    /// Runs the fastest rival straight after ek-core, so that both find the machine in one state.
    fn round(&mut self) {
        if !self.rivals.is_empty() {
            self.round_trip.0.push(round_trip());
        }
        self.ours.sample(self.row.count);
        for figure in self.rivals.iter_mut().chain(&mut self.limit) {
            figure.sample(self.row.count);
        }
    }

    /// How many times as fast as the fastest rival ek-core is: the median of the rounds' ratios.
    pub fn ratio(&self) -> Option<f64> {
        let rounds = self.rivals.first()?.samples.0.iter().zip(&self.ours.samples.0);
        Some(Samples(rounds.map(|(theirs, ours)| theirs / ours).collect()).median())
    }

    pub fn meets(&self, target: Target) -> bool {
        match target {
            Target::TimesAsFast(wanted) => self.ratio().is_some_and(|ratio| ratio >= wanted),
            Target::Under(time) => self.ours.samples.median() <= time.as_secs_f64() * 1e9,
        }
    }
}

pub struct Table<'a> {
    pub group: &'a Group,
    pub outcomes: Vec<Outcome<'a>>,
}

/// Spreads each row's rounds evenly over the whole run, since the machine can stay fast or slow for
/// longer than a row takes.
pub fn measure(groups: &[Group]) -> Vec<Table<'_>> {
    let mut tables: Vec<_> = groups
        .iter()
        .map(|group| Table { group, outcomes: group.rows.iter().map(Outcome::new).collect() })
        .collect();
    let mut outcomes: Vec<_> = tables.iter_mut().flat_map(|table| &mut table.outcomes).collect();
    let passes = outcomes.iter().map(|outcome| outcome.row.rounds).max().unwrap_or(0);
    for pass in 1..=passes {
        eprint!("\rpass {pass} of {passes}");
        for outcome in &mut outcomes {
            if outcome.ours.samples.0.len() < outcome.row.rounds * pass / passes {
                outcome.round();
            }
        }
    }
    eprintln!();
    for outcome in outcomes {
        outcome.rivals.sort_by(fastest_first);
    }
    tables
}

fn fastest_first(a: &Figure<'_>, b: &Figure<'_>) -> std::cmp::Ordering {
    a.samples.median().total_cmp(&b.samples.median())
}

/// Each rival's fastest set-up in short runs, fastest first.
fn best_set_ups(row: &Row) -> Vec<&Entry> {
    if let [only] = &row.rivals[..] {
        return vec![only];
    }
    let mut trials: Vec<_> = row.rivals.iter().map(Figure::new).collect();
    for _ in 0..row.rounds.min(3) {
        for trial in &mut trials {
            trial.sample(shortened(row.count, 20));
        }
    }
    let mut best: Vec<_> = trials
        .chunk_by(|a, b| a.entry.library == b.entry.library)
        .filter_map(|set_ups| set_ups.iter().min_by(|a, b| fastest_first(a, b)))
        .collect();
    best.sort_by(|a, b| fastest_first(a, b));
    best.into_iter().map(|trial| trial.entry).collect()
}
