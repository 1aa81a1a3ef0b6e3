//! What the application or the file says of a console.

use std::net::{Ipv4Addr, SocketAddr};

/// A console's settings. In the file they are the table `[plugins.console]`, and each has a default.
///
/// ```
/// use ek_console::{Console, Settings};
///
/// let console = Console::new(Settings::default().address(([127, 0, 0, 1], 7070)).buttons(true));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(default)]
#[must_use]
pub struct Settings {
    pub(crate) address: SocketAddr,
    pub(crate) hosts: Vec<HostName>,
    pub(crate) buttons: bool,
}

/// A name with no scheme and no port.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct HostName(pub(crate) String);

impl Default for Settings {
    fn default() -> Self {
        Self { address: (Ipv4Addr::LOCALHOST, 0).into(), hosts: Vec::new(), buttons: false }
    }
}

impl Settings {
    /// Sets where it listens. Default: any free port of 127.0.0.1.
    pub fn address(self, address: impl Into<SocketAddr>) -> Self {
        Self { address: address.into(), ..self }
    }

    /// Sets the host names that it may be reached by, besides `localhost` and IP addresses. Default: none.
    pub fn hosts(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { hosts: names.into_iter().map(|name| HostName(name.into())).collect(), ..self }
    }

    /// Sets whether the page has buttons that revive a plugin and reload the file. Default: it has none.
    pub fn buttons(self, buttons: bool) -> Self {
        Self { buttons, ..self }
    }
}

impl HostName {
    pub(crate) fn check(&self) -> Result<(), String> {
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if !self.0.is_empty() && self.0.chars().all(is_legal) {
            return Ok(());
        }
        Err(format!(
            "{:?} in `hosts` is no host name; write one with no scheme, port or wildcard",
            self.0
        ))
    }
}

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let name = Self(name);
        name.check().map(|()| name)
    }
}
