//! The plugin that takes the log's place in a test, and keeps what is published.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ek_event::EventData;

use crate::message::LOG_TOPIC;
use crate::plugin::StopHook;
use crate::sync::lock;
use crate::{BoxError, Ctx, DeadLetter, Envelope, LogRecord, Plugin, Route};

/// It sorts before all others, so that it starts first.
pub(super) const NAME: &str = "A-test";

#[derive(Default)]
pub(super) struct Record {
    pub(super) events: Mutex<Vec<EventData>>,
    /// By stub method, for each that a fake expects.
    pub(super) calls: Mutex<HashMap<TypeId, Vec<Box<dyn Any + Send>>>>,
    pub(super) failures: Mutex<Vec<String>>,
    listens: AtomicBool,
    pub(super) started: AtomicBool,
}

impl Record {
    /// Whether the test is free to move time, being in neither the start nor the close.
    pub(super) fn is_running(&self, ctx: &crate::PluginContext) -> bool {
        self.started.load(Relaxed) && !ctx.is_closing()
    }

    pub(super) fn listens(&self) -> bool {
        self.listens.load(Relaxed)
    }
}

pub(super) struct Recorder<P>(Arc<Record>, PhantomData<fn() -> P>);

impl<P> Recorder<P> {
    pub(super) fn new(record: &Arc<Record>) -> Self {
        Self(record.clone(), PhantomData)
    }
}

impl<P: Plugin> Plugin for Recorder<P> {
    fn name() -> &'static str {
        NAME
    }

    const __STOP_HOOK: StopHook = StopHook::None;

    fn routes() -> Vec<Route> {
        let published = P::options()
            .publishes
            .into_iter()
            .map(|payload| Route { payload, ..Route::event::<()>("keep") });
        let own = [
            Route::topic::<LogRecord>("log", LOG_TOPIC),
            Route::event::<DeadLetter>("dead"),
            Route::request::<String, ()>("listen"),
            Route::topic::<()>("keep", ""),
        ];
        own.into_iter().chain(published).collect()
    }

    fn on_mail(&mut self, ctx: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
        match mail.route() {
            "log" => {
                let Ok(record) = mail.event::<LogRecord>() else { return Ok(()) };
                // The test harness captures this macro's output, and no other.
                eprintln!("{record}");
                lock(&self.0.failures).extend(record.is_fault().then(|| record.to_string()));
            }
            "dead" => {
                let DeadLetter { target, route, reason, .. } = mail.event()?;
                lock(&self.0.failures)
                    .push(format!("a dead letter for `{target}.{route}`: {reason}"));
            }
            "listen" => {
                self.0.listens.store(true, Relaxed);
                ctx.subscribe(&mail.take::<String>()?)?;
                mail.reply(())?;
            }
            _ => lock(&self.0.events).extend(mail.mail.event().map(|event| event.data.clone())),
        }
        Ok(())
    }
}
