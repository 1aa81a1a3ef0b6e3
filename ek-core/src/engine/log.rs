//! The built-in subscriber to `eLog`.

use std::io::Write;

use crate::error::BoxError;
use crate::message::{Envelope, LOG_TOPIC, Route};
use crate::plugin::{Ctx, Options, Plugin};
use crate::routing::{Level, LogRecord};

/// Prints `eLog` to standard error, a line for each [`LogRecord`], `String` or `&'static str`. With
/// the `tracing` feature and a subscriber, each is an event for that instead.
///
/// Every engine has one, named `ek-log`, unless it is built
/// [`without_log`](crate::EngineBuilder::without_log). It starts first and stops last.
#[derive(Debug)]
#[non_exhaustive]
pub struct LogPlugin;

impl Plugin for LogPlugin {
    fn name() -> &'static str {
        "ek-log"
    }

    fn options() -> Options {
        Options::new().observer().version(env!("CARGO_PKG_VERSION"))
    }

    fn routes() -> Vec<Route> {
        vec![Route::topic::<LogRecord>("print", LOG_TOPIC)]
    }

    /// Never fails: a failure would be logged, and come back here.
    fn on_mail(&mut self, _: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
        match mail.event::<LogRecord>() {
            Ok(record) if record.claim() => print(record),
            Ok(_) => {}
            Err(_) => {
                let text = mail
                    .event::<String>()
                    .map(String::as_str)
                    .or_else(|_| mail.event::<&str>().copied());
                print(&LogRecord::written(
                    Level::Info,
                    LOG_TOPIC,
                    text.unwrap_or("(a payload that is not text)").into(),
                ));
            }
        }
        Ok(())
    }
}

fn print(record: &LogRecord) {
    #[cfg(feature = "tracing")]
    if crate::runtime::subscriber().is_some() {
        let (plugin, text) = (&*record.plugin, crate::error::escaped(&record.text));
        return match record.level {
            Level::Info => tracing::info!(target: "ek_core", plugin, "{text}"),
            Level::Warn => tracing::warn!(target: "ek_core", plugin, "{text}"),
            Level::Error => tracing::error!(target: "ek_core", plugin, "{text}"),
        };
    }
    let _ = std::io::stderr().write_all(format!("{record}\n").as_bytes());
}
