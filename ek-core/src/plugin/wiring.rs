//! What the instances of one plugin share. Each slot of a keyed plugin has a copy, so that its clones of `ctx` can
//! be counted.

use std::sync::Arc;

use super::timings::Timings;
use crate::config::ConfigSource;
use crate::mailbox::Mailbox;
use crate::routing::{Address, Channel, Endpoint, Level, Router};
use crate::runtime::{Pool, Spawner};
use crate::store::{Codec, Saver};

#[derive(Clone)]
pub(crate) struct Wiring {
    pub(crate) router: Arc<Router>,
    pub(crate) spawner: Arc<Spawner>,
    /// Where its tasks run.
    pub(crate) pool: Arc<Pool>,
    pub(crate) config: Arc<ConfigSource>,
    /// `None` unless it persists.
    pub(crate) store: Option<(Arc<Saver>, Codec)>,
    pub(crate) address: Arc<Address>,
    pub(crate) timings: Timings,
    /// One for each entry of `deps`.
    pub(crate) deps: Box<[Filled]>,
    /// One for each entry of `publishes`.
    pub(crate) channels: Box<[Arc<Channel>]>,
}

/// What fills one entry of a plugin's `deps`.
#[derive(Clone)]
pub(crate) enum Filled {
    /// This plugin.
    One(Endpoint),
    /// These plugins, from its `uses`.
    Listed(Vec<Endpoint>),
    /// Whichever plugins fit at the time, and for an optional one preferably this.
    Any(Option<Arc<str>>),
}

impl Wiring {
    /// Waits while the store is too far behind.
    pub(crate) async fn room_in_store(&self) {
        if let Some((saver, _)) = &self.store {
            saver.room().await;
        }
    }

    /// Logs and counts the failure of a constructor, hook, producer or `Drop`.
    pub(crate) fn hook_failed(&self, mailbox: &Mailbox, reason: String) {
        self.router.engine.check_failure(self.address.id(), &reason);
        mailbox.config.note_failure(&reason);
        self.router.log(Level::Error, &mailbox.label(), reason);
        mailbox.count_failed_hook();
    }
}
