//! How an exporter leaves its queue group without losing a call.
//!
//! A node drops a call that arrives from another node after its last exporter has gone, and tells
//! nobody. So on a cluster the importers are asked to hold their calls for a moment. Each one's answer
//! travels behind its earlier calls, and the word that frees it travels behind the unsubscription.

use std::collections::HashSet;
use std::future::ready;
use std::pin::pin;
use std::time::Duration;

use async_nats::{Client, Message, Subscriber};
use ek_core::BoxError;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::sleep;

use crate::link::fence;
use crate::wire::{self, Leaving, Step, Version};

/// What the last part of a subject for importers' answers begins with. No method's does.
pub(super) const ANSWER_MARK: &str = "~";

/// How long importers have to be counted.
fn time_to_count(timeout: Duration) -> Duration {
    timeout / 20
}

/// How long importers hold their calls for an exporter that says no more.
pub(super) fn longest_hold(timeout: Duration) -> Duration {
    timeout / 5
}

pub(super) struct Departure {
    pub(super) client: Client,
    /// The subject of the service's calls, without a method.
    pub(super) service: String,
    pub(super) timeout: Duration,
    /// Whether calls can be served while importers are counted. If not, they hold for all that time.
    pub(super) can_serve: bool,
}

impl Departure {
    /// Ends the subscription, and passes on every call that it still gets.
    pub(super) async fn run(
        self,
        mut calls: Subscriber,
        stragglers: UnboundedSender<Message>,
    ) -> Result<(), BoxError> {
        let is_on_cluster = self.client.server_info().cluster.is_some();
        // Importers may publish to a service's subjects, and perhaps to no others.
        let id = self.client.new_inbox().replace("_INBOX.", ANSWER_MARK);
        let answer_to = format!("{}.{id}", self.service);
        if is_on_cluster {
            let mut held = pin!(self.hold_importers(&answer_to));
            loop {
                tokio::select! {
                    biased;
                    held = &mut held => break held?,
                    Some(call) = calls.next() => stragglers.send(call)?,
                }
            }
        }
        // `unsubscribe` and `drain` both drop the calls that are on their way. The server reads a
        // count of over nine digits as none and unsubscribes now, while the client listens on.
        calls.unsubscribe_after(u64::MAX).await?;
        if is_on_cluster {
            self.say(Step::Left, &answer_to).await?;
        }
        fence(&self.client).await?;
        while let Some(Some(call)) = tokio::task::unconstrained(calls.next()).now_or_never() {
            stragglers.send(call)?;
        }
        Ok(())
    }

    async fn hold_importers(&self, answer_to: &str) -> Result<(), BoxError> {
        let answers = self.client.subscribe(answer_to.to_owned()).await?;
        let mut answers =
            answers.filter_map(|it| ready(serde_json::from_slice::<Leaving>(&it.payload).ok()));
        self.say(if self.can_serve { Step::Count } else { Step::Hold }, answer_to).await?;
        let counting = answers.by_ref().take_until(sleep(time_to_count(self.timeout)));
        let mut awaited: HashSet<_> = counting.map(|it| it.from).collect().await;
        if !self.can_serve {
            return Ok(());
        }
        self.say(Step::Hold, answer_to).await?;
        // One may have gone since.
        let patience = sleep(2 * time_to_count(self.timeout));
        let mut holding =
            pin!(answers.filter(|it| ready(it.step == Step::Hold)).take_until(patience));
        while !awaited.is_empty()
            && let Some(answer) = holding.next().await
        {
            awaited.remove(&answer.from);
        }
        Ok(())
    }

    async fn say(&self, step: Step, answer_to: &str) -> Result<(), BoxError> {
        let (subject, body) =
            (wire::leaving_subject(&self.service), Leaving { v: Version, step, from: None });
        Ok(self
            .client
            .publish_with_reply(subject, answer_to.to_owned(), wire::write(&body))
            .await?)
    }
}
