//! What a link logs of its failures: each new one, reminders of one that goes on, and its end.

use std::time::{Duration, Instant};

use ek_core::{Level, PluginContext};

/// A connection that has lasted this long is taken to work.
const TRIAL: Duration = Duration::from_secs(1);
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

pub(super) struct Failures {
    ctx: PluginContext,
    timeout: Duration,
    /// The last that was logged, unless the link has recovered since.
    logged: Option<Logged>,
    /// How long the next connection must last.
    trial: Duration,
}

struct Logged {
    why: String,
    at: Instant,
    /// For how long it is not logged again.
    silence: Duration,
}

impl Failures {
    pub(super) fn new(ctx: PluginContext, timeout: Duration) -> Self {
        Self { ctx, timeout, logged: None, trial: TRIAL }
    }

    /// A connection, or a try for one, has failed after `lasted`.
    pub(super) fn note(&mut self, why: &str, lasted: Duration) {
        // A failure that takes a timeout to show would take as long on the next connection.
        self.trial = if lasted < 3 * self.timeout { TRIAL + 2 * lasted } else { TRIAL };
        let silence = match self.logged.as_ref().filter(|it| it.why == why) {
            Some(logged) if logged.at.elapsed() < logged.silence => return,
            Some(logged) => LONGEST_SILENCE.min(2 * logged.silence),
            None => self.timeout,
        };
        self.ctx.log(Level::Warn, format_args!("{why}; trying again"));
        self.logged = Some(Logged { why: why.to_owned(), at: Instant::now(), silence });
    }

    /// Says that the failure is over, once a new connection has lasted.
    pub(super) async fn await_recovery(&mut self) {
        if self.logged.is_some() {
            tokio::time::sleep(self.trial).await;
            self.logged = None;
            self.ctx.write_log("has a new connection");
        }
    }
}
