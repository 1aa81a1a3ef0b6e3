//! Takes parcels from the stream, and acknowledges each once its events have been handled.
//!
//! The server hands out new parcels ahead of those that were lost on their way, and counts those that
//! have expired as acknowledged. So the receiver keeps its own place in the stream's numbers, fetches
//! any that it finds missing, and reports those that are gone.

use std::sync::Arc;

use async_nats::jetstream::stream::RawMessageErrorKind;
use async_nats::{Client, Message, Subject, jetstream};
use bytes::Bytes;
use ek_core::{BoxError, Broadcast, Level};
use futures_util::StreamExt;
use tokio::task::JoinSet;

use super::Stream;
use super::bookmark::{Bookmark, read_description};
use super::consumer::{Consumer, Info};
use super::pulls::Pulls;
use super::rounds::Rounds;
use crate::link::{Connection, Flag, Served, Work};
use crate::wire::{self, Parcel, Portable, Version};

pub(super) struct Receiver<T> {
    stream: Stream,
    name: String,
    consumer: String,
    stop: Flag,
    rounds: Rounds<T>,
    has_opened: bool,
    /// The stream's number for the last parcel that has been published whole, or is known to be gone.
    received: u64,
    /// What that was when the last round had been handled.
    handled: u64,
    /// The stream may have dropped events that no run has received, and only the next parcel can tell.
    is_unsure: bool,
}

pub(super) struct Open {
    client: Client,
    context: jetstream::Context,
    stream: jetstream::stream::Stream,
    consumer: Consumer,
    info: Info,
    pulls: Pulls,
    /// The stream's number for the last parcel that has been gone through on this connection.
    last: u64,
    /// The highest such number that the server has offered, and where to acknowledge it.
    to_acknowledge: Option<(u64, Subject)>,
    _answering_rivals: JoinSet<()>,
}

impl<T: Broadcast + Portable> Work for Receiver<T> {
    type Open = Open;

    async fn open(&mut self, client: &Client) -> Result<Open, BoxError> {
        let _answering_rivals = self.claim_name(client).await?;
        let (context, stream) = self.stream.open(client).await?;
        let consumer = Consumer::new(context.clone(), &self.stream.name, &self.consumer);
        let state = &stream.cached_info().state;
        let found = consumer.info().await?;
        let has_own_place =
            self.has_opened && found.is_some() && self.received <= state.last_sequence;
        let info = match found {
            Some(info) => info,
            None => consumer.create(state.first_sequence).await?,
        };
        if !has_own_place {
            self.resume(&info, state.first_sequence);
        }
        let subject = format!("{}.CONSUMER.MSG.NEXT.{}", self.stream.api(), consumer.path());
        let pulls =
            Pulls::new(client, subject, &info.config(), self.stream.settings.timeout).await?;
        let client = client.clone();
        Ok(Open {
            client,
            context,
            stream,
            consumer,
            info,
            pulls,
            last: 0,
            to_acknowledge: None,
            _answering_rivals,
        })
    }

    async fn serve(&mut self, connection: &Connection, mut open: Open) -> Result<Served, BoxError> {
        self.end_round(&mut open).await?;
        let gone = open.stream.cached_info().state.first_sequence.saturating_sub(1);
        open.last = open.info.ack_floor.stream_seq.max(gone);
        self.pass_over(open.last);
        let stop = self.stop.clone();
        loop {
            let mut next = tokio::select! {
                biased;
                () = stop.wait() => break,
                () = connection.replaced.wait() => return Ok(Served::Moved),
                next = open.pulls.next() => Some(next?),
            };
            while let Some(parcel) = next
                && self.take_offered(&mut open, parcel).await?
            {
                next = open.pulls.next_ready()?;
            }
            self.end_round(&mut open).await?;
        }
        self.leave_bookmark(open).await?;
        Ok(Served::Finished)
    }

    async fn wait(&mut self, _: &str) {
        self.stop.wait().await;
    }
}

impl<T: Broadcast + Portable> Receiver<T> {
    pub(super) fn new(stream: Stream, name: &str, stop: Flag) -> Result<Self, String> {
        Ok(Self {
            rounds: Rounds::new(stream.ctx.clone(), stop.clone()),
            stream,
            name: name.to_owned(),
            consumer: wire::label(name)?,
            stop,
            has_opened: false,
            received: 0,
            handled: 0,
            is_unsure: false,
        })
    }

    /// Two engines of one name would each acknowledge the other's events.
    async fn claim_name(&self, client: &Client) -> Result<JoinSet<()>, BoxError> {
        let subject = format!("{}.{}", self.stream.subject, wire::token(&self.name)?);
        let asking = async_nats::Request::new().timeout(Some(self.stream.settings.timeout / 2));
        if !self.has_opened
            && client
                .send_request(subject.clone(), asking)
                .await
                .is_ok_and(|it| it.payload == "here")
        {
            let name = &self.name;
            return Err(format!("another engine is receiving these events as {name:?}; each needs a `name` of its own").into());
        }
        let (mut rivals, client) = (client.subscribe(subject).await?, client.clone());
        let mut answering = JoinSet::new();
        answering.spawn(async move {
            while let Some(rival) = rivals.next().await {
                if let Some(to) = rival.reply {
                    let _ = client.publish(to, "here".into()).await;
                }
            }
        });
        Ok(answering)
    }

