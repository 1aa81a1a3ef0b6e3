//! Who may ask.
//!
//! The token keeps out other users of the machine. The checks of `Host` and `Origin` keep out the pages of other sites, even
//! one whose name has been pointed at this address. No site can do that with an IP address, so any of those will do as a host.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::header::{HOST, ORIGIN};
use hyper::http::uri::Authority;
use subtle::ConstantTimeEq;

use crate::settings::Settings;

pub(super) struct Access {
    token: String,
    hosts: Vec<String>,
}

impl Access {
    pub(super) fn new(settings: &Settings, token: u128) -> Self {
        let names = settings.hosts.iter().map(|name| name.0.clone());
        Self {
            token: format!("{token:032x}"),
            hosts: names.chain(["localhost".to_owned()]).collect(),
        }
    }

    pub(super) fn token(&self) -> &str {
        &self.token
    }

    pub(super) fn is_token(&self, text: &str) -> bool {
        text.as_bytes().ct_eq(self.token.as_bytes()).into()
    }

    /// Only what is no browser leaves `Host` out.
    pub(super) fn check(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        if !headers.get_all(HOST).iter().all(|host| self.is_host(host.as_bytes())) {
            return Err(
                "This host name is not allowed. Use an IP address, or add the name to the console's `hosts`.",
            );
        }
        let host = headers.get(HOST).map(|host| host.as_bytes());
        let is_own = |origin: &[u8]| {
            let authority = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
            authority.zip(host).is_some_and(|(it, host)| it.eq_ignore_ascii_case(host))
        };
        if !headers.get_all(ORIGIN).iter().all(|origin| is_own(origin.as_bytes())) {
            return Err("Requests from other origins are not allowed.");
        }
        Ok(())
    }

    fn is_host(&self, header: &[u8]) -> bool {
        let Ok(authority) = Authority::try_from(header) else { return false };
        let host = authority.host();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || self.hosts.iter().any(|name| name.eq_ignore_ascii_case(host))
    }
}
