//! What flows between stages. A TCP source publishes its own `Batch`, so each stage takes that too.

use memchr::{memchr, memchr_iter};

/// Lines in one buffer, each with its newline.
#[derive(Clone, Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The lines, without their newlines.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr_iter(b'\n', &self.0)
            .map(move |end| &self.0[std::mem::replace(&mut start, end + 1)..end])
    }

    /// Adds one line. A counted TCP frame may have newlines in it, which are written as `\n`.
    pub fn push(&mut self, mut line: &[u8]) {
        while let Some(at) = memchr(b'\n', line) {
            self.0.extend_from_slice(&line[..at]);
            self.0.extend_from_slice(br"\n");
            line = &line[at + 1..];
        }
        self.0.extend_from_slice(line);
        self.0.push(b'\n');
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Lines {
    fn from_iter<I: IntoIterator<Item = T>>(lines: I) -> Self {
        let mut all = Self::default();
        lines.into_iter().for_each(|line| all.push(line.as_ref()));
        all
    }
}
