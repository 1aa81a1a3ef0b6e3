//! Giving a recording's events to a simulation, each at its time.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, SystemTime};

use ek_core::{Level, Simulation};
use ek_wire::brief;

use crate::error::ReplayError;
use crate::events::{self, Events, Kind, Publisher};
use crate::format::{self, Line};
use crate::lines::Lines;

/// A recording that is being read. It holds one line at a time.
pub struct Replay {
    lines: Lines,
    /// The line in hand has yet to be replayed.
    has_line: bool,
    kinds: Vec<Kind>,
    skipped: Vec<String>,
    publisher: Option<String>,
    opening_time: SystemTime,
    /// The time of the last event, or else the header's.
    latest: Option<SystemTime>,
    replayed: Replayed,
}

/// What a replay has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replayed {
    /// How many events it has published.
    pub events: u64,
    /// The number of the last line, if the file ends in the middle of that. It is logged too.
    pub torn_line: Option<u64>,
    /// How late an event was at worst, because the simulation had passed its time. The first such is logged.
    pub longest_lag: Duration,
}

impl Replay {
    /// Opens a file, and reads its header.
    ///
    /// # Errors
    /// If it cannot be opened, or does not begin as a recording does.
    pub fn open<L>(path: impl AsRef<Path>, events: &Events<L>) -> Result<Self, ReplayError> {
        let path = path.as_ref();
        let file =
            File::open(path).map_err(|error| ReplayError::Open { path: path.into(), error })?;
        Self::new(file, events)
    }

    /// [`open`](Self::open), for anything that can be read, such as a decompressor or a progress bar's wrapper.
    ///
    /// # Errors
    /// If the header cannot be read, or is not that of a recording.
    pub fn new<L>(reader: impl Read + 'static, events: &Events<L>) -> Result<Self, ReplayError> {
        events::check(&events.kinds).map_err(ReplayError::Events)?;
        let mut lines = Lines::new(Box::new(reader));
        lines.advance()?;
        let start = format::read_header(lines.text()).map_err(|problem| lines.error(problem))?;
        let has_line = lines.advance()?;
        // If that line is bad, it is the first step that says so.
        let first = Line::read(lines.text()).and_then(|line| line.time()).ok();
        Ok(Self {
            lines,
            has_line,
            kinds: events.kinds.clone(),
            skipped: Vec::new(),
            publisher: None,
            opening_time: start.or(first).unwrap_or(SystemTime::UNIX_EPOCH),
            latest: start,
            replayed: Replayed::default(),
        })
    }

    /// Passes over the lines whose type has this name, as for events that the simulated plugins publish anew.
    pub fn skip(mut self, name: &str) -> Self {
        self.skipped.push(name.to_owned());
        self
    }

    /// Publishes every event [as this plugin](Simulation::publish_as).
    pub fn publish_as(self, plugin: &str) -> Self {
        Self { publisher: Some(plugin.to_owned()), ..self }
    }

    /// When the recording began, for [`simulate`](ek_core::EngineBuilder::simulate). If its header does not say,
    /// that is the time of its first event.
    pub fn opening_time(&self) -> SystemTime {
        self.opening_time
    }

    /// Replays all that is left.
    ///
    /// # Errors
    /// As for [`step`](Self::step).
    pub fn run(&mut self, simulation: &Simulation) -> Result<Replayed, ReplayError> {
        while self.step(simulation)? {}
        Ok(self.replayed)
    }

    /// Moves time on to the next event, and publishes that. Returns `false` if there is none.
    ///
    /// # Errors
    /// If the next line is bad, or the simulation fails. A line that the file ends in the middle of is no error.
    pub fn step(&mut self, simulation: &Simulation) -> Result<bool, ReplayError> {
        while std::mem::take(&mut self.has_line) || self.lines.advance()? {
            if self.lines.is_torn() {
                self.report_torn_line(simulation)?;
            } else if self.replay_line(simulation)? {
                self.replayed.events += 1;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether it has published an event.
    fn replay_line(&mut self, simulation: &Simulation) -> Result<bool, ReplayError> {
        let bad = |problem| self.lines.error(problem);
        let line = match Line::read(self.lines.text()) {
            Ok(line) => line,
            // Files that have been joined have a header each.
            Err(_) if format::is_header(self.lines.text()) => {
                return format::read_header(self.lines.text()).map(|_| false).map_err(bad);
            }
            Err(problem) => return Err(bad(problem)),
        };
        let time = line.time().map_err(bad)?;
        if self.latest.is_some_and(|latest| time < latest) {
            return Err(
                bad("its time is earlier than one before it; sort the file by time".into()),
            );
        }
        self.latest = Some(time);
        if let Ok(lag) = simulation.wall_time().duration_since(time)
            && lag > self.replayed.longest_lag
            && std::mem::replace(&mut self.replayed.longest_lag, lag).is_zero()
        {
            let line = self.lines.number;
            simulation.log(
                Level::Warn,
                format!("replays line {line} {lag:?} late, and perhaps more after it"),
            );
        }
        let simulation_failed = |error| ReplayError::Simulation { line: self.lines.number, error };
        if self.skipped.iter().any(|name| name.eq_ignore_ascii_case(&line.kind)) {
            return simulation.advance_to(time).map(|()| false).map_err(simulation_failed);
        }
        let Some(kind) = self.kinds.iter().find(|it| it.name.eq_ignore_ascii_case(&line.kind))
        else {
            let known: Vec<_> = self.kinds.iter().map(|it| &*it.quoted).collect();
            let (name, known) = (brief(&line.kind), known.join(", "));
            return Err(bad(format!(
                "its type {name:?} is not one of {known}; add it, or skip it"
            )));
        };
        let publisher = Publisher { simulation, plugin: self.publisher.as_deref(), time };
        let published = (kind.publish)(line.data().map_err(bad)?, &publisher).map_err(|error| {
            bad(format!("its data is no `{}`: {}", kind.type_name, format::describe(&error)))
        })?;
        published.map(|()| true).map_err(simulation_failed)
    }

    fn report_torn_line(&mut self, simulation: &Simulation) -> Result<(), ReplayError> {
        let line = self.lines.number;
        self.replayed.torn_line = Some(line);
        let text = format!("the recording ends in the middle of line {line}, which is left out");
        simulation.log(Level::Warn, text);
        let logged = simulation.advance(Duration::ZERO);
        logged.map_err(|error| ReplayError::Simulation { line, error })
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("line", &self.lines.number).finish_non_exhaustive()
    }
}
