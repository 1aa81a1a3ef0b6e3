//! The stream is a named pipe that has one instance, and the child is in a job.
#![expect(unsafe_code, reason = "std has neither jobs nor pipes that go both ways")]

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, IntoRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::ptr::null;

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::Storage::FileSystem::{FILE_FLAG_FIRST_PIPE_INSTANCE, PIPE_ACCESS_DUPLEX};
use windows_sys::Win32::System::Console::{STD_INPUT_HANDLE, SetStdHandle};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Pipes::{CreateNamedPipeW, PIPE_REJECT_REMOTE_CLIENTS};
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

pub(crate) type Stream = File;

const PIPE_BYTES: u32 = 64 << 10;

/// A child, with all that it has started. They are killed when this is closed, as it is when the host ends.
pub(crate) struct Group(OwnedHandle);

pub(crate) fn spawn(mut command: Command) -> io::Result<(Child, Group, Stream)> {
    let name = Path::new(command.get_program()).to_string_lossy().to_ascii_lowercase();
    if [".bat", ".cmd"].iter().any(|end| name.trim_end_matches(['.', ' ']).ends_with(end)) {
        return Err(io::Error::other("a batch file would need a shell"));
    }
    let ((ours, theirs), group) = (pipe()?, Group::new()?);
    // With a console of its own, it gets no Ctrl-C from the host's.
    let mut child = command.stdin(theirs).creation_flags(CREATE_NO_WINDOW).spawn()?;
    // SAFETY: both handles are open.
    let assigned =
        check(unsafe { AssignProcessToJobObject(group.0.as_raw_handle(), child.as_raw_handle()) });
    // One that has exited already cannot be assigned, and need not be.
    if let (Err(error), None) = (assigned, child.try_wait()?) {
        child.kill()?;
        return Err(error);
    }
    Ok((child, group, ours))
}

/// Both ends. If anything else has connected first, this fails.
fn pipe() -> io::Result<(File, File)> {
    let name =
        format!(r"\\.\pipe\ek-process-{}-{:x}", std::process::id(), RandomState::new().hash_one(0));
    let wide: Vec<u16> = name.encode_utf16().chain([0]).collect();
    let mode = PIPE_ACCESS_DUPLEX | FILE_FLAG_FIRST_PIPE_INSTANCE;
    // SAFETY: the name ends with a zero, and the handle is new.
    let ours = unsafe {
        owned(CreateNamedPipeW(
            wide.as_ptr(),
            mode,
            PIPE_REJECT_REMOTE_CLIENTS,
            1,
            PIPE_BYTES,
            PIPE_BYTES,
            0,
            null(),
        ))
    }?;
    Ok((ours.into(), File::options().read(true).write(true).open(name)?))
}

impl Group {
    fn new() -> io::Result<Self> {
        // SAFETY: both arguments may be null, and the handle is new.
        let job = unsafe { owned(CreateJobObjectW(null(), null())) }?;
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        // SAFETY: the handle is open, and the pointer is to `size` bytes of that class.
        check(unsafe {
            SetInformationJobObject(job.as_raw_handle(), class, (&raw const limits).cast(), size)
        })?;
        Ok(Self(job))
    }

    pub(crate) fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), 1) };
    }

    /// The stream ends by itself here, since nothing can leave the job.
    pub(crate) fn hang_up(&self) {}

    /// Waits for the child to exit, and kills what it has left.
    pub(crate) fn wait(&self, child: &mut Child) -> io::Result<ExitStatus> {
        let status = child.wait();
        self.kill();
        status
    }
}

/// For a child. Takes the stream away from its standard input, and returns it with its standard error.
pub(crate) fn connect_to_host() -> io::Result<(Stream, File)> {
    if io::IsTerminal::is_terminal(&io::stdin()) {
        return Err(io::Error::other("its standard input is a console"));
    }
    let stream = io::stdin().as_handle().try_clone_to_owned()?;
    // SAFETY: the handle is open, and is never closed.
    check(unsafe { SetStdHandle(STD_INPUT_HANDLE, File::open("NUL")?.into_raw_handle()) })?;
    Ok((stream.into(), io::stderr().as_handle().try_clone_to_owned()?.into()))
}

fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// # Safety
/// It must be what a call that makes a handle has just returned.
unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    if handle.is_null() || handle == INVALID_HANDLE_VALUE {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it is open, and nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}