    /// Finds its place in a consumer that this run has not used. `first` is the stream's oldest message.
    fn resume(&mut self, info: &Info, first: u64) {
        let config = info.config();
        let deliveries = info.delivered.consumer_seq;
        let floor = match (config["opt_start_seq"].as_u64(), info.ack_floor.stream_seq) {
            (Some(start), floor) => floor.max(start.saturating_sub(1)),
            // There is no telling what the stream had when such a consumer was made.
            (None, 0) if deliveries == 0 => first.saturating_sub(1),
            (None, floor) => floor,
        };
        self.rounds.seen.resume(read_description(&config).unwrap_or_default());
        let mut known = None;
        if let Some(bookmark) = Bookmark::read(&config) {
            known = (bookmark.deliveries == deliveries).then_some(bookmark.received);
            self.rounds.seen.resume(bookmark.next);
        }
        self.received = known.unwrap_or(floor);
        self.handled = self.received;
        self.is_unsure = known.is_none() && deliveries > 0 && floor < first;
        self.has_opened = true;
    }

    /// It changes nothing else, and so reads the configuration anew. A deleted consumer stays so.
    async fn leave_bookmark(&self, mut open: Open) -> Result<(), BoxError> {
        open.pulls.stop().await?;
        let Some(info) = open.consumer.info().await? else { return Ok(()) };
        let bookmark = Bookmark {
            v: Version,
            received: self.handled,
            deliveries: info.delivered.consumer_seq,
            next: self.rounds.seen.latest(),
        };
        let mut config = info.config();
        bookmark.write(&mut config, open.client.is_server_compatible(2, 10, 0))?;
        open.consumer.configure(config).await.map(drop)
    }

    /// Notes that the stream no longer has what comes next, up to this number.
    fn pass_over(&mut self, gone: u64) {
        if gone > self.received {
            let (stream, first) = (&self.stream.name, self.received + 1);
            let text = format!(
                "{stream} dropped its messages {first} to {gone} before they were received"
            );
            self.stream.ctx.log(Level::Error, text);
            if self.handled == self.received {
                self.handled = gone;
            }
            self.received = gone;
            self.is_unsure = false;
        }
    }

    /// [`take`](Self::take), for a parcel that must be acknowledged.
    async fn take_offered(&mut self, open: &mut Open, message: Message) -> Result<bool, BoxError> {
        let parcel = jetstream::Message { message, context: open.context.clone() };
        let number = parcel.info()?.stream_sequence;
        if !self.take(open, number, &parcel.payload).await? {
            return Ok(false);
        }
        if open.to_acknowledge.as_ref().is_none_or(|(highest, _)| number >= *highest) {
            open.to_acknowledge = parcel.reply.clone().map(|to| (number, to));
        }
        Ok(true)
    }

    /// Publishes this parcel, after any that are missing before it. `false` if told to stop first.
    async fn take(&mut self, open: &mut Open, number: u64, body: &[u8]) -> Result<bool, BoxError> {
        while open.last < number {
            let (wanted, mut earlier) = (open.last + 1, None);
            if wanted < number {
                earlier = match open
                    .stream
                    .get_first_raw_message_by_subject(&self.stream.subject, wanted)
                    .await
                {
                    Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => None,
                    found => Some(found?).filter(|it| it.sequence < number),
                };
            }
            let (number, body) =
                earlier.as_ref().map_or((number, body), |it| (it.sequence, &it.payload));
            if number > wanted {
                self.pass_over(number - 1);
            }
            if !self.publish(open, number, body).await? {
                return Ok(false);
            }
            open.last = number;
            self.received = self.received.max(number);
        }
        Ok(true)
    }

    async fn publish(
        &mut self,
        open: &mut Open,
        number: u64,
        body: &[u8],
    ) -> Result<bool, BoxError> {
        let parcel = match Parcel::read(body) {
            Ok(parcel) if parcel.from.as_deref() == Some(&self.name) => return Ok(true),
            Ok(parcel) => parcel,
            Err(why) => {
                self.skipped("", number, &why);
                return Ok(true);
            }
        };
        let (origin, limit) =
            (Arc::<str>::from(parcel.origin), self.stream.settings.max_message_bytes);
        let next = self.rounds.seen.next(&origin);
        if std::mem::take(&mut self.is_unsure) && parcel.first > next {
            let (stream, last) = (&self.stream.name, parcel.first - 1);
            let events = format!("events {next} to {last} of the sender {origin}");
            let text = format!("{stream} may have dropped {events} before they were received");
            self.stream.ctx.log(Level::Warn, text);
        }
        for (at, event) in (parcel.first..).zip(parcel.events).filter(|(at, _)| *at >= next) {
            if self.rounds.is_full() {
                self.end_round(open).await?;
            }
            match wire::within_limit(event.get().len(), limit).and_then(|()| wire::decode(event)) {
                Ok(event) => {
                    if !self.rounds.publish(&origin, at, event).await? {
                        return Ok(false);
                    }
                }
                Err(why) => self.skipped("an event in ", number, &why),
            }
        }
        Ok(true)
    }

    fn skipped(&self, what: &str, number: u64, why: &str) {
        self.stream.ctx.log(
            Level::Error,
            format_args!("skipped {what}message {number} of {}: {why}", self.stream.name),
        );
    }

    async fn end_round(&mut self, open: &mut Open) -> Result<(), BoxError> {
        self.rounds.end().await.inspect_err(|_| self.received = self.handled)?;
        self.handled = self.received;
        if let Some((_, to)) = open.to_acknowledge.take() {
            // Confirmed, so that a close knows where it stands.
            open.client.request(to, Bytes::new()).await?;
        }
        Ok(())
    }
}
