//! Counts lines, words and bytes, a buffer at a time.

use std::io::{self, Read, Write};
use std::ops::AddAssign;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub lines: u64,
    pub words: u64,
    pub bytes: u64,
}

#[derive(Default)]
struct Counter {
    count: Count,
    in_word: bool,
}

impl Count {
    pub fn of(mut source: impl Read) -> io::Result<Self> {
        let mut counter = Counter::default();
        io::copy(&mut source, &mut counter)?;
        Ok(counter.count)
    }
}

impl Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            // Not `is_ascii_whitespace`, which leaves out the vertical tab.
            let in_word = !matches!(byte, b' ' | b'\t'..=b'\r');
            self.count.words += u64::from(in_word && !self.in_word);
            self.count.lines += u64::from(byte == b'\n');
            self.in_word = in_word;
        }
        self.count.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.lines += other.lines;
        self.words += other.words;
        self.bytes += other.bytes;
    }
}

#[test]
fn a_word_split_between_reads_is_one_word() {
    let source = b"one tw".chain(&b"o\x0bthree\r\n\xff\0 last"[..]);
    assert_eq!(Count::of(source).unwrap(), Count { lines: 1, words: 5, bytes: 22 });
}
