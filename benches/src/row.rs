//! What a table is made of: which work is compared with which, and what the target is.

use std::time::Duration;

use crate::machine::placed;
use crate::work::Layout;

/// The rows of one table.
pub struct Group {
    pub name: &'static str,
    /// Says what the times are for.
    pub caption: &'static str,
    pub form: Form,
    pub charted: bool,
    pub rows: Vec<Row>,
}

pub enum Form {
    /// A line for each row.
    List,
    /// A list, and then the geometric mean of its ratios, which should reach `target`.
    ListWithMean { target: f64 },
    /// A cell for each row, whose name is `column: line`.
    Matrix,
}

/// One way of doing a row's work.
pub struct Entry {
    pub library: &'static str,
    pub layout: Option<Layout>,
    /// Given the count of operations, it checks the result and returns nanoseconds.
    pub run: Box<dyn Fn(u64) -> f64>,
}

impl Entry {
    pub fn new(library: &'static str, run: impl Fn(u64) -> f64 + 'static) -> Self {
        Self { library, layout: None, run: Box::new(run) }
    }

    /// One of the set-ups that a library is tried in.
    pub fn laid_out(
        library: &'static str,
        layout: Layout,
        run: impl Fn(u64) -> f64 + 'static,
    ) -> Self {
        let run = Box::new(move |count| placed(layout, || run(count)));
        Self { library, layout: Some(layout), run }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    /// At least this many times as fast as the fastest rival.
    TimesAsFast(f64),
    Under(Duration),
}

pub struct Row {
    pub name: String,
    pub count: u64,
    pub rounds: usize,
    pub target: Option<Target>,
    /// A smaller count does not shorten it, so `--quick` runs it only if a word picks it.
    pub always_slow: bool,
    pub ours: Entry,
    /// The set-ups of one library must be next to each other.
    pub rivals: Vec<Entry>,
    /// Shown for scale, and left out of the ratio.
    pub limit: Option<Entry>,
}

impl Row {
    pub fn new(name: impl Into<String>, count: u64, ours: impl Fn(u64) -> f64 + 'static) -> Self {
        Self {
            name: name.into(),
            count,
            rounds: 7,
            target: None,
            always_slow: false,
            ours: Entry::new("ek-core", ours),
            rivals: Vec::new(),
            limit: None,
        }
    }

    pub fn beside(self, library: &'static str, run: impl Fn(u64) -> f64 + 'static) -> Self {
        self.beside_all([Entry::new(library, run)])
    }

    pub fn beside_all(mut self, rivals: impl IntoIterator<Item = Entry>) -> Self {
        self.rivals.extend(rivals);
        self
    }

    pub fn limit(self, limit: Entry) -> Self {
        Self { limit: Some(limit), ..self }
    }

    pub fn rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    pub fn times_as_fast(self, ratio: f64) -> Self {
        Self { target: Some(Target::TimesAsFast(ratio)), ..self }
    }

    pub fn under(self, time: Duration) -> Self {
        Self { target: Some(Target::Under(time)), ..self }
    }

    pub fn always_slow(self) -> Self {
        Self { always_slow: true, ..self }
    }
}

/// A count for a run that is `factor` times shorter, but still has something to check.
pub fn shortened(count: u64, factor: u64) -> u64 {
    (count / factor).max(16)
}
