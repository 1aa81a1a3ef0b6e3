//! The plugin that stands for the host, in a child's engine.

use std::io;
use std::marker::PhantomData;
use std::sync::{Arc, OnceLock, mpsc};

use ek_core::reactor::Signal;
use ek_core::{BoxError, Ctx, Envelope, Options, Plugin, PluginContext, PluginEvent, Route};
use ek_wire::call::{Fault, Kind};

use super::turns::Turns;
use crate::contract::{Contract, Outgoing, Side, conclude};

pub(super) const NAME: &str = "host";

/// A request that is answered once all the mail before it has gone to the host.
pub(super) struct Flush;

/// The names of its own routes, which no method can have.
const FLUSH: &str = "a flush";
const QUARANTINE: &str = "a quarantine";
const SIGNAL: &str = "a signal";

/// What the plugin shares with the thread that serves the host.
pub(super) struct Shared {
    pub(super) turns: Turns,
    pub(super) side: Side,
    pub(super) limit: usize,
    pub(super) ctx: OnceLock<PluginContext>,
    pub(super) end: mpsc::Sender<Reason>,
}

/// Why the child is to end.
pub(super) enum Reason {
    /// The host has said so, and waits for an answer.
    Stop,
    /// One of its plugins takes no more mail.
    Quarantine(String),
}

pub(super) struct Host<C>(Arc<Shared>, PhantomData<fn() -> C>);

impl<C> Host<C> {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        Self(shared.clone(), PhantomData)
    }
}

impl<C: Contract> Plugin for Host<C> {
    fn name() -> &'static str {
        NAME
    }

    fn routes() -> Vec<Route> {
        let own = [
            Route::request::<Flush, ()>(FLUSH).inline(),
            Route::topic::<PluginEvent>(QUARANTINE, "ePlugQDown"),
            Route::signals(SIGNAL, &[Signal::SIGINT, Signal::SIGTERM]),
        ];
        Side::of_child(C::terms()).routes().into_iter().chain(own).collect()
    }

    fn options() -> Options {
        Side::of_child(C::terms()).options()
    }

    fn on_start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        self.0.ctx.get_or_init(|| PluginContext::clone(ctx));
        Ok(())
    }

    fn on_mail(&mut self, ctx: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
        let Shared { turns, side, limit, end, .. } = &*self.0;
        let ask = |verb, name, body: &[u8]| {
            let answer = turns.speak(|channel| channel.ask(verb, name, body));
            answer.unwrap_or_else(|broken| Err(Fault::new(Kind::Failed, io::Error::from(broken))))
        };
        match mail.route() {
            FLUSH => mail.reply(()),
            // A service manager sends one to every process. The host gets it too, and stops this one in its turn.
            SIGNAL => Ok(()),
            // Only the host could tell its askers why, or bring it back. So the whole process starts again.
            QUARANTINE => {
                let PluginEvent { name, cause, .. } = mail.event()?;
                let cause = cause.as_ref().map(ToString::to_string).unwrap_or_default();
                let _ = end.send(Reason::Quarantine(format!("`{name}` takes no mail: {cause}")));
                Ok(())
            }
            _ => match side.open(ctx, mail, *limit)? {
                Outgoing::Call { path, body, asker } => conclude(ask("call", path, &body), asker),
                Outgoing::Events { name, lines, mut failures } => {
                    for line in lines {
                        failures.add_answer(line.count, ask("events", name, &line.body));
                    }
                    failures.outcome()
                }
            },
        }
    }
}
