//! An engine's life as a child: the greeting, one turn after another, and the stop.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::Builder;
use std::time::Duration;

use ek_core::{BoxError, EngineBuilder, MainEngine, PluginState};
use ek_wire::call::{self, Fault, Kind};
use ek_wire::json::Json;
use ek_wire::methods::Outcome;
use futures_channel::mpsc::UnboundedSender;
use serde_json::{Value, json};

use super::late::{self, Late};
use super::plugin::{self, Flush, Host, Reason, Shared};
use super::turns::Turns;
use crate::channel::{Broken, Line, Message, NO_NAME};
use crate::contract::{
    BATCH, Contract, Failures, Hello, Outline, Providers, Publisher, Side, Started,
};

/// Makes a program one that a host can run.
pub trait AsChild {
    /// Starts the engine and serves the host, until that tells it to stop. Call it from `main`, in place of `run`.
    ///
    /// The engine gets a plugin named `host`, which provides the services that the contract `uses`, publishes the
    /// events that it `takes`, and subscribes to those that it `publishes`.
    ///
    /// # Errors
    /// If no host has started this process, the engine does not start, or its close loses work.
    fn run_as_child<C: Contract>(self) -> Result<(), BoxError>;
}

impl AsChild for EngineBuilder {
    fn run_as_child<C: Contract>(self) -> Result<(), BoxError> {
        let no_host = |error| format!("this program is a plugin, for a host to start: {error}");
        let (turns, line) = (Turns::connect().map_err(no_host)?, &mut Line::default());
        let hello = greet::<C>(&turns, line).map_err(no_host)?;
        expect(&turns, "start", line)?;
        turns.speak(|channel| channel.limit = hello.max_message_bytes);
        let (side, limit) = (Side::of_child(C::terms()), hello.max_message_bytes);
        let (end, ended) = mpsc::channel();
        let shared = Arc::new(Shared { turns, side, limit, ctx: OnceLock::new(), end });
        let started = start::<C>(self, &hello.settings, &shared);
        shared.turns.answer(outcome_of(&started)).map_err(io::Error::from)?;
        let (engine, providers) = started?;

        let (late, late_thread) = late::start(shared.clone())?;
        let server = Server { shared: shared.clone(), engine: engine.clone(), providers, late };
        Builder::new().name("ek-host".into()).spawn(move || server.run())?;
        let is_ending = pass_on_close_request(&engine, shared.clone())?;

        let reason = ended.recv()?;
        is_ending.store(true, SeqCst);
        let closed = engine.close().map_err(BoxError::from);
        match reason {
            Reason::Quarantine(why) => Err(why.into()),
            Reason::Stop => {
                let _ = late_thread.join();
                shared.turns.answer(outcome_of(&closed)).map_err(io::Error::from)?;
                closed
            }
        }
    }
}

/// A plugin that asks for a close means the whole program, as it would in the host. Returns a flag that ends this.
fn pass_on_close_request(engine: &MainEngine, shared: Arc<Shared>) -> io::Result<Arc<AtomicBool>> {
    let (request, is_ending) = (engine.close_request(), Arc::new(AtomicBool::new(false)));
    let flag = is_ending.clone();
    Builder::new().name("ek-close".into()).spawn(move || {
        let _ = request.channel().recv();
        if !is_ending.load(SeqCst) {
            // If the host has gone, the thread that reads is about to learn that.
            let _ = shared.turns.speak(|channel| channel.write("close", NO_NAME, b"null"));
        }
    })?;
    Ok(flag)
}

fn expect<'a>(turns: &Turns, verb: &str, line: &'a mut Line) -> io::Result<&'a [u8]> {
    let message = turns.begin(line)?;
    if message.verb == verb { Ok(message.body) } else { Err(message.unexpected().into()) }
}

fn greet<C: Contract>(turns: &Turns, line: &mut Line) -> io::Result<Hello> {
    let hello = call::read::<Hello>(expect(turns, "hello", line)?, usize::MAX);
    let outline = hello
        .as_ref()
        .map_err(Clone::clone)
        .and_then(|_| Json::of(&Outline::of(&C::terms()), usize::MAX));
    turns.answer(outline.map_err(|why| Fault::new(Kind::Invalid, why)))?;
    hello.map_err(io::Error::other)
}

