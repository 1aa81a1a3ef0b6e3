//! The lines of `docs/process-protocol.md`, on the stream between a host and its child.

use std::io::{self, BufRead, BufReader, Read, Write};

use bytes::Bytes;
use ek_wire::call::{self, Answer, Fault};
use ek_wire::methods::Outcome;
use ek_wire::{brief, compose, json};
use serde_json::value::RawValue;

use crate::sys::Stream;

/// What a child writes to its standard error, to be given a turn.
pub(crate) const BELL: u8 = 0x07;

/// The name in a line that needs none.
pub(crate) const NO_NAME: &str = "-";

/// The buffers of a larger message than this are given back.
const KEPT_BYTES: usize = 256 << 10;

/// Why a channel is of no more use.
pub(crate) enum Broken {
    /// The other side had gone, and got none of the message.
    Unsent,
    /// The other side has gone.
    Closed,
    /// It has sent this, in words.
    Garbage(String),
}

/// One message, as it was read.
#[derive(Default)]
pub(crate) struct Line(Vec<u8>);

pub(crate) struct Message<'a> {
    pub(crate) verb: &'a str,
    pub(crate) name: &'a str,
    pub(crate) body: &'a [u8],
}

pub(crate) struct Channel {
    stream: BufReader<Stream>,
    outgoing: Vec<u8>,
    /// The most bytes in a line.
    pub(crate) limit: usize,
}

impl Channel {
    pub(crate) fn new(stream: Stream, limit: usize) -> Self {
        Self { stream: BufReader::with_capacity(64 << 10, stream), outgoing: Vec::new(), limit }
    }

    pub(crate) fn write(&mut self, verb: &str, name: &str, body: &[u8]) -> Result<(), Broken> {
        let line = &mut self.outgoing;
        line.clear();
        line.shrink_to(KEPT_BYTES);
        for part in [verb.as_bytes(), b" ", name.as_bytes(), b" ", body] {
            line.extend_from_slice(part);
        }
        json::put_on_one_line(line);
        line.push(b'\n');
        // Without its end a line means nothing, however much of it has gone.
        self.stream.get_mut().write_all(line).map_err(|_| Broken::Unsent)
    }

    pub(crate) fn read<'a>(&mut self, line: &'a mut Line) -> Result<Message<'a>, Broken> {
        let line = &mut line.0;
        line.clear();
        line.shrink_to(KEPT_BYTES);
        let read = self.stream.by_ref().take(self.limit as u64).read_until(b'\n', line);
        if read.as_ref().is_ok_and(|_| line.ends_with(b"\n")) {
            return parse(line.trim_ascii()).ok_or_else(|| garbage(line));
        }
        Err(match read {
            Ok(size) if size == self.limit => {
                Broken::Garbage(format!("a line of more than {size} bytes"))
            }
            _ => Broken::Closed,
        })
    }

    /// Sends a call or events, and reads the answer, which is always the next line.
    pub(crate) fn ask(
        &mut self,
        verb: &str,
        name: &str,
        body: &[u8],
    ) -> Result<Result<Box<RawValue>, Fault>, Broken> {
        self.write(verb, name, body)?;
        match self.read(&mut Line::default())? {
            answer @ Message { verb: "answer", .. } => Ok(answer.outcome()?.map(ToOwned::to_owned)),
            other => Err(other.unexpected()),
        }
    }
}

fn parse(line: &[u8]) -> Option<Message<'_>> {
    let mut parts = line.splitn(3, |&byte| byte == b' ');
    let mut word = || str::from_utf8(parts.next()?).ok();
    Some(Message { verb: word()?, name: word()?, body: parts.next()? })
}

fn garbage(line: &[u8]) -> Broken {
    Broken::Garbage(format!("the line {:?}", String::from_utf8_lossy(&line[..line.len().min(60)])))
}

impl<'a> Message<'a> {
    /// Its body, as an answer.
    pub(crate) fn outcome(&self) -> Result<Result<&'a RawValue, Fault>, Broken> {
        let answer = call::read::<Answer<'_>>(self.body, usize::MAX);
        answer
            .map(Answer::outcome)
            .map_err(|why| Broken::Garbage(format!("an answer that cannot be read ({why})")))
    }

    pub(crate) fn unexpected(&self) -> Broken {
        let verb: String = self.verb.chars().take(40).collect();
        Broken::Garbage(format!("a line that begins with {:?}", brief(&verb)))
    }
}

/// The body of an answer.
pub(crate) fn answer(outcome: Outcome) -> Bytes {
    match outcome {
        Ok(reply) => compose::reply(&reply),
        Err(fault) => compose::write(&Answer::failed(fault)),
    }
}

impl From<Broken> for io::Error {
    fn from(broken: Broken) -> Self {
        match broken {
            Broken::Garbage(what) => Self::other(format!("the host has sent {what}")),
            Broken::Unsent | Broken::Closed => Self::other("the host has gone"),
        }
    }
}
