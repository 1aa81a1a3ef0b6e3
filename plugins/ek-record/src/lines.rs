//! A file's lines, one at a time, whatever it begins or ends its lines with.

use std::io::{BufRead, BufReader, Read};

use serde::de::IgnoredAny;

use crate::error::ReplayError;
use crate::format::LONGEST_LINE;

const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(crate) struct Lines {
    reader: BufReader<Box<dyn Read>>,
    line: Vec<u8>,
    /// That of the line in hand, from 1.
    pub(crate) number: u64,
}

impl Lines {
    pub(crate) fn new(reader: Box<dyn Read>) -> Self {
        Self { reader: BufReader::with_capacity(64 << 10, reader), line: Vec::new(), number: 0 }
    }

    /// Moves on to the next line that is not blank. Returns whether there is one.
    pub(crate) fn advance(&mut self) -> Result<bool, ReplayError> {
        loop {
            self.line.clear();
            self.number += 1;
            let mut limited = self.reader.by_ref().take(LONGEST_LINE as u64 + 1);
            match limited.read_until(b'\n', &mut self.line) {
                Ok(0) => return Ok(false),
                Ok(..=LONGEST_LINE) if self.text().is_empty() => {}
                Ok(..=LONGEST_LINE) => return Ok(true),
                Ok(_) => return Err(self.error(format!("it has more than {LONGEST_LINE} bytes"))),
                Err(error) => return Err(self.error(format!("it cannot be read: {error}"))),
            }
        }
    }

    pub(crate) fn text(&self) -> &[u8] {
        self.line.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(&self.line).trim_ascii()
    }

    /// Whether the file ends in the middle of this line. After a power cut, zeros may follow.
    pub(crate) fn is_torn(&self) -> bool {
        let text = self.text();
        let written = text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let is_cut = || match serde_json::from_slice::<IgnoredAny>(&text[..written]) {
            Ok(_) => written < text.len(),
            // What is left of a number such as `-1.5` is not seen as too short, but as wrong.
            Err(error) => error.is_eof() || error.column() >= written,
        };
        !self.line.ends_with(b"\n") && is_cut()
    }

    pub(crate) fn error(&self, problem: String) -> ReplayError {
        ReplayError::Line { line: self.number, problem }
    }
}
