//! The sources that come with the loop. Each is a callback, which is given the loop itself.

use std::io;

use crate::descriptor::Access;
use crate::event_loop::{Action, Payload};
use crate::source::CallbackResult;
use crate::sys::{AsFd, BorrowedFd, Exit};
use crate::table::Trigger;
use crate::{EventLoop, Interest, Mode, Ready, Source, SourceId, Tick, Timer};

struct Io<F, C> {
    fd: F,
    interest: Interest,
    callback: C,
}

impl<F: AsFd + 'static, C: FnMut(&mut EventLoop, &mut F, Ready) -> CallbackResult + 'static> Source
    for Io<F, C>
{
    fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    fn interest(&self) -> Interest {
        self.interest
    }

    #[inline]
    fn dispatch(&mut self, event_loop: &mut EventLoop, ready: Ready) -> CallbackResult {
        (self.callback)(event_loop, &mut self.fd, ready)
    }
}

impl EventLoop {
    /// Calls back in each iteration in which `fd` is ready. The end of a stream stays readable, so
    /// remove the source then.
    ///
    /// The callback may replace `fd`, for example to reconnect. The loop then watches the new
    /// descriptor, or switches the source off and [reports](Self::on_failure) that it cannot.
    /// Allowing this takes two system calls for each dispatch, which
    /// [`add_fixed_io`](Self::add_fixed_io) saves.
    ///
    /// ```
    /// # use std::{io::Read, net::TcpStream};
    /// # use ek_reactor::{EventLoop, Interest};
    /// # fn watch(event_loop: &mut EventLoop) -> std::io::Result<()> {
    /// event_loop.add_io(TcpStream::connect("127.0.0.1:7000")?, Interest::Read, |_, stream, _| {
    ///     if stream.read(&mut [0; 512])? == 0 {
    ///         *stream = TcpStream::connect("127.0.0.1:7000")?;
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// It fails if `fd` cannot be waited for, as a regular file cannot on Linux, or if another source has it.
    pub fn add_io<F: AsFd + 'static>(
        &mut self,
        fd: F,
        interest: Interest,
        callback: impl FnMut(&mut Self, &mut F, Ready) -> CallbackResult + 'static,
    ) -> io::Result<SourceId> {
        self.add_source(Io { fd, interest, callback })
    }

    /// Like [`add_io`](Self::add_io), but the callback gets a shared reference, and so cannot
    /// replace `fd`. In return, a dispatch makes no system call of its own.
    ///
    /// ```
    /// # use ek_reactor::{EventLoop, Interest};
    /// # let mut event_loop = EventLoop::new()?;
    /// let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
    /// socket.send_to(b"!", socket.local_addr()?)?;
    /// event_loop.add_fixed_io(socket, Interest::Read, |_, socket, _| {
    ///     Ok(socket.recv(&mut [0]).map(drop)?)
    /// })?;
    /// assert_eq!(event_loop.run(None)?, 1);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// It fails where `add_io` does.
    pub fn add_fixed_io<F: AsFd + 'static>(
        &mut self,
        fd: F,
        interest: Interest,
        mut callback: impl FnMut(&mut Self, &F, Ready) -> CallbackResult + 'static,
    ) -> io::Result<SourceId> {
        let callback =
            move |event_loop: &mut Self, fd: &mut F, ready| callback(event_loop, fd, ready);
        self.add_descriptor(Io { fd, interest, callback }, Access::Shared)
    }

    /// Calls back when the timer fires. One that does not repeat is then removed.
    ///
    /// # Errors
    /// If its period is zero, or the system has no timer to give.
    pub fn add_timer(
        &mut self,
        timer: Timer,
        mut callback: impl FnMut(&mut Self, Tick) -> CallbackResult + 'static,
    ) -> io::Result<SourceId> {
        let callback = move |event_loop: &mut Self, payload| {
            let missed = match payload {
                Payload::Missed(missed) => missed,
                _ => 0,
            };
            callback(event_loop, Tick { missed })
        };
        let mode = if timer.period().is_some() { Mode::On } else { Mode::OneShot };
        self.add(Trigger::Timer(timer.schedule()?), Action::Callback(Box::new(callback)), mode)
    }

    /// Calls back once, when the child has exited, having reaped it. Removing the source earlier
    /// neither kills nor reaps it. A piped `stdin` that you have not taken is closed, as by `wait`.
    ///
    /// # Errors
    /// If the system cannot watch the child.
    pub fn add_child(
        &mut self,
        mut child: std::process::Child,
        callback: impl FnOnce(&mut Self, std::process::ExitStatus) -> CallbackResult + 'static,
    ) -> io::Result<SourceId> {
        child.stdin = None;
        let exit = Exit::of(&mut child)?;
        let mut callback = Some(callback);
        let reap = move |event_loop: &mut Self| {
            if let Some(id) = event_loop.current {
                event_loop.remove(id);
            }
            match callback.take() {
                Some(callback) => callback(event_loop, child.wait()?),
                None => Ok(()),
            }
        };
        match exit {
            Some(exit) => add_exit_of(self, exit, reap),
            None => self.add_defer(reap),
        }
    }

    /// Calls back in the next iteration, and is then removed. Switched on, it runs in every
    /// iteration.
    ///
    /// # Errors
    /// None at present. It returns a `Result` as every other `add_` method does.
    pub fn add_defer(
        &mut self,
        callback: impl FnMut(&mut Self) -> CallbackResult + 'static,
    ) -> io::Result<SourceId> {
        self.add_plain(Trigger::Defer, Mode::OneShot, callback)
    }

    /// Calls back at the end of each iteration in which any other kind of source was dispatched.
    ///
    /// # Errors
    /// None at present. It returns a `Result` as every other `add_` method does.
    pub fn add_post(
        &mut self,
        callback: impl FnMut(&mut Self) -> CallbackResult + 'static,
    ) -> io::Result<SourceId> {
        self.add_plain(Trigger::Post, Mode::On, callback)
    }

    /// Calls back once, when the loop [exits](Self::exit).
    ///
    /// # Errors
    /// None at present. It returns a `Result` as every other `add_` method does.
    pub fn add_exit(
        &mut self,
        callback: impl FnMut(&mut Self) -> CallbackResult + 'static,
    ) -> io::Result<SourceId> {
        self.add_plain(Trigger::Exit, Mode::OneShot, callback)
    }

    fn add_plain(
        &mut self,
        trigger: Trigger,
        mode: Mode,
        mut callback: impl FnMut(&mut Self) -> CallbackResult + 'static,
    ) -> io::Result<SourceId> {
        self.add(
            trigger,
            Action::Callback(Box::new(move |event_loop, _| callback(event_loop))),
            mode,
        )
    }
}

/// Calls back once, when a child has exited, and is then removed.
///
/// # Errors
/// If the system cannot watch the child.
pub fn add_exit_of(
    event_loop: &mut EventLoop,
    exit: Exit,
    callback: impl FnMut(&mut EventLoop) -> CallbackResult + 'static,
) -> io::Result<SourceId> {
    event_loop.add_plain(Trigger::Child(exit), Mode::OneShot, callback)
}
