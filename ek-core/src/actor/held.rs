//! An actor that takes no ordinary mail for now: it is at its limit of tasks, or must finish its work before a pause.

use std::future::poll_fn;
use std::time::Duration;

use super::inbox::{Inbox, Next};
use crate::mailbox::deadlock::{Wait, WakeOn, is_awaited_by_tasks};
use crate::mailbox::{Received, Wants};
use crate::routing::Router;
use crate::sources::Recurrence;
use crate::sync::Part;

/// How long it waits for the callback of a timer that the clock's thread is firing, which may yet be cancelled.
const TIMER_GRACE: Duration = Duration::from_millis(2);

impl Inbox {
    #[cold]
    pub(super) fn next_before_pause(&mut self) -> Next {
        let mailbox = &self.receiver.mailbox;
        let Router { watches, engine, .. } = &*self.context.wiring.router;
        let follows_chains = mailbox.pause_follows_chains();
        let has_due_timer = watches.fire_due(engine.clock.now(), |id, recurrence| {
            id == mailbox.id && (follows_chains || recurrence == Recurrence::Once)
        });
        let takes_any = self.takes_any_before_pause();
        match self.receiver.recv_before_pause(&mut self.envelope.mail, takes_any, has_due_timer) {
            Received::Mail => self.open(),
            Received::Held => Next::Held,
            Received::Paused => Next::Paused,
            _ => Next::Skip,
        }
    }

    /// Whether its tasks are waiting for it to handle other mail. What it did for that after `erase` would be erased too.
    fn takes_any_before_pause(&self) -> bool {
        let mailbox = &self.receiver.mailbox;
        mailbox.tasks() > 0 && !mailbox.is_to_be_erased() && is_awaited_by_tasks(mailbox.id)
    }

    /// Follows [`Next::Held`]. Waits until there may be something that it can take.
    pub(super) async fn released(&self) {
        let mailbox = &self.receiver.mailbox;
        match (mailbox.is_paused(), mailbox.tasks()) {
            (true, 0) => {
                let clock = mailbox.config.engine.own_clock();
                clock.timeout(TIMER_GRACE, self.work_before_pause()).await;
            }
            (true, _) => self.work_before_pause().await,
            // It was waiting for a due timer before a pause, which has been taken back.
            (false, 0) => {}
            (false, _) => self.urgent_mail().await,
        }
    }

    async fn work_before_pause(&self) {
        let wait = Wait::suspected(&self.receiver.mailbox, Part::Tasks);
        poll_fn(|cx| {
            wait.listen(WakeOn::AnyCycle, cx.waker());
            let takes_any = self.takes_any_before_pause();
            self.receiver.poll_mail(cx.waker(), Wants::BeforePause { takes_any })
        })
        .await;
    }

    async fn urgent_mail(&self) {
        let mut _wait = None;
        poll_fn(|cx| {
            let poll = self.receiver.poll_mail(cx.waker(), Wants::UrgentMail);
            _wait = poll.is_pending().then(|| self.wait_for_fewer_tasks());
            poll
        })
        .await;
    }

    pub(super) fn wait_for_fewer_tasks(&self) -> Option<Wait> {
        let mailbox = &self.receiver.mailbox;
        mailbox.is_at_task_limit().then(|| Wait::for_fewer_tasks(mailbox))
    }
}
