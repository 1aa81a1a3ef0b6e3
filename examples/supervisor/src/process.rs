//! One run of a command, in a process group of its own, with its output captured.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ek_core::Watch;
use ek_core::prelude::*;
use ek_core::reactor::Interest;
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process_group, waitid, waitpgid,
};

/// How long a command has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// A longer line is printed in pieces.
const LONGEST_LINE: usize = 64 * 1024;

pub struct Process {
    pub child: Child,
    pub started: Instant,
    output: Arc<Mutex<Output>>,
    reading: Watch,
}

struct Output {
    name: String,
    pipe: PipeReader,
    line: Vec<u8>,
}

impl Process {
    pub fn start<P: 'static>(ctx: &Ctx<P>, name: &str, command: &str) -> io::Result<Self> {
        let (pipe, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        let watched = pipe.try_clone()?;
        let output = Arc::new(Mutex::new(Output { name: name.to_owned(), pipe, line: Vec::new() }));
        let shared = output.clone();
        let reading = ctx.watch_fd(watched, Interest::Read, move |_, _, _, _| {
            Ok(shared.lock().unwrap().relay()? != Some(0))
        })?;
        let mut shell = Command::new("sh");
        shell
            .args(["-c", command])
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        Ok(Self { child: shell.spawn()?, started: Instant::now(), output, reading })
    }

    /// Until it is reaped, no other group can have this id.
    fn group(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    fn has_exited(&self) -> bool {
        let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(self.group()), look), Ok(None))
    }

    /// Kills and reaps whatever is left of its group, and prints the last of its output.
    pub fn finish(mut self) -> io::Result<ExitStatus> {
        let group = self.group();
        let _ = kill_process_group(group, Signal::KILL);
        let status = self.child.wait()?;
        while matches!(waitpgid(group, WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
        self.reading.cancel();
        let mut output = self.output.lock().unwrap();
        while output.relay()?.is_some_and(|bytes| bytes > 0) {}
        if !output.line.is_empty() {
            output.print_line();
        }
        Ok(status)
    }
}

/// Sends each SIGTERM, and waits out the grace that they share, unless all exit sooner.
pub fn terminate(mut processes: Vec<&mut Process>) {
    processes.iter().for_each(|process| _ = kill_process_group(process.group(), Signal::TERM));
    let begun = Instant::now();
    while !processes.is_empty() && begun.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(5));
        processes.retain(|process| {
            process.output.lock().unwrap().relay().is_ok() && !process.has_exited()
        });
    }
}

impl Output {
    /// Reads once, and prints the lines that this completes. `None` if there is nothing just now.
    fn relay(&mut self) -> io::Result<Option<usize>> {
        let mut buffer = [0; 16 * 1024];
        let bytes = match self.pipe.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            read => read?,
        };
        for piece in buffer[..bytes].split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece);
            if piece.ends_with(b"\n") || self.line.len() >= LONGEST_LINE {
                self.print_line();
            }
        }
        Ok(Some(bytes))
    }

    fn print_line(&mut self) {
        println!(
            "{} | {}",
            self.name,
            String::from_utf8_lossy(&self.line).trim_end_matches(['\r', '\n'])
        );
        self.line.clear();
    }
}
