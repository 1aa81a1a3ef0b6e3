//! A child that is running, and one turn of talking to it.

use std::collections::HashMap;

use ek_core::{BoxError, Level, PluginContext};
use ek_wire::call::{Fault, Kind, Version};
use ek_wire::methods::Asker;
use ek_wire::{compose, json};
use serde_json::value::RawValue;

use super::supervised::{Alert, Supervised};
use crate::channel::{self, Broken, Channel, Line, Message, NO_NAME};
use crate::contract::{Failures, Hello, Outline, Providers, Publisher, Side, Terms};
use crate::program::Program;

const LEAST_LIMIT: usize = 4096;

pub(super) struct Connection {
    pub(super) child: Supervised,
    channel: Channel,
    line: Line,
    granted: Providers,
    publisher: Publisher,
    /// The askers whom the child will answer in a later turn, by its names for them.
    waiting: HashMap<String, Box<dyn Asker>>,
}

/// How the child has ended a turn.
pub(super) enum Ending {
    Answer(Result<Box<RawValue>, Fault>),
    Later(String),
}

impl Ending {
    /// For anything but a request.
    pub(super) fn answer(self) -> Result<Box<RawValue>, Fault> {
        match self {
            Self::Answer(answer) => answer,
            Self::Later(_) => Err(Fault::new(Kind::Failed, "only a request can be answered later")),
        }
    }
}

impl Connection {
    /// Starts the child, compares the contracts, and has it start its plugin.
    pub(super) fn open(
        ctx: &PluginContext,
        program: &Program,
        (terms, side): (Terms, &Side),
        alert: Alert,
    ) -> Result<Self, BoxError> {
        let (limit, outline) = (program.max_message_bytes, Outline::of(&terms));
        if limit < LEAST_LIMIT {
            return Err(format!("its `max_message_bytes` must be at least {LEAST_LIMIT}").into());
        }
        if program.call_timeout.is_some_and(|limit| limit.is_zero()) {
            return Err(
                "its `call_timeout` must be more than zero; leave it out for no limit".into()
            );
        }
        terms.check_names()?;
        json::check_size(program.settings.to_string().len(), limit)
            .map_err(|why| format!("its settings cannot cross: {why}"))?;
        let granted = terms.providers_in_host(ctx)?;
        let started = Supervised::start(program, ctx, alert);
        let (child, stream) =
            started.map_err(|error| format!("cannot run {:?}: {error}", program.command))?;
        ctx.on_abandon(child.killer("was still busy at the engine's deadline".into()));
        program.call_timeout.map_or(Ok(()), |limit| child.limit_calls(limit))?;
        let _limit = child.limit(program.start_timeout, "start")?;
        let (channel, line, waiting) =
            (Channel::new(stream, limit), Line::default(), HashMap::new());
        let publisher = Publisher::Host { echoes: true };
        let connection = Self { child, channel, line, granted, publisher, waiting };

        let (name, settings) = (ctx.name().to_owned(), program.settings.clone());
        let hello = compose::write(&Hello { v: Version, name, max_message_bytes: limit, settings });
        let (mut connection, reply) = connection.opening_turn(ctx, side, "hello", &hello)?;
        let theirs = serde_json::from_str(reply.get())
            .map_err(|error| format!("its process has answered `hello` wrongly: {error}"))?;
        outline.check_child(&theirs)?;
        connection.publisher = Publisher::Host { echoes: !theirs.hears_itself };
        let (connection, _) = connection.opening_turn(ctx, side, "start", b"null")?;
        Ok(connection)
    }

    /// A turn that the child must pass in order to start. Otherwise it is ended.
    fn opening_turn(
        mut self,
        ctx: &PluginContext,
        side: &Side,
        verb: &str,
        body: &[u8],
    ) -> Result<(Self, Box<RawValue>), String> {
        match self.turn(ctx, side, (verb, NO_NAME, body)).map(Ending::answer) {
            Ok(Ok(reply)) => Ok((self, reply)),
            Ok(Err(fault)) => {
                self.child.end(Some("did not start"));
                Err(format!("its process did not start: {}", ek_wire::brief(&fault.detail)))
            }
            Err(broken) => Err(self.fail(broken)),
        }
    }

