//! The lines of `docs/recording.md`. It does no I/O.

use std::borrow::Cow;
use std::time::SystemTime;

use ek_wire::brief;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

const FORMAT: &str = "ek-record";
const VERSION: u64 = 1;

/// The most bytes in one line, its end included.
pub(crate) const LONGEST_LINE: usize = 64 << 20;

#[derive(Deserialize)]
struct Header<'a> {
    #[serde(borrow)]
    format: Cow<'a, str>,
    version: u64,
    #[serde(borrow)]
    start: Option<Cow<'a, str>>,
}

/// Whether it is a header, of whatever version.
pub(crate) fn is_header(line: &[u8]) -> bool {
    serde_json::from_slice::<Header<'_>>(line).is_ok()
}

/// Reads a header, and returns its `start`.
pub(crate) fn read_header(line: &[u8]) -> Result<Option<SystemTime>, String> {
    let header = serde_json::from_slice::<Header<'_>>(line).ok();
    let Some(header) = header.filter(|it| it.format.eq_ignore_ascii_case(FORMAT)) else {
        return Err(format!(
            r#"a recording is UTF-8 text with a newline after each line, and begins with {{"format":"{FORMAT}","version":{VERSION}}}"#
        ));
    };
    match header.version {
        VERSION => header.start.as_deref().map(read_time).transpose(),
        other => Err(format!("it has version {other}, and this program reads {VERSION}")),
    }
}

#[derive(Deserialize)]
pub(crate) struct Line<'a> {
    #[serde(borrow)]
    time: Cow<'a, str>,
    #[serde(borrow, rename = "type")]
    pub(crate) kind: Cow<'a, str>,
    /// `null` is an event too, as that of a unit struct.
    #[serde(borrow, default, deserialize_with = "present")]
    data: Option<&'a RawValue>,
    /// Why there is no `data`.
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn present<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

impl<'a> Line<'a> {
    pub(crate) fn read(line: &'a [u8]) -> Result<Self, String> {
        serde_json::from_slice(line)
            .map_err(|error| format!("{} at column {}", describe(&error), error.column()))
    }

    pub(crate) fn time(&self) -> Result<SystemTime, String> {
        read_time(&self.time)
    }

    pub(crate) fn data(&self) -> Result<&'a str, String> {
        match (self.data, &self.error) {
            (Some(data), _) => Ok(data.get()),
            (None, Some(error)) => {
                Err(format!("the event could not be recorded: {}", brief(error.get())))
            }
            (None, None) => Err("missing field `data`".into()),
        }
    }
}

/// The error, without serde_json's own count of lines.
pub(crate) fn describe(error: &serde_json::Error) -> String {
    let text = error.to_string();
    brief(text.rsplit_once(" at line ").map_or(&text, |(text, _)| text))
}

fn read_time(text: &str) -> Result<SystemTime, String> {
    let time: Timestamp = text.parse().map_err(|error: jiff::Error| {
        let (text, why) = (brief(text), brief(&error.to_string()));
        format!("{text:?} is not a valid time with an offset, such as \"2027-01-04T09:30:00.25Z\": {why}")
    })?;
    time.try_into().map_err(|_| format!("{time} is out of this system's range"))
}

/// Writes lines, with times that never go back.
pub(crate) struct Writer {
    latest: Timestamp,
    /// Its text, up to the fraction of a second.
    second: String,
}

impl Writer {
    pub(crate) fn new() -> Self {
        Self { latest: Timestamp::MIN, second: String::new() }
    }

    pub(crate) fn header(&mut self, start: SystemTime, to: &mut Vec<u8>) {
        to.extend(format!(r#"{{"format":"{FORMAT}","version":{VERSION},"start":"#).bytes());
        self.time(start, to);
        to.extend(b"}\n");
    }

    /// Adds an event's line. If `data` fails, the line has the reason in its place.
    #[inline]
    pub(crate) fn event(
        &mut self,
        time: SystemTime,
        quoted_kind: &str,
        data: impl FnOnce(&mut Vec<u8>) -> Result<(), String>,
        to: &mut Vec<u8>,
    ) -> Result<(), String> {
        let start = to.len();
        to.extend(br#"{"time":"#);
        self.time(time, to);
        to.extend(br#","type":"#);
        to.extend(quoted_kind.as_bytes());
        let before_data = to.len();
        to.extend(br#","data":"#);
        let outcome = data(to).and_then(|()| match to.len() - start + 2 {
            ..=LONGEST_LINE => Ok(()),
            size => Err(format!("its line has {size} bytes, and the limit is {LONGEST_LINE}")),
        });
        ek_wire::json::put_on_one_line(&mut to[before_data..]);
        if let Err(why) = &outcome {
            to.truncate(before_data);
            to.extend(format!(r#","error":{}"#, serde_json::Value::from(&**why)).bytes());
        }
        to.extend(b"}\n");
        outcome
    }

    #[inline]
    fn time(&mut self, time: SystemTime, to: &mut Vec<u8>) {
        let time = Timestamp::try_from(time).map_or(self.latest, |time| time.max(self.latest));
        let earlier = std::mem::replace(&mut self.latest, time);
        if time.subsec_nanosecond() < 0 {
            // Before 1970 the fraction counts backwards.
            return to.extend(format!("\"{time:.9}\"").bytes());
        }
        if time.as_second() != earlier.as_second()
            || earlier.subsec_nanosecond() < 0
            || self.second.is_empty()
        {
            self.second = time.strftime("\"%Y-%m-%dT%H:%M:%S.").to_string();
        }
        to.extend(self.second.as_bytes());
        // The 1 keeps the zeros that follow it.
        to.extend(
            &itoa::Buffer::new().format(1_000_000_000 + time.subsec_nanosecond()).as_bytes()[1..],
        );
        to.extend(b"Z\"");
    }
}
