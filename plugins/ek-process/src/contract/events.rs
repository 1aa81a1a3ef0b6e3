//! A contract's events, with their types erased. They cross many to a line.

use std::any::type_name;

use ek_core::{
    BoxError, Broadcast, Envelope, Options, PluginContext, Route, SendCall, bridge::PartlyFailed,
};
use ek_wire::brief;
use ek_wire::call::Fault;
use ek_wire::json::{self, OVERHEAD, Portable};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::HANDLER_FAILED;

/// The most events in one line. That many are in flight if the child crashes.
pub(crate) const BATCH: usize = 256;

pub(super) struct EventType {
    pub(super) name: &'static str,
    pub(super) route: Route,
    pub(super) declare: fn(Options) -> Options,
    /// Turns a batch into the bodies of as few lines as will hold it.
    pub(super) pack: fn(&Envelope, usize, &mut Failures) -> Result<Vec<Packed>, BoxError>,
    pub(super) publish: fn(&PluginContext, Publisher, &[&RawValue]) -> Failures,
    pub(super) has_subscriber: fn(&PluginContext) -> bool,
}

/// A JSON array of events.
pub(crate) struct Packed {
    pub(crate) body: Vec<u8>,
    pub(crate) count: usize,
}

/// Which side publishes.
#[derive(Clone, Copy)]
pub(crate) enum Publisher {
    /// `echoes` is whether the child is to get back an event of a type that it also takes.
    Host { echoes: bool },
    /// It waits until the events have been handled, since they would not outlast a crash in a mailbox.
    Child,
}

/// The reply to a line of events.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Failures {
    failed: usize,
    /// Why the first did.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    detail: String,
}

impl Failures {
    pub(crate) fn add(&mut self, count: usize, why: impl ToString) {
        if self.failed == 0 && count > 0 {
            self.detail = brief(&why.to_string());
        }
        self.failed = self.failed.saturating_add(count);
    }

    /// Adds what the other side has answered for this many events.
    pub(crate) fn add_answer(&mut self, count: usize, answer: Result<Box<RawValue>, Fault>) {
        match answer.map(|reply| serde_json::from_str::<Self>(reply.get())) {
            Ok(Ok(theirs)) => self.add(theirs.failed.min(count), theirs.detail),
            Ok(Err(error)) => self.add(count, format!("the answer cannot be read: {error}")),
            Err(fault) => self.add(count, fault.detail),
        }
    }

    pub(crate) fn any(&self) -> bool {
        self.failed > 0
    }

    /// As the outcome of a batch handler.
    pub(crate) fn outcome(&self) -> Result<(), BoxError> {
        match self.failed {
            0 => Ok(()),
            failed => Err(PartlyFailed::new(failed, &self.detail).into()),
        }
    }
}

impl EventType {
    pub(super) fn of<T: Broadcast + Portable>(name: &'static str) -> Self {
        Self {
            name,
            route: Route::event::<T>(name).batch(BATCH),
            declare: Options::publishes::<T>,
            pack: pack::<T>,
            publish: publish::<T>,
            has_subscriber: |ctx| ctx.relay::<T>().is_some(),
        }
    }
}

fn pack<T: Broadcast + Portable>(
    mail: &Envelope,
    limit: usize,
    failures: &mut Failures,
) -> Result<Vec<Packed>, BoxError> {
    let (mut lines, mut one) = (Vec::<Packed>::new(), Vec::new());
    for event in mail.event_batch::<T>()? {
        one.clear();
        if let Err(why) =
            json::write(&*event, &mut one).and_then(|()| json::check_size(one.len(), limit))
        {
            failures.add(1, format!("the event cannot cross: {why}"));
            continue;
        }
        match lines.last_mut().filter(|line| line.body.len() + one.len() + OVERHEAD <= limit) {
            Some(line) => {
                line.body.push(b',');
                line.body.extend_from_slice(&one);
                line.count += 1;
            }
            None => lines.push(Packed { body: [b"[", &one[..]].concat(), count: 1 }),
        }
    }
    lines.iter_mut().for_each(|line| line.body.push(b']'));
    Ok(lines)
}

fn publish<T: Broadcast + Portable>(
    ctx: &PluginContext,
    publisher: Publisher,
    events: &[&RawValue],
) -> Failures {
    let mut failures = Failures::default();
    let mut publish_by = |call: &dyn Fn(T) -> Option<SendCall>| {
        for event in events {
            let event = json::read::<T>(event)
                .map_err(|why| format!("the event is no `{}`: {why}", type_name::<T>()));
            let call = event.and_then(|event| {
                call(event).ok_or_else(|| "no plugin takes the event".to_owned())
            });
            if let Err(why) = call.and_then(|call| call.send().map_err(|error| error.to_string())) {
                failures.add(1, why);
            }
        }
    };
    match publisher {
        Publisher::Host { echoes: true } => publish_by(&|event| ctx.publish_listed(event)),
        Publisher::Host { echoes: false } => publish_by(&|event| ctx.publish_to_others(event)),
        Publisher::Child => {
            let relay = ctx.relay::<T>();
            publish_by(&|event| Some(relay.as_ref()?.publish(event)));
            let Some(relay) = relay else { return failures };
            let unhandled = futures_executor::block_on(relay.finish());
            failures.add(relay.failed().min(events.len() as u64) as usize, HANDLER_FAILED);
            failures.add(unhandled.min(events.len() as u64) as usize, "its subscriber has stopped");
        }
    }
    failures
}