    /// Sends a line, and does what the child asks for until it ends the turn.
    pub(super) fn turn(
        &mut self,
        ctx: &PluginContext,
        side: &Side,
        (verb, name, body): (&str, &str, &[u8]),
    ) -> Result<Ending, Broken> {
        self.channel.write(verb, name, body)?;
        loop {
            let message = self.channel.read(&mut self.line)?;
            let Message { name, body, .. } = message;
            let outcome = match message.verb {
                "answer" => return Ok(Ending::Answer(message.outcome()?.map(ToOwned::to_owned))),
                "later" => return Ok(Ending::Later(name.to_owned())),
                "late" => {
                    let outcome = message.outcome()?;
                    if let Some(asker) = self.waiting.remove(name) {
                        asker.answer(outcome);
                    }
                    continue;
                }
                // Until the contracts have been compared, it can reach nothing.
                _ if verb == "hello" => return Err(message.unexpected()),
                "close" => {
                    ctx.request_close();
                    continue;
                }
                "call" => {
                    let started =
                        self.granted.start(name, body, |timeout| timeout, self.channel.limit);
                    started.and_then(|started| started.call.wait())
                }
                "events" => {
                    let published = side.publish(ctx, self.publisher, name, body);
                    log_unpublished(ctx, &published);
                    published.and_then(Failures::into_reply)
                }
                _ => return Err(message.unexpected()),
            };
            self.channel
                .write("answer", NO_NAME, &channel::answer(outcome))
                .map_err(|_| Broken::Closed)?;
        }
    }

    pub(super) fn answer_later(&mut self, name: String, asker: Box<dyn Asker>) {
        // Sweeping only when the table would grow keeps both its size and the cost in proportion.
        if self.waiting.len() == self.waiting.capacity() {
            self.waiting.retain(|_, asker| asker.is_waiting());
            self.waiting.reserve(self.waiting.len());
        }
        self.waiting.insert(name, asker);
    }

    pub(super) fn owes_answers(&self) -> bool {
        self.waiting.values().any(|asker| asker.is_waiting())
    }

    /// Ends a child whose channel has broken. Returns what happened, which those who were waiting hear too.
    pub(super) fn fail(self, broken: Broken) -> String {
        let fault = match broken {
            Broken::Garbage(what) => Some(format!("sent {what}")),
            Broken::Unsent | Broken::Closed => None,
        };
        let reason = format!("its process {}", self.child.end(fault.as_deref()));
        for asker in self.waiting.into_values() {
            asker.answer(Err(Fault::new(Kind::Failed, &reason)));
        }
        reason
    }

    /// Has the child finish its work and exit.
    pub(super) fn close(
        mut self,
        ctx: &PluginContext,
        program: &Program,
        side: &Side,
    ) -> Result<(), BoxError> {
        self.child.mute();
        let _limit = self.child.limit(program.stop_timeout, "stop")?;
        match self.turn(ctx, side, ("stop", NO_NAME, b"null")).map(Ending::answer) {
            Ok(answer) => {
                drop(self.channel);
                let has_succeeded = self.child.wait();
                let fate = self.child.end(None);
                match answer {
                    Err(fault) => {
                        let detail = ek_wire::brief(&fault.detail);
                        Err(format!("its process did not stop cleanly: {detail}").into())
                    }
                    Ok(_) if has_succeeded => Ok(()),
                    Ok(_) => Err(format!("its process {fate}").into()),
                }
            }
            Err(broken) => Err(self.fail(broken).into()),
        }
    }
}

/// The child hears too, but may be in no state to say so.
fn log_unpublished(ctx: &PluginContext, published: &Result<Failures, Fault>) {
    let why = match published {
        Ok(failures) => failures.outcome().err().map(|error| error.to_string()),
        Err(fault) => Some(fault.detail.clone()),
    };
    if let Some(why) = why {
        ctx.log(Level::Error, format!("has events that were not published: {why}"));
    }
}
