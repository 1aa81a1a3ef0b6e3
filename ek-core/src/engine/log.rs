//! The built-in subscriber to `eLog`.

use std::io::Write;

use crate::address::{LOG_TOPIC, LogRecord, escaped};
use crate::envelope::{Envelope, Route};
use crate::error::BoxError;
use crate::plugin::{Ctx, Plugin};

/// Prints `eLog` to standard error, a line for each [`LogRecord`], `String` or `&'static str`.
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

    fn routes() -> Vec<Route> {
        vec![Route::topic::<LogRecord>("print", LOG_TOPIC)]
    }

    /// Never fails: a failure would be logged, and come back here.
    fn on_mail(&mut self, _: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
        let line = match mail.event::<LogRecord>() {
            Ok(record) if record.claim() => format!("{record}\n"),
            Ok(_) => return Ok(()),
            Err(_) => {
                let text = mail
                    .event::<String>()
                    .map(String::as_str)
                    .or_else(|_| mail.event::<&str>().copied());
                format!(
                    "INFO {LOG_TOPIC}: {}\n",
                    escaped(text.unwrap_or("(a payload that is not text)"))
                )
            }
        };
        let _ = std::io::stderr().write_all(line.as_bytes());
        Ok(())
    }
}
