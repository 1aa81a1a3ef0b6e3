//! The plugin that stands for a child process.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ek_core::{
    BoxError, Construct, Ctx, Dep, Envelope, Level, OnPanic, Options, Plugin, Route, Watch,
};
use ek_wire::call::{Fault, Kind};
use ek_wire::methods::Asker;

use super::connection::{Connection, Ending};
use crate::channel::{Broken, NO_NAME};
use crate::contract::{Contract, Outgoing, Side, conclude};
use crate::program::Program;

/// How soon a bell that has been put off is looked at again.
const BELL_PUT_OFF: Duration = Duration::from_millis(100);

/// A plugin that runs as a child process, under the contract `C`.
///
/// Give one to [`plugin_as`](ek_core::EngineBuilder::plugin_as), or have the file's `[[instances]]` make them with
/// [`source`](ek_core::EngineBuilder::source). Their `params` are then a [`Program`].
pub struct Process<C> {
    program: Program,
    side: Arc<Side>,
    /// `None` while it has no child.
    connection: Option<Connection>,
    /// Why a child has gone in a close. What that had yet to finish is lost, and the close must say so.
    crash: Option<String>,
    /// A callback is on its way, to give the child a turn.
    is_alerted: Arc<AtomicBool>,
    put_off: Option<Watch>,
    contract: PhantomData<fn() -> C>,
}

impl<C: Contract> Process<C> {
    /// One that runs this program when it starts.
    pub fn new(program: Program) -> Self {
        let side = Arc::new(Side::of_host(C::terms()));
        let (connection, crash, is_alerted, put_off) = Default::default();
        Self { program, side, connection, crash, is_alerted, put_off, contract: PhantomData }
    }

    fn connect(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        self.is_alerted = Arc::default();
        let (own, is_alerted) = (ctx.clone(), self.is_alerted.clone());
        let alert = move || {
            if !is_alerted.swap(true, SeqCst) {
                // That fails only once the plugin has stopped.
                let _ = own.after(Duration::ZERO, Self::give_turn);
            }
        };
        self.connection =
            Some(Connection::open(ctx, &self.program, (C::terms(), &self.side), Arc::new(alert))?);
        Ok(())
    }

    /// The child has rung its bell, or has exited.
    fn give_turn(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        let Some(connection) = &mut self.connection else { return Ok(()) };
        if ctx.is_closing() && !connection.owes_answers() && !connection.child.has_exited() {
            // A child that always has more to say must not keep a close from ending. It has a turn as it stops.
            if self.put_off.is_none() {
                self.put_off =
                    Some(ctx.every(BELL_PUT_OFF, |process, ctx, _| process.give_turn(ctx))?);
            }
            return Ok(());
        }
        if let Some(watch) = self.put_off.take() {
            watch.cancel();
        }
        self.is_alerted.store(false, SeqCst);
        match connection.turn(ctx, &self.side, ("poll", NO_NAME, b"null")) {
            Ok(_) => Ok(()),
            Err(broken) => self.crashed(ctx, broken, None),
        }
    }

    /// One turn, for mail. If the child turns out to have gone before, the mail has not run, and a new child gets it.
    fn turn(
        &mut self,
        ctx: &Ctx<Self>,
        line: (&str, &str, &[u8]),
        asker: &mut Option<Box<dyn Asker>>,
    ) -> Ending {
        let mut outcome = self.try_turn(ctx, line);
        if let Err(Broken::Unsent) = outcome
            && let Some(connection) = self.connection.take_if(|it| !it.child.was_killed())
        {
            let reason = connection.fail(Broken::Unsent);
            ctx.log(Level::Error, format!("starts again, since {reason}"));
            self.note_crash(ctx, &reason);
            if let Err(error) = self.connect(ctx) {
                self.give_up(ctx, Kind::Unavailable, error.to_string(), asker.take());
            }
            outcome = self.try_turn(ctx, line);
        }
        outcome.unwrap_or_else(|broken| self.crashed(ctx, broken, asker.take()))
    }

