//! The latest log lines and dead letters. No payload is kept.

use std::collections::VecDeque;
use std::time::SystemTime;

use ek_core::{DeadLetter, Level};
use serde::Serialize;

/// How many of each are kept.
const MOST: usize = 500;
/// How many bytes of a text are kept.
const LONGEST: usize = 2048;

#[derive(Default, Serialize)]
pub(crate) struct Recent {
    /// Oldest first.
    lines: VecDeque<Item>,
    dead_letters: VecDeque<Item>,
    #[serde(skip)]
    last_id: u64,
}

#[derive(Serialize)]
struct Item {
    /// Later ones have greater ids.
    id: u64,
    /// When it last came, in seconds since 1970.
    at: f64,
    kind: Kind,
    plugin: String,
    text: String,
    /// How many times in a row it has come.
    count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
enum Kind {
    Info,
    Warn,
    Error,
    DeadLetter,
}

impl Recent {
    pub(crate) fn add_line(&mut self, level: Level, plugin: &str, text: &str) {
        let kind = match level {
            Level::Error => Kind::Error,
            Level::Warn => Kind::Warn,
            _ => Kind::Info,
        };
        self.add(kind, plugin, text);
    }

    pub(crate) fn add_dead_letter(&mut self, letter: &DeadLetter) {
        let text = format!("mail for `{}` was not handled: {}", letter.route, letter.reason);
        self.add(Kind::DeadLetter, &letter.target, &text);
    }

    fn add(&mut self, kind: Kind, plugin: &str, text: &str) {
        let items = if kind == Kind::DeadLetter { &mut self.dead_letters } else { &mut self.lines };
        let (at, plugin, text) = (seconds_since_1970(), shortened(plugin), shortened(text));
        match items.back_mut() {
            Some(last) if last.kind == kind && last.plugin == plugin && last.text == text => {
                last.at = at;
                last.count += 1;
            }
            _ => {
                if items.len() == MOST {
                    items.pop_front();
                }
                self.last_id += 1;
                items.push_back(Item { id: self.last_id, at, kind, plugin, text, count: 1 });
            }
        }
    }
}

fn shortened(text: &str) -> String {
    let (kept, rest) = text.split_at(text.floor_char_boundary(LONGEST));
    if rest.is_empty() { kept.to_owned() } else { format!("{kept}…") }
}

pub(crate) fn seconds_since_1970() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
