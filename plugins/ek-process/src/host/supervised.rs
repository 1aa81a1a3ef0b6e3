//! One child process, from its start until it has been reaped, with the threads that watch it.

use std::io::{self, Read};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Weak, mpsc};
use std::thread::Builder;
use std::time::{Duration, Instant};

use ek_core::{Level, PluginContext};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::output::{self, LastWords};
use crate::program::Program;
use crate::sys::{self, Group, Stream};

/// How long a child that is done has to exit, and then how long its output has to end.
const GRACE: Duration = Duration::from_secs(1);

/// Called when the child rings its bell, and when it has exited.
pub(super) type Alert = Arc<dyn Fn() + Send + Sync>;

/// Dropping it kills the child.
pub(super) struct Supervised(Arc<Shared>);

struct Shared {
    group: Group,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    exit: Option<io::Result<ExitStatus>>,
    /// Why the host has killed it, if it has.
    killed_for: Option<String>,
    /// When the call in hand began, if calls have a time limit.
    call_began: Option<Instant>,
    last_words: LastWords,
    open_outputs: usize,
    is_dropped: bool,
    /// `None` once nobody is to hear.
    alert: Option<Alert>,
}

/// The child is killed if this is kept for too long.
pub(super) struct TimeLimit {
    _cancel: mpsc::Sender<()>,
}

/// A call is in hand until this is dropped.
pub(super) struct Call(Arc<Shared>);

impl Drop for Call {
    fn drop(&mut self) {
        self.0.state.lock().call_began = None;
    }
}

impl Supervised {
    pub(super) fn start(
        program: &Program,
        ctx: &PluginContext,
        alert: Alert,
    ) -> io::Result<(Self, Stream)> {
        let mut command = Command::new(&program.command);
        command
            .args(&program.args)
            .envs(&program.env)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let (tell, started) = mpsc::channel();
        Builder::new().name("ek-child".into()).spawn(move || {
            let (mut child, group, stream) = match sys::spawn(command) {
                Ok(spawned) => spawned,
                Err(error) => return drop(tell.send(Err(error))),
            };
            let state = Mutex::new(State { alert: Some(alert), ..State::default() });
            let shared = Arc::new(Shared { group, state, changed: Condvar::new() });
            let outputs = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
            drop(tell.send(Ok((Self(shared.clone()), stream, outputs))));
            let exit = shared.group.wait(&mut child);
            shared.change(|state| state.exit = Some(exit));
            shared.alert();
            // Something that has left its group may have its end of the stream. What it has sent is read first.
            drop(shared.wait_for(|state| state.is_dropped));
            shared.group.hang_up();
        })?;
        let (child, stream, (stdout, stderr)) = started.recv().map_err(io::Error::other)??;
        child.log(stdout, Level::Info, ctx)?;
        child.log(stderr, Level::Warn, ctx)?;
        Ok((child, stream))
    }

    fn log(
        &self,
        output: impl Read + Send + 'static,
        level: Level,
        ctx: &PluginContext,
    ) -> io::Result<()> {
        let (shared, ctx) = (self.0.clone(), ctx.clone());
        let mut state = self.0.state.lock();
        Builder::new().name("ek-child-output".into()).spawn(move || {
            let line = |line: &str| {
                ctx.log(level, line);
                if level == Level::Warn {
                    shared.state.lock().last_words.add(line);
                }
            };
            output::read(output, line, || shared.alert());
            shared.change(|state| state.open_outputs -= 1);
        })?;
        state.open_outputs += 1;
        Ok(())
    }

    pub(super) fn has_exited(&self) -> bool {
        self.0.state.lock().exit.is_some()
    }

    pub(super) fn was_killed(&self) -> bool {
        self.0.state.lock().killed_for.is_some()
    }

    /// Ends the stream, and waits for the child to exit. Returns whether it has succeeded.
    pub(super) fn wait(&self) -> bool {
        self.0.group.hang_up();
        let mut state = self.0.state.lock();
        self.0.changed.wait_while(&mut state, |state| state.exit.is_none());
        matches!(state.exit, Some(Ok(status)) if status.success())
    }

    /// From now on its bell and its exit alert nobody.
    pub(super) fn mute(&self) {
        let _alert = self.0.state.lock().alert.take();
    }

    /// A way to kill it from any thread.
    pub(super) fn killer(&self, reason: String) -> impl FnOnce() + Send + use<> {
        let shared = Arc::downgrade(&self.0);
        move || {
            if let Some(shared) = Weak::upgrade(&shared) {
                shared.kill(&reason);
            }
        }
    }

    pub(super) fn limit(&self, limit: Duration, to: &str) -> io::Result<TimeLimit> {
        let kill = self.killer(format!("did not {to} within {limit:?}"));
        let (_cancel, cancelled) = mpsc::channel();
        Builder::new().name("ek-child-limit".into()).spawn(move || {
            if cancelled.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout) {
                kill();
            }
        })?;
        Ok(TimeLimit { _cancel })
    }

    /// Has the child killed if a [`Call`] is kept for longer than this.
    pub(super) fn limit_calls(&self, limit: Duration) -> io::Result<()> {
        let shared = self.0.clone();
        Builder::new().name("ek-child-limit".into()).spawn(move || {
            let mut state = shared.state.lock();
            while state.exit.is_none() {
                let left = state.call_began.map_or(limit, |it| limit.saturating_sub(it.elapsed()));
                if left.is_zero() {
                    drop(state);
                    return shared.kill(&format!("did not answer within {limit:?}"));
                }
                shared.changed.wait_for(&mut state, left);
            }
        })?;
        Ok(())
    }

    pub(super) fn begin_call(&self) -> Call {
        self.0.state.lock().call_began = Some(Instant::now());
        Call(self.0.clone())
    }

    /// Sees to it that the child is gone. `fault` is why it must be killed at once, if it must. Returns what became
    /// of it, to follow "its process".
    pub(super) fn end(self, fault: Option<&str>) -> String {
        self.mute();
        if fault.is_none() {
            drop(self.0.wait_for(|state| state.exit.is_some()));
        }
        self.0.kill_and_reap(fault.unwrap_or("closed its channel without exiting"));
        // Something that has left its group may keep those open.
        let mut state = self.0.wait_for(|state| state.open_outputs == 0);
        let fate = match (&state.killed_for, &state.exit) {
            (Some(reason), _) => format!("{reason}, and was killed"),
            (None, Some(Ok(status))) => match fault {
                Some(fault) => format!("{fault}, and ended with {status}"),
                None => format!("ended with {status}"),
            },
            (None, _) => "ended".to_owned(),
        };
        fate + &state.last_words.quoted()
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.mute();
        self.0.kill_and_reap("was no longer needed");
        self.0.change(|state| state.is_dropped = true);
    }
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    /// Waits for a moment at most.
    fn wait_for(&self, is_so: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !is_so(state), GRACE);
        state
    }

    fn alert(&self) {
        // Under the lock, so that none comes after `mute`.
        if let Some(alert) = &self.state.lock().alert {
            alert();
        }
    }

    fn kill(&self, reason: &str) {
        let mut state = self.state.lock();
        if state.exit.is_none() && state.killed_for.is_none() {
            state.killed_for = Some(reason.to_owned());
            drop(state);
            self.group.kill();
        }
    }

    fn kill_and_reap(&self, reason: &str) {
        self.kill(reason);
        drop(self.wait_for(|state| state.exit.is_some()));
    }
}
