//! What the instances of one plugin share.

use std::sync::Arc;

use super::timings::Timings;
use crate::config::ConfigFile;
use crate::mailbox::Mailbox;
use crate::routing::{Address, Channel, Endpoint, Level, Router};
use crate::runtime::{Pool, Spawner};

pub(crate) struct Wiring {
    pub(crate) router: Arc<Router>,
    pub(crate) spawner: Arc<Spawner>,
    /// Where its tasks run.
    pub(crate) pool: Arc<Pool>,
    pub(crate) file: Option<ConfigFile>,
    pub(crate) address: Arc<Address>,
    pub(crate) timings: Timings,
    /// One for each entry of `deps`. It is `Some` for those that `ctx.dep` can name.
    pub(crate) deps: Box<[Option<Endpoint>]>,
    /// One for each entry of `publishes`.
    pub(crate) channels: Box<[Arc<Channel>]>,
}

impl Wiring {
    /// Logs and counts the failure of a constructor, hook, producer or `Drop`.
    pub(crate) fn hook_failed(&self, mailbox: &Mailbox, reason: String) {
        self.router.log(Level::Error, self.address.name(), reason);
        mailbox.count_failed_hook();
    }
}
