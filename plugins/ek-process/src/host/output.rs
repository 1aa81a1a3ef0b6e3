//! What a child prints, on its way to the log.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::time::{Duration, Instant};

use crate::channel::BELL;

/// A longer line is logged in pieces.
const LONGEST_LINE: usize = 4096;

/// The log never makes its writers wait, so a child that prints more than this has to wait here.
const LINES_AT_ONCE: u32 = 100;
const BETWEEN_BURSTS: Duration = Duration::from_millis(5);

/// How much of the end of its standard error an error quotes.
const LAST_CHARS: usize = 280;

/// Reads to the end. `line` is given each line, and `bell` hears of each bell.
pub(super) fn read(mut from: impl Read, mut line: impl FnMut(&str), bell: impl Fn()) {
    let (mut buffer, mut pending) = ([0; 8192], Vec::new());
    let (mut burst_began, mut burst) = (Instant::now(), 0);
    let mut end_line = |pending: &mut Vec<u8>| {
        let text = String::from_utf8_lossy(pending.trim_ascii_end());
        if !text.is_empty() {
            line(&text);
            burst += 1;
        }
        pending.clear();
        if burst == LINES_AT_ONCE {
            std::thread::sleep(BETWEEN_BURSTS.saturating_sub(burst_began.elapsed()));
            (burst_began, burst) = (Instant::now(), 0);
        }
    };
    loop {
        let size = match from.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return end_line(&mut pending),
            Ok(size) => size,
        };
        if buffer[..size].contains(&BELL) {
            bell();
        }
        for &byte in buffer[..size].iter().filter(|&&byte| byte != BELL) {
            let continues_character = byte & 0xc0 == 0x80 && pending.len() < LONGEST_LINE + 3;
            if byte == b'\n' || (pending.len() >= LONGEST_LINE && !continues_character) {
                end_line(&mut pending);
            }
            if byte != b'\n' {
                pending.push(byte);
            }
        }
    }
}

/// The last lines of standard error.
#[derive(Default)]
pub(super) struct LastWords(VecDeque<String>);

impl LastWords {
    pub(super) fn add(&mut self, line: &str) {
        self.0.push_back(line.trim().chars().take(LAST_CHARS).collect());
        while self.0.len() > 1
            && self.0.iter().map(|it| it.chars().count() + 3).sum::<usize>() > LAST_CHARS
        {
            self.0.pop_front();
        }
    }

    /// To follow what has become of the child.
    pub(super) fn quoted(&mut self) -> String {
        if self.0.is_empty() {
            return String::new();
        }
        format!("; it last said: {}", self.0.make_contiguous().join(" | "))
    }
}
