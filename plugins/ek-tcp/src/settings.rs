//! What a source can be told, in code or as `params`, and what is wrong with it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::framing::{Framing, LONGEST_FRAME};

/// The same for an Arrow message, which is often a whole table.
const LONGEST_MESSAGE: usize = 256 << 20;
const MOST_FRAME_BYTES: usize = 1 << 30;

/// A source's settings. Each field is the key of the same name in the configuration file.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Where to listen. Default: 127.0.0.1. `0.0.0.0` is all of IPv4, and `::` is both families.
    #[serde(deserialize_with = "address")]
    pub addr: IpAddr,
    /// Default: 9000. With 0 the system picks one.
    pub port: u16,
    /// The most that one read takes from a connection, up to 16 MiB. Default: 256 KiB.
    pub tcp_recv_bytes: usize,
    /// How bytes are cut into frames. Default: [`Framing::Auto`].
    pub framing: Framing,
    /// Whether [`Framing::Auto`] settles on lines at the first newline. Default: true.
    pub prefer_newline: bool,
    /// What the bytes are. Default: [`DataFormat::Ndjson`].
    pub data_format: DataFormat,
    /// The columns that `TcpBatchSource` reads NDJSON into.
    pub schema: Vec<Column>,
    /// For columns of NDJSON that hold times, the unit that the sender's numbers are in. A field of a
    /// struct is named as `"outer.inner"`.
    pub units: BTreeMap<String, Unit>,
    /// The longest frame or Arrow message, up to 1 GiB. Default: 0, which stands for 10 MiB, or for
    /// 256 MiB in the Arrow formats.
    #[serde(deserialize_with = "frame_bytes")]
    pub max_frame_bytes: usize,
    /// How much of unfinished frames all connections may hold before they take turns. Default: 64 MiB.
    pub max_buffered_bytes: usize,
    /// Default: 1,000.
    pub max_connections: usize,
    /// How long a connection may send nothing. Default: 5 minutes. Zero is for ever.
    #[serde(deserialize_with = "ek_core::duration")]
    pub idle_timeout: Duration,
    /// How long a connection is silent before TCP probes it. Default: 1 minute. Zero is never.
    #[serde(deserialize_with = "ek_core::duration")]
    pub keepalive: Duration,
    /// Default: none.
    pub tls: Option<Tls>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            addr: Ipv4Addr::LOCALHOST.into(),
            port: 9000,
            tcp_recv_bytes: 256 << 10,
            framing: Framing::Auto,
            prefer_newline: true,
            data_format: DataFormat::Ndjson,
            schema: Vec::new(),
            units: BTreeMap::new(),
            max_frame_bytes: 0,
            max_buffered_bytes: 64 << 20,
            max_connections: 1000,
            idle_timeout: Duration::from_secs(300),
            keepalive: Duration::from_secs(60),
            tls: None,
        }
    }
}

/// What a connection carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
#[non_exhaustive]
pub enum DataFormat {
    /// Frames, which `TcpBatchSource` reads as a JSON object each.
    Ndjson,
    /// Arrow IPC streams, back to back.
    ArrowIpc,
    /// The same, each after a big-endian `u32` length and a UTF-8 tag of that length.
    ArrowFramed,
}

/// One column of a schema. It may hold nulls.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Column {
    /// The key in each JSON object.
    pub name: String,
    /// The type as arrow-rs writes it, such as `Int64`, `Utf8` or `Timestamp(ms, "UTC")`.
    pub r#type: String,
}

/// What a sender's numbers count, in a column of times. It displays as the file has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Unit {
    /// `"s"`
    Second,
    /// `"ms"`
    Millisecond,
    /// `"us"`
    Microsecond,
    /// `"ns"`
    Nanosecond,
}

/// The PEM files for TLS.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Tls {
    /// The source's certificate, then any intermediate ones.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
    /// If given, every client needs a certificate that one of these has signed.
    pub client_ca: Option<PathBuf>,
}

impl TryFrom<String> for DataFormat {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        match &*word.to_ascii_lowercase() {
            "ndjson" => Ok(Self::Ndjson),
            "arrow_ipc" => Ok(Self::ArrowIpc),
            "arrow_framed" => Ok(Self::ArrowFramed),
            _ => Err(format!(
                "unknown `data_format` {word:?}; expected `ndjson`, `arrow_ipc`, `arrow_framed`"
            )),
        }
    }
}

impl TryFrom<String> for Unit {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        match &*word.to_ascii_lowercase() {
            "s" => Ok(Self::Second),
            "ms" => Ok(Self::Millisecond),
            "us" | "µs" => Ok(Self::Microsecond),
            "ns" => Ok(Self::Nanosecond),
            _ => Err(format!("unknown unit {word:?}; expected `s`, `ms`, `us`, `ns`")),
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Second => "s",
            Self::Millisecond => "ms",
            Self::Microsecond => "us",
            Self::Nanosecond => "ns",
        })
    }
}

/// Whoever writes 0 in a file means "no limit", and not the default.
fn frame_bytes<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    match usize::deserialize(from)? {
        0 => {
            Err(Error::custom(format!("`max_frame_bytes` is 0; expected 1 to {MOST_FRAME_BYTES}")))
        }
        bytes => Ok(bytes),
    }
}

fn address<'de, D: Deserializer<'de>>(from: D) -> Result<IpAddr, D::Error> {
    let text = String::deserialize(from)?;
    text.parse().map_err(|_| {
        Error::custom(format!(
            "`addr` is {text:?}; expected an IP address, such as \"127.0.0.1\" or \"::\""
        ))
    })
}

impl Settings {
    /// `max_frame_bytes`, or its default.
    pub(crate) fn longest_frame(&self) -> usize {
        match (self.max_frame_bytes, self.data_format) {
            (0, DataFormat::Ndjson) => LONGEST_FRAME,
            (0, _) => LONGEST_MESSAGE,
            (bytes, _) => bytes,
        }
    }

    /// What must hold for either kind of source.
    pub(crate) fn check(&self) -> Result<(), String> {
        let sizes = [
            ("tcp_recv_bytes", self.tcp_recv_bytes, 16 << 20),
            ("max_frame_bytes", self.longest_frame(), MOST_FRAME_BYTES),
            ("max_connections", self.max_connections, i32::MAX as usize),
        ];
        if let Some((key, value, most)) =
            sizes.iter().find(|(_, value, most)| !(1..=*most).contains(value))
        {
            return Err(format!("`{key}` is {value}; expected 1 to {most}"));
        }
        // Linux counts it in whole seconds, up to 32,767.
        if !self.keepalive.is_zero() && !(1..=9 * 3600).contains(&self.keepalive.as_secs()) {
            return Err(format!(
                "`keepalive` is {:?}; expected 1s to 9h, or 0s for none",
                self.keepalive
            ));
        }
        if self.tls.is_some() && !cfg!(feature = "tls") {
            return Err("`tls` needs ek-tcp's feature `tls`".into());
        }
        Ok(())
    }
}
