//! Requests and notices from code that knows only ek-event. Their payloads are made of std's types.

use std::any::Any;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Wake, Waker};

use ek_event::EventData;

use super::attempt::Blocked;
use super::by_name::Query;
use super::directory::Directory;
use super::subscribers::count_loss;
use crate::error::{AskError, BoxError, SendError};
use crate::mailbox::{Admission, OnFull, Origin};
use crate::message::{Mail, Payload, RouteKind, TypeTag, oneshot};
use crate::sync::{drop_safely, lock};

/// A value that can be taken out of the `Arc` that an event keeps it in.
type Parcel = Mutex<Option<Box<dyn Any + Send>>>;
type ReplyTo = mpsc::Sender<Result<Box<dyn Any + Send>, BoxError>>;

/// Delivers the event `eReq.<target>`. If it has a way to answer, any error goes there too.
pub(super) fn request(
    directory: &Directory,
    target: &str,
    data: &EventData,
) -> Result<(), BoxError> {
    let (parcel, reply_to) = data.downcast_ref::<(Parcel, ReplyTo)>().ok_or(
        "its payload must be a `(Mutex<Option<Box<dyn Any + Send>>>, \
         mpsc::Sender<Result<Box<dyn Any + Send>, Box<dyn Error + Send + Sync>>>)`",
    )?;
    let value = take(parcel)?;
    let answer = oneshot::Receiver::new();
    let sender = answer.sender();
    if let Err(error) = deliver(directory, target, RouteKind::Request, value, Some(sender)) {
        let error = AskError::undelivered(error);
        let _ = reply_to.send(Err(error.clone().into()));
        return Err(error.into());
    }
    let target = target.to_owned();
    Arc::new(Forward { target, answer: Mutex::new(Some(answer)), reply_to: reply_to.clone() })
        .wake();
    Ok(())
}

/// Delivers the event `eTo.<target>`.
pub(super) fn notice(
    directory: &Directory,
    target: &str,
    data: &EventData,
) -> Result<(), BoxError> {
    let parcel = data
        .downcast_ref::<Parcel>()
        .ok_or("its payload must be a `Mutex<Option<Box<dyn Any + Send>>>`")?;
    Ok(deliver(directory, target, RouteKind::Notice, take(parcel)?, None)?)
}

fn take(parcel: &Parcel) -> Result<Box<dyn Any + Send>, &'static str> {
    lock(parcel).take().ok_or("its payload has already been taken")
}

/// The bus thread waits for no mailbox, so this overdraws.
fn deliver(
    directory: &Directory,
    target: &str,
    kind: RouteKind,
    value: Box<dyn Any + Send>,
    reply_to: Option<oneshot::Sender>,
) -> Result<(), SendError> {
    let payload = TypeTag { id: (*value).type_id(), name: "the type that was put on the bus" };
    let mut mail = Mail::new(0, value);
    mail.reply_to = reply_to;
    let outcome = directory.resolve(&Query { target, kind, payload, reply: None });
    let outcome = outcome.and_then(|(address, index)| {
        let route = &address.routes[index as usize];
        mail.set_route(index);
        if route.payload.id == TypeTag::of::<Box<dyn Any + Send>>().id {
            // The handler takes a box, and that is inside the one that carried it.
            let outer = Payload::take::<Box<dyn Any + Send>>(&mut mail.payload);
            let inner = outer.and_then(|it| it.downcast::<Box<dyn Any + Send>>().ok());
            mail.payload = inner.map(|it| Payload::new(*it));
        }
        let mailbox = &address.mailboxes[address.pick(index, None)];
        let admission = Admission {
            on_full: OnFull::Overdraw,
            has_priority: route.priority,
            origin: Origin::Bus,
        };
        let pushed = mailbox.push(&mut mail, admission);
        // The sender of a notice cannot be told.
        if let Err(refusal) = &pushed
            && reply_to.is_none()
        {
            count_loss(mailbox, refusal);
        }
        match pushed.map_err(|refusal| Blocked::by(mailbox, refusal)) {
            Ok(()) => Ok(()),
            Err(Blocked::Failed(error)) => Err(*error),
            Err(Blocked::Full(_)) => unreachable!("mail that overdraws finds no mailbox full"),
        }
    });
    drop_safely(mail);
    outcome
}

/// Passes an answer on when it comes. The oneshot keeps this alive, as its waker.
struct Forward {
    target: String,
    answer: Mutex<Option<oneshot::Receiver>>,
    reply_to: ReplyTo,
}

impl Wake for Forward {
    fn wake(self: Arc<Self>) {
        let waker = Waker::from(self.clone());
        let answered = lock(&self.answer).take_if(|answer| answer.poll(&waker).is_ready());
        let Some(mut answer) = answered.map(oneshot::Receiver::take) else { return };
        let outcome = match Payload::take::<oneshot::Failure>(&mut answer) {
            Some(failure) => Some(Err(failure.into_error(self.target.clone()).into())),
            None => answer.map(|reply| Ok(reply.into_any())),
        };
        // It is given back if the asker has gone.
        drop_safely(outcome.map(|outcome| self.reply_to.send(outcome)));
    }
}
