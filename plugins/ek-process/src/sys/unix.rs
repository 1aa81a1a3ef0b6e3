//! The stream is a socket pair, and the child leads a process group.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, getppid, kill_process_group, waitid};

pub(crate) type Stream = std::os::unix::net::UnixStream;

/// A child, with all that it has started.
pub(crate) struct Group {
    /// `None` once the child has been reaped, when its id may be another's.
    leader: Mutex<Option<Pid>>,
    stream: Stream,
}

/// On Linux the child is killed when this thread ends, so that must wait for it.
pub(crate) fn spawn(mut command: Command) -> io::Result<(Child, Group, Stream)> {
    let (ours, theirs) = Stream::pair()?;
    // A terminal sends its Ctrl-C to one group.
    command.stdin(OwnedFd::from(theirs)).process_group(0);
    #[cfg(target_os = "linux")]
    die_with_this_thread(&mut command);
    let (stream, child) = (ours.try_clone()?, command.spawn()?);
    let group = Group { leader: Mutex::new(Some(Pid::from_child(&child))), stream };
    Ok((child, group, ours))
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the call must be made between fork and exec")]
fn die_with_this_thread(command: &mut Command) {
    let host = rustix::process::getpid();
    let arrange = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // It may have died before that.
        if getppid() == Some(host) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
    };
    // SAFETY: it makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(arrange) };
}

impl Group {
    pub(crate) fn kill(&self) {
        if let Some(leader) = *self.leader.lock() {
            let _ = kill_process_group(leader, Signal::KILL);
            // It may have left its group.
            let _ = rustix::process::kill_process(leader, Signal::KILL);
        }
    }

    /// Ends the stream, which wakes whoever is reading or writing.
    pub(crate) fn hang_up(&self) {
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
    }

    /// Waits for the child to exit, kills what it has left, and reaps it.
    pub(crate) fn wait(&self, child: &mut Child) -> io::Result<ExitStatus> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let exited =
            rustix::io::retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(child)), options));
        if exited.is_ok() {
            self.kill();
        }
        *self.leader.lock() = None;
        child.wait()
    }
}

/// For a child. Takes the stream away from its standard input, and returns it with its standard error.
pub(crate) fn connect_to_host() -> io::Result<(Stream, File)> {
    let stream = Stream::from(io::stdin().as_fd().try_clone_to_owned()?);
    stream.local_addr()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // Only Linux can kill a child with its host, and only one that the host has started itself.
    let parent = getppid();
    std::thread::Builder::new().name("ek-parent".into()).spawn(move || {
        while getppid() == parent {
            std::thread::sleep(Duration::from_secs(1));
        }
        std::process::exit(1);
    })?;
    Ok((stream, io::stderr().as_fd().try_clone_to_owned()?.into()))
}
