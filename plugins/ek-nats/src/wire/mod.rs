//! The subjects and messages of `docs/nats-wire.md`. It does no I/O.

pub(crate) mod compose;
mod json;
mod limits;
mod names;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) use ek_wire::brief;
pub use ek_wire::json::Portable;
pub(crate) use ek_wire::json::read as decode;
pub(crate) use json::{Json, encode};
pub(crate) use limits::{OVERHEAD, within_limit};
pub(crate) use names::{label, token};

use crate::Settings;

const VERSION: u32 = 1;

pub(crate) fn subject(settings: &Settings, kind: &str, name: &str) -> Result<String, String> {
    Ok(format!("{}.{kind}.{}", token(&settings.namespace)?, token(name)?))
}

/// What stands before a call's number, at the end of a reply subject, if its caller reads shared answers.
const BEFORE_NUMBER: &str = ".~";

pub(crate) fn with_number(inbox: &str, number: u64) -> String {
    [inbox, BEFORE_NUMBER, itoa::Buffer::new().format(number)].concat()
}

/// Splits such a subject into all that is before the number, and the number.
pub(crate) fn numbered(reply: &str) -> Option<(&str, u64)> {
    let inbox = reply.trim_end_matches(|it: char| it.is_ascii_digit());
    inbox.ends_with(BEFORE_NUMBER).then_some((inbox, reply[inbox.len()..].parse().ok()?))
}

/// Reads and writes as [`VERSION`].
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub(crate) struct Version;

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        match version {
            VERSION => Ok(Self),
            _ => Err(format!("it is in version {version} of the format, and this is {VERSION}")),
        }
    }
}

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        VERSION
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Call<'a> {
    #[serde(rename = "v")]
    _version: Version,
    #[serde(default)]
    pub(crate) notice: bool,
    pub(crate) timeout_ms: Option<u64>,
    #[serde(borrow)]
    pub(crate) args: &'a RawValue,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Answer<'a> {
    v: Version,
    /// `null` is a reply too, so only `error` tells whether there is one.
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    ok: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Fault>,
    /// In place of either, the replies to several calls, each with its call's [number](numbered).
    #[serde(borrow, default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) replies: Vec<(u64, &'a RawValue)>,
}

/// Why a call has no reply.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    #[serde(default)]
    pub(crate) detail: String,
    /// For [`Kind::Invalid`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expected: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Invalid,
    Busy,
    Unavailable,
    Timeout,
    /// It may have run, as it may after any kind that a later version adds.
    #[serde(other)]
    Failed,
}

impl Fault {
    pub(crate) fn new(kind: Kind, detail: impl ToString) -> Self {
        Self { kind, detail: brief(&detail.to_string()), expected: None }
    }

    pub(crate) fn invalid(expected: &str, detail: impl ToString) -> Self {
        Self { expected: Some(brief(expected)), ..Self::new(Kind::Invalid, detail) }
    }
}

impl<'a> Answer<'a> {
    pub(crate) fn failed(fault: Fault) -> Self {
        Self { v: Version, ok: None, error: Some(fault), replies: Vec::new() }
    }

    pub(crate) fn outcome(self) -> Result<&'a RawValue, Fault> {
        self.error.map_or(Ok(self.ok.unwrap_or(RawValue::NULL)), Err)
    }
}

/// An exporter's word to the importers, as it leaves a node of a cluster.
#[derive(Serialize, Deserialize)]
pub(crate) struct Leaving {
    pub(crate) v: Version,
    pub(crate) step: Step,
    /// In an importer's answer, what tells it from the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) from: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    /// Each answers, to be counted.
    Count,
    /// Each stops sending calls, and answers.
    Hold,
    /// They go on.
    Left,
}

/// Where importers hear of [`Leaving`], given the subject of a service's calls. It is an inbox, since
/// both sides may use those.
pub(crate) fn leaving_subject(service: &str) -> String {
    format!("_INBOX.{service}")
}

/// Events of one sender, in order.
#[derive(Deserialize)]
pub(crate) struct Parcel<'a> {
    #[serde(rename = "v")]
    _version: Version,
    /// New for each run of a sender.
    #[serde(borrow)]
    pub(crate) origin: Cow<'a, str>,
    /// Its name, if it also receives.
    #[serde(borrow)]
    pub(crate) from: Option<Cow<'a, str>>,
    /// How many events it has sent before.
    pub(crate) first: u64,
    #[serde(borrow)]
    pub(crate) events: Vec<&'a RawValue>,
}

impl<'a> Parcel<'a> {
    /// Its size is not limited, since that depends on how many events happened to travel together.
    pub(crate) fn read(bytes: &'a [u8]) -> Result<Self, String> {
        let parcel: Self = read(bytes, usize::MAX)?;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
        match (parcel.origin.len() <= 64 && parcel.origin.bytes().all(is_plain), parcel.first) {
            (false, _) => Err("its `origin` is not up to 64 letters, digits, `-` or `_`".into()),
            (true, first) if first >= 1 << 63 => Err("its `first` is too large".into()),
            _ => Ok(parcel),
        }
    }
}

pub(crate) fn write(message: &impl Serialize) -> bytes::Bytes {
    serde_json::to_vec(message).expect("a message has only text, numbers and JSON").into()
}

pub(crate) fn read<'a, M: Deserialize<'a>>(bytes: &'a [u8], limit: usize) -> Result<M, String> {
    within_limit(bytes.len(), limit)?;
    serde_json::from_slice(bytes).map_err(|error| brief(&error.to_string()))
}
