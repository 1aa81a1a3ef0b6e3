//! The plugin that provides a service by passing each call to its [`Caller`].

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::Subject;
use ek_core::{BoxError, Ctx, Dep, Envelope, Options, Plugin, PluginContext, Route};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::caller::{Caller, Job, Waiter};
use super::{IN_FLIGHT, Remote};
use crate::Nats;
use crate::link::{Link, Thread};
use crate::wire::{self, Fault, Json, Kind, compose};
use ek_wire::methods::{Asker, Erased, Table};

const BETWEEN_TRIES: Duration = Duration::from_millis(20);

pub(crate) struct Import<S: ?Sized> {
    name: String,
    table: Table<S>,
    line: Option<Line>,
}

struct Line {
    /// By method, with its place in the table.
    subjects: HashMap<&'static str, (Subject, usize)>,
    jobs: mpsc::UnboundedSender<Job>,
    /// This is what bounds `jobs`.
    places: Arc<Semaphore>,
    thread: Thread,
    limit: usize,
    timeout: Duration,
    /// When notices first and last found no exporter, unless one has taken a notice since.
    outage: Option<(Instant, Instant)>,
    /// How many notices in a row have had no answer.
    unanswered: u32,
    lost_at_close: u64,
}

impl<S: ?Sized + Remote> Import<S> {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), table: Table::default(), line: None }
    }
}

impl<S: ?Sized + Remote> Plugin for Import<S> {
    fn name() -> &'static str {
        "import"
    }

    fn deps() -> Vec<Dep> {
        vec!["nats".into()]
    }

    fn routes() -> Vec<Route> {
        S::routes().into_iter().map(|route| route.batch(1).inline()).collect()
    }

    fn options() -> Options {
        // Its one task is the wait for a place, and it takes no mail meanwhile.
        Options::new().provides::<S>().tasks(1)
    }

    fn on_start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        let settings = Nats::settings_for(ctx)?;
        let subject = wire::subject(&settings, "call", &self.name)?;
        let places =
            wire::method_subjects(&self.table, &subject)?.into_iter().map(Subject::from).zip(0..);
        let subjects = self.table.all().map(|method| method.name()).zip(places).collect();
        let (jobs, taken) = mpsc::unbounded_channel();
        let link = Link::open(ctx, &settings, Caller::new(&self.name, &settings, taken)?)?;
        let (limit, places) = (link.limit(), Semaphore::new(IN_FLIGHT).into());
        // Not a producer, since the plugins that depend on this one may call it until they stop.
        let thread = link.spawn()?;
        let timeout = settings.timeout;
        self.line = Some(Line {
            subjects,
            jobs,
            places,
            thread,
            limit,
            timeout,
            outage: None,
            unanswered: 0,
            lost_at_close: 0,
        });
        Ok(())
    }

    async fn on_mail_async(
        &mut self,
        ctx: &Ctx<Self>,
        mail: &mut Envelope,
    ) -> Result<(), BoxError> {
        let line = self.line.as_mut().ok_or("it has not started")?;
        let (subject, at) = line.subjects[mail.route()].clone();
        let method = self.table.at(at);
        if method.is_request() {
            return line.ask(ctx, method, subject, mail);
        }
        // Each could take the whole timeout.
        let notified = match line.unanswered >= 2 && ctx.is_closing() {
            true => {
                Err("it was not sent, since the engine is closing and exporters are silent".into())
            }
            false => line.notify(method, subject, mail).await,
        };
        line.lost_at_close += u64::from(notified.is_err() && ctx.is_closing());
        notified
    }

    fn on_stop(&mut self, _: &Ctx<Self>) -> Result<(), BoxError> {
        let Some(Line { jobs, thread, lost_at_close, .. }) = self.line.take() else {
            return Ok(());
        };
        drop(jobs);
        thread.join()?;
        match lost_at_close {
            0 => Ok(()),
            lost => Err(format!("{lost} notices were not acknowledged during the close").into()),
        }
    }
}

impl Line {
    /// It may be running on the asker's thread.
    fn ask<S: ?Sized + Remote>(
        &self,
        ctx: &Ctx<Import<S>>,
        method: &dyn Erased<S>,
        subject: Subject,
        mail: &mut Envelope,
    ) -> Result<(), BoxError> {
        let asker = method.asker(mail)?;
        let args = match method.arguments(mail, self.limit) {
            Ok(args) => args,
            Err(why) => {
                asker.answer(Err(Fault::invalid("values that can cross", &why)));
                return Err(format!("the request cannot cross: {why}").into());
            }
        };
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            return self.send_request(ctx, subject, &args, asker, place);
        }
        ctx.task(self.places.clone().acquire_owned(), move |import, ctx, place| {
            let line = import.line.as_ref().ok_or("it has stopped")?;
            line.send_request(ctx, subject, &args, asker, place?)
        });
        Ok(())
    }

    fn send_request(
        &self,
        ctx: &PluginContext,
        subject: Subject,
        args: &Json,
        asker: Box<dyn Asker>,
        place: OwnedSemaphorePermit,
    ) -> Result<(), BoxError> {
        let body = compose::call(false, Some(asker.timeout_ms(ctx)), args);
        self.send(Job { subject, body, waiter: Waiter::Asker(asker, place) })
    }

    /// Waits for the acknowledgement, which keeps notices in order and makes a failure this mail's
    /// own. Only a notice that was certainly not taken is sent again.
    async fn notify<S: ?Sized>(
        &mut self,
        method: &dyn Erased<S>,
        subject: Subject,
        mail: &mut Envelope,
    ) -> Result<(), BoxError> {
        let args = method
            .arguments(mail, self.limit)
            .map_err(|why| format!("the notice cannot cross: {why}"))?;
        let body = compose::call(true, Some(self.timeout.as_millis() as u64 / 2), &args);
        self.outage.take_if(|(_, last)| last.elapsed() > self.timeout);
        loop {
            let ((tell, told), until) = (oneshot::channel(), Instant::now() + self.timeout);
            self.send(Job {
                subject: subject.clone(),
                body: body.clone(),
                waiter: Waiter::Notice(tell, until),
            })?;
            let outcome = told.await;
            self.unanswered = if outcome.is_ok() { 0 } else { self.unanswered.saturating_add(1) };
            let outcome = outcome.map_err(|_| {
                format!(
                    "no exporter acknowledged it within {:?}, though one may have it",
                    self.timeout
                )
            })?;
            let Err(Fault { kind, detail, expected }) = outcome else {
                self.outage = None;
                return Ok(());
            };
            match kind {
                Kind::Busy => self.outage = None,
                Kind::Unavailable => {
                    let (now, first) = (Instant::now(), self.outage.map(|(first, _)| first));
                    self.outage = Some((first.unwrap_or(now), now));
                    if first.is_some_and(|first| now - first >= self.timeout) {
                        return Err(format!("it was not delivered: {detail}").into());
                    }
                }
                Kind::Invalid => {
                    let (theirs, ours) = (expected.unwrap_or_default(), method.signature());
                    return Err(
                        format!("the exporter deals in {theirs}, not {ours}: {detail}").into()
                    );
                }
                Kind::Timeout | Kind::Failed => {
                    return Err(format!("it may not have been delivered: {detail}").into());
                }
            }
            std::thread::sleep(BETWEEN_TRIES);
        }
    }

    fn send(&self, job: Job) -> Result<(), BoxError> {
        self.jobs.send(job).map_err(|_| "its thread has ended".into())
    }
}
