//! Where lines come from, besides ek-tcp's source.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;

use ek_core::Level;
use ek_core::prelude::*;
use ek_tcp::Rejected;
use serde::Deserialize;

use crate::lines::Lines;

/// A longer line is cut into pieces of this size.
const LONGEST_LINE: usize = 1 << 20;
const BYTES_AT_ONCE: usize = 64 << 10;

#[derive(Deserialize)]
pub struct FileSettings {
    path: PathBuf,
}

/// Reads a file from its start, and follows it as it grows.
#[plugin(manual, config = FileSettings, publishes = [Lines])]
pub struct FileSource {
    file: BufReader<File>,
    /// The start of a line whose end has yet to be written.
    partial: Vec<u8>,
    /// It has sent itself a `read` that has yet to come.
    is_reading: bool,
}

#[handlers]
impl FileSource {
    #[new]
    fn open(FileSettings { path }: FileSettings) -> Result<Self, BoxError> {
        let file = File::open(&path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        Ok(Self { file: BufReader::new(file), partial: Vec::new(), is_reading: false })
    }

    #[on_timer(every = "100ms")]
    fn look(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        if self.is_reading { Ok(()) } else { self.read(ctx) }
    }

    /// Publishes some lines, and comes back for more after any other mail.
    #[on_notice]
    fn read(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        self.is_reading = false;
        let mut lines = Lines::default();
        while lines.as_bytes().len() < BYTES_AT_ONCE {
            let room = LONGEST_LINE - self.partial.len();
            (&mut self.file).take(room as u64).read_until(b'\n', &mut self.partial)?;
            match self.partial.as_slice() {
                [line @ .., b'\r', b'\n'] | [line @ .., b'\n'] => lines.push(line),
                piece if piece.len() == LONGEST_LINE => lines.push(piece),
                _ => break,
            }
            self.partial.clear();
        }
        if !lines.is_empty() {
            ctx.publish(lines).send()?;
            self.is_reading = !ctx.is_closing();
        }
        if self.is_reading {
            ctx.me().read().send()?;
        }
        Ok(())
    }
}

/// Counts what the TCP sources have refused. They log the causes.
#[plugin(manual)]
#[derive(Default)]
pub struct Rejects(u64);

#[handlers]
impl Rejects {
    #[on_event]
    fn count(&mut self, _: &Rejected) {
        self.0 += 1;
    }

    #[on_stop]
    fn report(&mut self, ctx: &Ctx<Self>) {
        if self.0 > 0 {
            ctx.log(Level::Warn, format_args!("{} frames were rejected in all", self.0));
        }
    }
}
