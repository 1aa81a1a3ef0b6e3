//! A flag that tasks can wait for.

use tokio::sync::watch;

/// Set once, from any thread.
#[derive(Clone, Default)]
pub(crate) struct Flag(watch::Sender<bool>);

impl Flag {
    pub(crate) fn set(&self) {
        self.0.send_replace(true);
    }

    pub(crate) fn is_set(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) async fn wait(&self) {
        let _ = self.0.subscribe().wait_for(|&set| set).await;
    }
}