fn start<C: Contract>(
    mut builder: EngineBuilder,
    settings: &Value,
    shared: &Arc<Shared>,
) -> Result<(MainEngine, Providers), BoxError> {
    if !settings.is_null() {
        let text = toml::to_string(&json!({ "plugins": settings }));
        builder = builder.config_text(
            "its settings",
            &text.map_err(|error| format!("its settings are not TOML: {error}"))?,
        );
    }
    // Whatever waits there, a close has to drain on top of the host's own mailboxes.
    let engine = builder.plugin(Host::<C>::new(shared)).mailbox(plugin::NAME, BATCH).start()?;
    shared.side.check_subscribers(shared.ctx.get().expect("the engine has started"))?;
    let providers = C::terms().providers_in_child(&engine)?;
    Ok((engine, providers))
}

fn outcome_of<T>(result: &Result<T, BoxError>) -> Outcome {
    result.as_ref().map(|_| Json::null()).map_err(|error| Fault::new(Kind::Failed, error))
}

struct Server {
    shared: Arc<Shared>,
    engine: MainEngine,
    providers: Providers,
    late: UnboundedSender<Late>,
}

impl Server {
    /// Takes turns until there is a reason to end. That turn lasts until the engine has closed, so the host keeps
    /// the rest of its mail.
    fn run(self) {
        match self.take_turns() {
            Ok(reason) => drop(self.shared.end.send(reason)),
            Err(broken) => {
                eprintln!("{}", io::Error::from(broken));
                std::process::exit(1);
            }
        }
    }

    fn take_turns(&self) -> Result<Reason, Broken> {
        let Shared { turns, side, limit, ctx, .. } = &*self.shared;
        let (ctx, mut line) = (ctx.get().expect("the engine has started"), Line::default());
        for number in 0u64.. {
            let message @ Message { name, body, .. } = turns.begin(&mut line)?;
            let mut has_failed = false;
            let outcome = match message.verb {
                "stop" => break,
                "poll" => Ok(Json::null()),
                "events" => {
                    let published = side.publish(ctx, Publisher::Child, name, body);
                    has_failed = published.as_ref().is_ok_and(Failures::any);
                    published.and_then(Failures::into_reply)
                }
                // However long it takes, the host's other mail must stay with the host meanwhile.
                "call" => match self.providers.start(name, body, |_| Some(Duration::MAX), *limit) {
                    Err(fault) => Err(fault),
                    Ok(notice @ Started { is_request: false, .. }) => notice.send_and_see_through(),
                    Ok(Started { mut call, timeout, .. }) => {
                        match late::wait_unless_handed_on(&mut *call) {
                            Some(outcome) => outcome,
                            None => {
                                let (name, timeout) =
                                    (number.to_string(), timeout.unwrap_or(Duration::MAX));
                                self.flush();
                                turns.end_with("later", &name, b"null")?;
                                let _ = self.late.unbounded_send(Late { name, call, timeout });
                                continue;
                            }
                        }
                    }
                },
                _ => return Err(message.unexpected()),
            };
            if (has_failed || outcome.is_err())
                && let Some(reason) = self.quarantine()
            {
                return Ok(reason);
            }
            self.flush();
            turns.answer(outcome)?;
        }
        Ok(Reason::Stop)
    }

    /// The `host` plugin hears of one too, but that may be later.
    fn quarantine(&self) -> Option<Reason> {
        let is_down = |state| matches!(state, PluginState::Quarantined | PluginState::Exited);
        let plugin = self.engine.stats().plugins.into_iter().find(|it| is_down(it.state))?;
        Some(Reason::Quarantine(format!("`{}` takes no mail", plugin.name)))
    }

    /// Lets what the handlers have sent reach the host within this turn.
    fn flush(&self) {
        if self.shared.side.sends() {
            // It fails only in a close, which sends the rest by itself.
            let _ = self.engine.ask::<()>(plugin::NAME, Flush).timeout(Duration::MAX).wait();
        }
    }
}
