//! Events, through a JetStream stream for each name.

mod bookmark;
mod consumer;
mod outbox;
mod pulls;
mod receiver;
mod rounds;
mod seen;
mod sender;
mod stream;

use std::marker::PhantomData;
use std::sync::Arc;

use ek_core::{BoxError, Broadcast, Ctx, Dep, Envelope, Options, Plugin, Route};

use crate::link::{Flag, Link, Thread};
use crate::{Nats, Portable, wire};
use outbox::Outbox;
use receiver::Receiver;
use sender::Sender;
use stream::Stream;

/// One plugin does both, since what a plugin relays does not come back to it.
pub(crate) struct Events<T, const SENDS: bool, const RECEIVES: bool> {
    name: String,
    sending: Option<Sending>,
    event: PhantomData<fn(T)>,
}

struct Sending {
    outbox: Arc<Outbox>,
    limit: usize,
    thread: Thread,
}

impl<T, const SENDS: bool, const RECEIVES: bool> Events<T, SENDS, RECEIVES> {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), sending: None, event: PhantomData }
    }
}

impl<T, const SENDS: bool, const RECEIVES: bool> Plugin for Events<T, SENDS, RECEIVES>
where
    T: Broadcast + Portable,
{
    fn name() -> &'static str {
        "events"
    }

    fn deps() -> Vec<Dep> {
        vec!["nats".into()]
    }

    fn routes() -> Vec<Route> {
        SENDS.then(|| Route::event::<T>("send")).into_iter().collect()
    }

    fn options() -> Options {
        if RECEIVES { Options::new().publishes::<T>() } else { Options::new() }
    }

    fn on_start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        let settings = Nats::settings_for(ctx)?;
        let stream = Stream::new(ctx, &settings, &self.name)?;
        let own_name = settings.name.clone().filter(|_| RECEIVES);
        if RECEIVES {
            let name = own_name.as_deref().ok_or(
                "an engine that receives events needs a `name` of its own in `[plugins.nats]`",
            )?;
            let stop = Flag::default();
            let receiver = Receiver::<T>::new(stream.clone(), name, stop.clone())?;
            Link::open(ctx, &settings, receiver)?.produce(ctx, stop);
        }
        if SENDS {
            let outbox = Arc::new(Outbox::new(settings.timeout));
            let link = Link::open(ctx, &settings, Sender::new(stream, own_name, outbox.clone()))?;
            let limit = settings.max_message_bytes;
            // Not a producer, since others may publish until they stop.
            let thread = link.spawn()?;
            self.sending = Some(Sending { outbox, limit, thread });
        }
        Ok(())
    }

    fn on_mail(&mut self, ctx: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
        let Sending { outbox, limit, .. } = self.sending.as_ref().ok_or("it does not send")?;
        wire::Json::of(mail.event::<T>()?, *limit)
            .and_then(|event| outbox.push(event, || ctx.is_closing()))
            .map_err(|why| format!("the event cannot cross: {why}").into())
    }

    fn on_stop(&mut self, _: &Ctx<Self>) -> Result<(), BoxError> {
        let Some(Sending { outbox, thread, .. }) = self.sending.take() else { return Ok(()) };
        let closed = outbox.close();
        thread.join()?;
        Ok(closed?)
    }
}
