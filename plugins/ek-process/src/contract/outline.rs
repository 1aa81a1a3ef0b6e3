//! A contract by its names alone, as the two sides compare it at the start.

use std::collections::BTreeMap;

use ek_wire::call::Version;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::events::EventType;
use super::services::Service;
use super::terms::Terms;

/// The host's first message.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub(crate) v: Version,
    pub(crate) name: String,
    pub(crate) max_message_bytes: usize,
    pub(crate) settings: Value,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Request,
    Notice,
}

/// The child's reply to it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Outline {
    /// By `service.method`.
    provides: BTreeMap<String, Kind>,
    uses: BTreeMap<String, Kind>,
    takes: Vec<String>,
    publishes: Vec<String>,
    /// It has itself delivered what it publishes and also takes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) hears_itself: bool,
}

impl Outline {
    pub(crate) fn of(terms: &Terms) -> Self {
        let kind = |is_request| if is_request { Kind::Request } else { Kind::Notice };
        let methods = |services: &[Service]| {
            let all = services.iter().flat_map(|it| &it.methods);
            all.map(|it| (it.path.clone(), kind(it.is_request))).collect()
        };
        let names = |events: &[EventType]| -> Vec<_> {
            events.iter().map(|it| it.name.to_owned()).collect()
        };
        Self {
            provides: methods(&terms.provides),
            uses: methods(&terms.uses),
            takes: names(&terms.takes),
            publishes: names(&terms.publishes),
            hears_itself: terms
                .publishes
                .iter()
                .any(|it| names(&terms.takes).contains(&it.name.to_owned())),
        }
    }

    /// Fails with all that the child lacks, or wants and may not have.
    pub(crate) fn check_child(&self, child: &Self) -> Result<(), String> {
        let described = |(path, kind): (&String, &Kind)| match kind {
            Kind::Request => format!("the request `{}`", path.escape_debug()),
            Kind::Notice => format!("the notice `{}`", path.escape_debug()),
        };
        let mut faults = Vec::new();
        for method in
            self.provides.iter().filter(|(path, kind)| child.provides.get(*path) != Some(kind))
        {
            faults.push(format!("lacks {}", described(method)));
        }
        for name in self.takes.iter().filter(|name| !child.takes.contains(name)) {
            faults.push(format!("does not take the event `{name}`"));
        }
        for method in child.uses.iter().filter(|(path, kind)| self.uses.get(*path) != Some(kind)) {
            faults.push(format!("is not granted {}", described(method)));
        }
        for name in child.publishes.iter().filter(|name| !self.publishes.contains(name)) {
            faults.push(format!("may not publish the event `{}`", name.escape_debug()));
        }
        if faults.is_empty() {
            Ok(())
        } else {
            Err(format!("its process {}", faults.join(", and ")))
        }
    }
}
