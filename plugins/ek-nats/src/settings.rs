//! Where the server is and how to log in, and the plugin that holds that for the others.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ek_core::prelude::*;
use serde::{Deserialize, Deserializer};

use crate::wire::token;

/// The table `[plugins.nats]`. Each field is the key of the same name.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The server, or several with commas between. Default: `nats://127.0.0.1:4222`.
    pub url: String,
    /// This engine's name among those that receive events. The server keeps its place under it.
    pub name: Option<String>,
    /// Only engines with the same one reach each other. Default: `ek`.
    pub namespace: String,
    /// With `password`.
    pub user: Option<Secret>,
    /// With `user`.
    pub password: Option<Secret>,
    /// In place of a user.
    pub token: Option<Secret>,
    /// A `.creds` file, in place of a user.
    pub credentials_file: Option<PathBuf>,
    /// The seed of an nkey, in place of a user.
    pub nkey: Option<Secret>,
    /// A file that has such a seed.
    pub nkey_file: Option<PathBuf>,
    /// If given, TLS is required.
    pub tls: Option<Tls>,
    /// Begins with TLS, for a server that has `handshake_first`. Default: false.
    pub tls_first: bool,
    /// The JetStream domain that keeps the events. Default: the server's own.
    pub domain: Option<String>,
    /// How many nodes keep a stream that this engine creates, from 1 to 5. Default: 3, or as many as
    /// the cluster can give.
    pub replicas: Option<usize>,
    /// The longest message, from 4 KiB to 64 MiB. Default: 1 MiB.
    pub max_message_bytes: usize,
    /// How long to wait for the server, or for a notice's exporter: 100 ms to 1 h. Default: 5 s.
    #[serde(deserialize_with = "ek_core::duration")]
    pub timeout: Duration,
    /// How long a stream that this engine creates keeps events. Default: 7 days. Zero is for ever.
    #[serde(deserialize_with = "ek_core::duration")]
    pub keep: Duration,
}

/// PEM files for TLS.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Tls {
    /// Who has signed the server's certificate. Default: the system's authorities.
    pub ca: Option<PathBuf>,
    /// This engine's certificate, if the server wants one.
    pub cert: Option<PathBuf>,
    /// Its private key.
    pub key: Option<PathBuf>,
}

/// Text that is never printed. Make one with `.into()`.
#[derive(Clone)]
pub struct Secret(pub(crate) String);

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        // serde's own error would quote the value.
        String::deserialize(from)
            .map(Self)
            .map_err(|_| serde::de::Error::custom("expected a string"))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            url: "nats://127.0.0.1:4222".into(),
            name: None,
            namespace: "ek".into(),
            user: None,
            password: None,
            token: None,
            credentials_file: None,
            nkey: None,
            nkey_file: None,
            tls: None,
            tls_first: false,
            domain: None,
            replicas: None,
            max_message_bytes: 1 << 20,
            timeout: Duration::from_secs(5),
            keep: Duration::from_secs(7 * 24 * 3600),
        }
    }
}

impl Settings {
    pub(crate) fn servers(&self) -> Result<Vec<async_nats::ServerAddr>, String> {
        if self.url.contains('@') {
            return Err("`url` is logged, so it takes no credentials; use `user` and `password`, or `token`".into());
        }
        let server = |url: &str| match url.trim().parse::<async_nats::ServerAddr>() {
            Ok(it) if matches!(it.scheme(), "nats" | "tls") && !it.host().is_empty() => Ok(it),
            _ => Err("`url` must be like \"nats://host:4222\" or \"tls://host:4222\"".to_owned()),
        };
        self.url.split(',').map(server).collect()
    }

    pub(crate) fn wants_tls(&self) -> bool {
        let names_it = self.servers().is_ok_and(|all| all.iter().any(|it| it.tls_required()));
        self.tls.is_some() || self.tls_first || names_it
    }

    fn check(&self) -> Result<(), String> {
        self.servers()?;
        token(&self.namespace)?;
        self.name.as_deref().map(token).transpose()?;
        let logins = [
            self.user.is_some(),
            self.token.is_some(),
            self.credentials_file.is_some(),
            self.nkey.is_some(),
            self.nkey_file.is_some(),
        ];
        let is_one_token = |text: &str| {
            !text.is_empty()
                && !text.contains(|it: char| {
                    it.is_whitespace() || it.is_control() || ".*>".contains(it)
                })
        };
        let timeouts = Duration::from_millis(100)..=Duration::from_secs(3600);
        let keeps = Duration::from_secs(1)..=Duration::from_secs(100 * 365 * 24 * 3600);
        let rules = [
            (self.user.is_some() == self.password.is_some(), "`user` and `password` go together"),
            (
                logins.iter().filter(|&&it| it).count() <= 1,
                "give only one of `user`, `token`, `credentials_file`, `nkey` and `nkey_file`",
            ),
            (
                self.domain.as_deref().is_none_or(is_one_token),
                "`domain` must be one word, with no `.`, `*` or `>`",
            ),
            (
                self.replicas.is_none_or(|it| (1..=5).contains(&it)),
                "`replicas` must be from 1 to 5",
            ),
            (
                self.tls.iter().all(|it| it.cert.is_some() == it.key.is_some()),
                "`tls.cert` and `tls.key` go together",
            ),
            (
                (4 << 10..=64 << 20).contains(&self.max_message_bytes),
                "`max_message_bytes` must be from 4096 to 67108864",
            ),
            (timeouts.contains(&self.timeout), "`timeout` must be from 100ms to 1h"),
            (
                self.keep.is_zero() || keeps.contains(&self.keep),
                "`keep` must be from 1s to 100 years, or 0s for ever",
            ),
        ];
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err((*rule).into()))
    }
}

/// Settings that are checked as the file is read, so that a mistake has its line.
#[derive(Deserialize)]
#[serde(try_from = "Settings")]
pub struct Checked(Settings);

impl TryFrom<Settings> for Checked {
    type Error = String;

    fn try_from(settings: Settings) -> Result<Self, String> {
        settings.check().map(|()| Self(settings))
    }
}

/// The plugin `nats`, which holds the [`Settings`]. It is added for you and reads `[plugins.nats]`.
/// To give them in code, add `.plugin(Nats::new(settings))`.
#[plugin(manual, config = Checked)]
#[derive(Debug)]
pub struct Nats(Arc<Settings>);

#[handlers]
impl Nats {
    /// With these settings.
    pub fn new(settings: Settings) -> Self {
        Self(settings.into())
    }

    #[new]
    fn configured(checked: Checked) -> Self {
        Self::new(checked.0)
    }

    #[on_start]
    fn check(&self) -> Result<(), String> {
        self.0.check()
    }

    #[on_req]
    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.0.clone()
    }
}

impl Nats {
    pub(crate) fn settings_for(ctx: &ek_core::PluginContext) -> Result<Arc<Settings>, AskError> {
        ctx.ask("nats.settings", ()).wait()
    }
}
