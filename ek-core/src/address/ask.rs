//! A request from its sending to its reply, whatever their types.

use std::task::{Poll, ready};

use super::delivery::Delivery;
use super::pause::How;
use crate::envelope::Payload;
use crate::envelope::slot::{Asker, Failure};
use crate::error::{AskError, Cause};

type Outcome = Result<(), Box<AskError>>;

pub(super) struct Ask {
    pub(super) delivery: Delivery,
    asker: Option<Asker>,
    accepted: bool,
}

impl Ask {
    #[inline(always)]
    pub(super) fn new(delivery: Delivery) -> Self {
        Self { delivery, asker: None, accepted: false }
    }

    /// On success the reply is in the empty `reply`. Never pending if `how` is [`How::Block`].
    #[inline(always)]
    pub(super) fn poll(&mut self, how: How<'_>, reply: &mut Option<Payload>) -> Poll<Outcome> {
        if !(self.accepted && self.asker.as_ref().is_some_and(Asker::is_answered)) {
            ready!(self.poll_answer(how))?;
        }
        Poll::Ready(self.collect(reply))
    }

    #[inline(never)]
    fn poll_answer(&mut self, how: How<'_>) -> Poll<Outcome> {
        let delivery = &mut self.delivery;
        let asker = match &mut self.asker {
            Some(asker) => asker,
            None => {
                assert!(!self.accepted, "an ask was polled after it had finished");
                let asker = Asker::new();
                delivery.mail.replier = Some(asker.replier());
                if let Some(timeout) = delivery.pause.timeout {
                    asker.replier().limit(timeout, None);
                }
                self.asker.insert(asker)
            }
        };
        if !self.accepted {
            if !delivery.offer_simply(matches!(how, How::Block)) {
                ready!(poll_accept(delivery, how))?;
            }
            self.accepted = true;
        }
        let (mailbox, pause) = delivery.accepted();
        let outcome = ready!(pause.poll_reply(asker, mailbox, how));
        if outcome.is_err() {
            // Finished, a call may live on inside a `join`, where it must not look like a wait.
            self.asker = None;
            delivery.spend();
        }
        Poll::Ready(outcome)
    }

    #[inline(never)]
    fn collect(&mut self, reply: &mut Option<Payload>) -> Outcome {
        if let Some(asker) = self.asker.take() {
            asker.collect(reply);
        }
        let outcome = match Payload::take(reply) {
            Some(failure) => Err(unanswered(&self.delivery, failure)),
            None => Ok(()),
        };
        self.delivery.spend();
        outcome
    }
}

#[inline(never)]
fn poll_accept(delivery: &mut Delivery, how: How<'_>) -> Poll<Outcome> {
    delivery.poll_accept(how).map_err(|error| AskError::undelivered(error).into())
}

#[cold]
fn unanswered(delivery: &Delivery, failure: Failure) -> Box<AskError> {
    let target = delivery.target_name();
    Box::new(match failure {
        Failure::Gone(cause) => AskError::TargetGone {
            target,
            delivered: !matches!(cause, Cause::Unreachable(_)),
            cause,
        },
        Failure::Mismatch { expected, found, delivered } => AskError::InvalidPayload {
            target,
            expected: expected.into(),
            found: found.into(),
            delivered,
        },
    })
}
