//! A call and its answer, as they are read.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::text::brief;

pub(crate) const VERSION: u32 = 1;

/// Reads and writes as the version of the format.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub struct Version;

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

/// A request or a notice. Its method is named outside it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call<'a> {
    #[serde(rename = "v")]
    _version: Version,
    /// Whether it is a notice.
    #[serde(default)]
    pub notice: bool,
    /// How long its caller will wait.
    pub timeout_ms: Option<u64>,
    /// Its one argument, or an array of several, or `null`.
    #[serde(borrow)]
    pub args: &'a RawValue,
}

/// What comes back for a call.
#[derive(Serialize, Deserialize)]
pub struct Answer<'a> {
    v: Version,
    /// `null` is a reply too, so only `error` tells whether there is one.
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    ok: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Fault>,
    /// In place of either, the replies to several calls, each with its call's number.
    #[serde(borrow, default, skip_serializing_if = "Vec::is_empty")]
    pub replies: Vec<(u64, &'a RawValue)>,
}

/// Why a call has no reply.
#[derive(Serialize, Deserialize)]
pub struct Fault {
    /// What kind of reason it is.
    pub kind: Kind,
    /// The reason, for people.
    #[serde(default)]
    pub detail: String,
    /// For [`Kind::Invalid`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
}

/// What a caller can conclude from a [`Fault`].
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// It did not fit the method, and has not run.
    Invalid,
    /// There was no room for the notice in time.
    Busy,
    /// The provider takes no mail, so it has not run.
    Unavailable,
    /// There was no reply in time.
    Timeout,
    /// It may have run, as it may after any kind that a later version adds.
    #[serde(other)]
    Failed,
}

impl Fault {
    /// One of any kind but [`Kind::Invalid`].
    pub fn new(kind: Kind, detail: impl ToString) -> Self {
        Self { kind, detail: brief(&detail.to_string()), expected: None }
    }

    /// For a call that was not what was `expected`.
    pub fn invalid(expected: &str, detail: impl ToString) -> Self {
        Self { expected: Some(brief(expected)), ..Self::new(Kind::Invalid, detail) }
    }
}

impl<'a> Answer<'a> {
    /// One without a reply.
    pub fn failed(fault: Fault) -> Self {
        Self { v: Version, ok: None, error: Some(fault), replies: Vec::new() }
    }

    /// The reply, or why there is none.
    ///
    /// # Errors
    /// If the call failed.
    pub fn outcome(self) -> Result<&'a RawValue, Fault> {
        self.error.map_or(Ok(self.ok.unwrap_or(RawValue::NULL)), Err)
    }
}

/// Reads a message of up to `limit` bytes.
///
/// # Errors
/// If it is too large, or is no `M`.
pub fn read<'a, M: Deserialize<'a>>(bytes: &'a [u8], limit: usize) -> Result<M, String> {
    within_limit(bytes.len(), limit)?;
    serde_json::from_slice(bytes).map_err(|error| brief(&error.to_string()))
}

/// Fails if something that has arrived is too large to be read.
///
/// # Errors
/// If `size` is over `limit`.
pub fn within_limit(size: usize, limit: usize) -> Result<(), String> {
    if size <= limit {
        Ok(())
    } else {
        Err(format!("it has {size} bytes, and the limit is {limit}"))
    }
}
