//! Where a receiver stopped, as it is kept in its consumer's configuration for the next run.
//!
//! The description has each origin's next number. From server 2.10 on the metadata has all of it, and a
//! description that an operator has written is left alone.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::wire::Version;

const KEY: &str = "ek.bookmark";

/// The number of each origin's next event. Without it a run would repeat a parcel that the last one left
/// half way.
type Next = BTreeMap<String, u64>;

#[derive(Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub(super) v: Version,
    /// The stream's number for the last parcel that was handled whole.
    pub(super) received: u64,
    /// How many deliveries the consumer had made. If it has made more since, a later run has crashed.
    pub(super) deliveries: u64,
    pub(super) next: Next,
}

/// Any other text is an operator's.
pub(super) fn read_description(config: &Value) -> Option<Next> {
    serde_json::from_str(config["description"].as_str()?).ok()
}

impl Bookmark {
    pub(super) fn read(config: &Value) -> Option<Self> {
        serde_json::from_str(config["metadata"][KEY].as_str()?).ok()
    }

    pub(super) fn write(&self, config: &mut Value, has_metadata: bool) -> serde_json::Result<()> {
        let is_described = config["description"].as_str().is_some_and(|it| !it.is_empty());
        if !has_metadata || !is_described || read_description(config).is_some() {
            config["description"] = serde_json::to_string(&self.next)?.into();
        }
        if has_metadata {
            config["metadata"][KEY] = serde_json::to_string(self)?.into();
        }
        Ok(())
    }
}
