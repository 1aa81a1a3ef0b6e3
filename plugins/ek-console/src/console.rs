//! The plugin. It starts and stops the server, and keeps the recent log lines and dead letters for it.

use std::sync::Arc;

use ek_core::prelude::*;
use ek_core::{
    Construct, DeadLetter, Envelope, Level, LogRecord, Options, Overflow, Plugin, Route,
};
use parking_lot::Mutex;

use crate::recent::Recent;
use crate::server::Server;
use crate::settings::Settings;

/// Serves the console, and logs its link. It is named `console`, and starts before other plugins and stops after them.
///
/// | On the builder | Its settings |
/// |---|---|
/// | `.with::<Console>()` | The defaults, or `[plugins.console]` in the file |
/// | `.plugin(Console::new(settings))` | Those [`Settings`] |
/// | `.source::<Console>("console")` | The `params` of an entry in the file's `[[instances]]` |
///
/// Its one request, `link`, gives the link as a `String`. In a simulation it does not listen, and has no link.
pub struct Console {
    settings: Settings,
    recent: Arc<Mutex<Recent>>,
    /// It lasts through a stop and a start, as in a reload that fails.
    token: Option<u128>,
    server: Option<Server>,
}

impl Console {
    /// A console that is not yet listening.
    pub fn new(settings: Settings) -> Self {
        Self { settings, recent: Arc::default(), token: None, server: None }
    }

    fn keep_line(&self, mail: &Envelope) {
        let mut recent = self.recent.lock();
        if let Ok(record) = mail.event::<LogRecord>() {
            recent.add_line(record.level, &record.plugin, &record.text);
        } else if let Ok(text) = mail.event::<String>() {
            recent.add_line(Level::Info, "", text);
        } else if let Ok(text) = mail.event::<&str>() {
            recent.add_line(Level::Info, "", text);
        }
    }
}

impl Construct for Console {
    async fn construct(ctx: &Ctx<Self>) -> Result<Self, BoxError> {
        Ok(Self::new(ctx.config()?))
    }
}

impl Plugin for Console {
    fn name() -> &'static str {
        "console"
    }

    fn options() -> Options {
        // However much is logged, nobody waits for the console.
        let options = Options::new().observer().overflow(Overflow::DropOldest);
        options.config::<Settings>().version(env!("CARGO_PKG_VERSION"))
    }

    fn routes() -> Vec<Route> {
        vec![
            Route::request::<(), String>("link").priority(),
            Route::topic::<LogRecord>("line", "eLog"),
            Route::event::<DeadLetter>("dead_letter"),
        ]
    }

    fn on_start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        self.settings.hosts.iter().try_for_each(|name| name.check())?;
        if ctx.is_simulated() {
            return Ok(());
        }
        let mut random = [0; 16];
        getrandom::fill(&mut random)?;
        let token = *self.token.get_or_insert(u128::from_ne_bytes(random));
        let address = self.settings.address;
        let server = Server::start(&self.settings, token, ctx.inspector(), self.recent.clone())
            .map_err(|error| format!("it cannot listen on {address}: {error}"))?;
        ctx.write_log(format_args!("open {}", server.link()));
        if !address.ip().is_loopback() {
            ctx.log(Level::Warn, "is open to the network, and HTTP does not hide its token");
        }
        self.server = Some(server);
        Ok(())
    }

    fn on_stop(&mut self, _: &Ctx<Self>) -> Result<(), BoxError> {
        self.server = None;
        Ok(())
    }

    fn on_mail(&mut self, _: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
        match mail.route() {
            "line" => self.keep_line(mail),
            "dead_letter" => self.recent.lock().add_dead_letter(mail.event()?),
            _ => {
                let server = self.server.as_ref().ok_or("a simulation has no console")?;
                mail.reply(server.link().to_owned())?;
            }
        }
        Ok(())
    }
}

impl std::fmt::Debug for Console {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Console").field(&self.settings).finish()
    }
}
