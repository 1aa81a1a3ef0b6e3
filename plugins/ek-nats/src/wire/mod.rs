//! The subjects and messages of `docs/nats-wire.md`. It does no I/O.

pub(crate) mod compose;
mod names;

use std::borrow::Cow;

pub(crate) use ek_wire::call::{Answer, Call, Fault, Kind, Version, read, within_limit};
pub(crate) use ek_wire::compose::write;
pub use ek_wire::json::Portable;
pub(crate) use ek_wire::json::{Json, OVERHEAD, read as decode};
use ek_wire::methods::{Remote, Table};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(crate) use names::{label, token};

use crate::Settings;

pub(crate) fn subject(settings: &Settings, kind: &str, name: &str) -> Result<String, String> {
    Ok(format!("{}.{kind}.{}", token(&settings.namespace)?, token(name)?))
}

/// The subject of each of a service's methods, under the service's own, in order.
pub(crate) fn method_subjects<S: ?Sized + Remote>(
    table: &Table<S>,
    service: &str,
) -> Result<Vec<String>, String> {
    table.all().map(|it| Ok(format!("{service}.{}", token(it.name())?))).collect()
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