    fn try_turn(&mut self, ctx: &Ctx<Self>, line: (&str, &str, &[u8])) -> Result<Ending, Broken> {
        let connection = self.connection.as_mut().expect("it takes mail only while it has a child");
        let _timed = self.program.call_timeout.map(|_| connection.child.begin_call());
        connection.turn(ctx, &self.side, line)
    }

    fn crashed(&mut self, ctx: &Ctx<Self>, broken: Broken, asker: Option<Box<dyn Asker>>) -> ! {
        let reason = self.connection.take().expect("it has had a turn").fail(broken);
        self.give_up(ctx, Kind::Failed, reason, asker)
    }

    /// To the engine, the end of a child is a panic. So it is logged, counted and restarted as one.
    fn give_up(
        &mut self,
        ctx: &Ctx<Self>,
        kind: Kind,
        reason: String,
        asker: Option<Box<dyn Asker>>,
    ) -> ! {
        if let Some(asker) = asker {
            asker.answer(Err(Fault::new(kind, &reason)));
        }
        self.note_crash(ctx, &reason);
        std::panic::resume_unwind(Box::new(reason))
    }

    fn note_crash(&mut self, ctx: &Ctx<Self>, reason: &str) {
        if ctx.is_closing() {
            self.crash.get_or_insert_with(|| reason.to_owned());
        }
    }
}

impl<C: Contract> Plugin for Process<C> {
    fn name() -> &'static str {
        "process"
    }

    fn deps() -> Vec<Dep> {
        C::terms().deps_of_host()
    }

    fn routes() -> Vec<Route> {
        Side::of_host(C::terms()).routes()
    }

    fn options() -> Options {
        Side::of_host(C::terms())
            .options()
            .thread()
            .on_panic(OnPanic::RestartInPlace)
            .config::<Program>()
    }

    fn on_start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        if ctx.is_simulated() {
            return Err(
                "a child process cannot be simulated; give the simulation a fake in its place"
                    .into(),
            );
        }
        if cfg!(panic = "abort") {
            return Err("with `panic = \"abort\"`, a child's crash would end the host".into());
        }
        self.put_off = None;
        self.connect(ctx)
    }

    fn on_mail(&mut self, ctx: &Ctx<Self>, mail: &mut Envelope) -> Result<(), BoxError> {
        let side = self.side.clone();
        match side.open(ctx, mail, self.program.max_message_bytes)? {
            Outgoing::Events { name, lines, mut failures } => {
                for line in lines {
                    let answer = self.turn(ctx, ("events", name, &line.body), &mut None).answer();
                    failures.add_answer(line.count, answer);
                }
                failures.outcome()
            }
            Outgoing::Call { path, body, mut asker } => {
                match (self.turn(ctx, ("call", path, &body), &mut asker), asker) {
                    (Ending::Later(name), Some(asker)) => {
                        self.connection
                            .as_mut()
                            .expect("it has had a turn")
                            .answer_later(name, asker);
                        Ok(())
                    }
                    (ending, asker) => conclude(ending.answer(), asker),
                }
            }
        }
    }

    fn on_stop(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        let crash = match self.connection.take() {
            Some(connection) => {
                let crash = self.crash.take();
                connection.close(ctx, &self.program, &self.side)?;
                crash
            }
            // A restart may follow, and then the close has yet to hear.
            None => self.crash.clone(),
        };
        crash.map_or(Ok(()), |reason| {
            Err(format!("its child had crashed earlier in this stop: {reason}").into())
        })
    }
}

impl<C: Contract> Construct for Process<C> {
    async fn construct(ctx: &Ctx<Self>) -> Result<Self, BoxError> {
        Ok(Self::new(ctx.config()?))
    }
}

impl<C> fmt::Debug for Process<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Process").field(&self.program).finish()
    }
}
