//! The plugin that writes a recording.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ek_core::{BoxError, Ctx, Envelope, Level, Options, Plugin, Route};

use crate::events::{self, EventTypes, Events, Kind};
use crate::format::{self, Writer};

/// Lines are written once there are this many bytes of them, or this long after the first.
const MOST_GATHERED: usize = 64 << 10;
const LONGEST_GATHERED: Duration = Duration::from_millis(10);

const BETWEEN_TRIES: Duration = Duration::from_millis(100);

/// A file that is longer than this has more than a header.
const LONGEST_HEADER: u64 = 256;

/// A plugin, named `recorder`, that writes the [`Events`] of its engine to a new file.
///
/// It takes them in one mailbox, so they have one order. While the file cannot be written it keeps them and tries
/// again, and publishers wait. If any event is missing from the file in the end, the close fails.
pub struct Recorder<L> {
    path: PathBuf,
    kinds: Vec<Kind>,
    /// `None` until it has started.
    file: Option<File>,
    writer: Writer,
    /// The lines that have yet to be written.
    gathered: Vec<u8>,
    /// A task is under way that will write them.
    has_task: bool,
    /// Why the last write failed, if it did.
    failure: Option<String>,
    /// How many events could not be put as JSON.
    unfit: u64,
    types: PhantomData<fn() -> L>,
}

impl<L: EventTypes> Recorder<L> {
    /// One that writes to this file. Its start fails if there is such a file already, unless that is empty or a
    /// recording without events.
    pub fn new(path: impl Into<PathBuf>, events: &Events<L>) -> Self {
        Self {
            path: path.into(),
            kinds: events.kinds.clone(),
            file: None,
            writer: Writer::new(),
            gathered: Vec::new(),
            has_task: false,
            failure: None,
            unfit: 0,
            types: PhantomData,
        }
    }

    /// Writes as much as it can of what is gathered. Returns whether that was all.
    fn write(&mut self, ctx: &Ctx<Self>) -> bool {
        let file = self.file.as_mut().expect("it has started");
        let failure = write_out(&mut self.gathered, file).err().map(|error| error.to_string());
        match (&self.failure, &failure) {
            (None, Some(error)) => {
                ctx.log(
                    Level::Error,
                    format!("cannot write {:?}, and will go on trying: {error}", self.path),
                );
            }
            (Some(_), None) => ctx.write_log("writes again"),
            _ => {}
        }
        self.failure = failure;
        self.failure.is_none()
    }

    /// It is a task and not a timer, so that `settle` waits for it.
    fn write_after(&mut self, ctx: &Ctx<Self>, delay: Duration) {
        self.has_task = true;
        ctx.task(ctx.sleep(delay), |recorder, ctx, ()| {
            recorder.has_task = false;
            if !recorder.write(ctx) && !ctx.is_closing() {
                recorder.write_after(ctx, BETWEEN_TRIES);
            }
            Ok(())
        });
    }
}

impl<L: EventTypes> Plugin for Recorder<L> {
    fn name() -> &'static str {
        "recorder"
    }

    fn routes() -> Vec<Route> {
        L::routes()
    }

    fn options() -> Options {
        Options::new().version(env!("CARGO_PKG_VERSION"))
    }

    fn on_start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        events::check(&self.kinds)?;
        self.has_task = false;
        // It starts again if its replacement fails.
        if self.file.is_none() {
            let in_file = |error| format!("cannot record to {:?}: {error}", self.path);
            let mut file = create(&self.path).map_err(in_file)?;
            self.writer.header(ctx.wall_time(), &mut self.gathered);
            write_out(&mut self.gathered, &mut file).map_err(in_file)?;
            self.file = Some(file);
        }
        Ok(())
    }

    async fn on_mail_async(
        &mut self,
        ctx: &Ctx<Self>,
        mail: &mut Envelope,
    ) -> Result<(), BoxError> {
        let kind =
            self.kinds.iter().find(|it| it.type_name == mail.route()).ok_or("no such event")?;
        let data = |to: &mut _| (kind.write)(mail, to);
        let added = self.writer.event(ctx.wall_time(), &kind.quoted, data, &mut self.gathered);
        self.unfit += u64::from(added.is_err());
        while self.gathered.len() >= MOST_GATHERED && !self.write(ctx) && !ctx.is_closing() {
            ctx.sleep(BETWEEN_TRIES).await;
        }
        if !self.has_task {
            self.write_after(ctx, LONGEST_GATHERED);
        }
        Ok(added.map_err(|why| format!("the event cannot be recorded: {why}"))?)
    }

    fn on_stop(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        if !self.write(ctx) {
            let lost = self.gathered.iter().filter(|&&byte| byte == b'\n').count();
            let why = self.failure.as_deref().unwrap_or_default();
            return Err(format!("{lost} events were not written to {:?}: {why}", self.path).into());
        }
        let file = self.file.as_ref().expect("it has started");
        if file.metadata()?.is_file() {
            file.sync_all()
                .map_err(|error| format!("{:?} may not be whole: {error}", self.path))?;
        }
        match self.unfit {
            0 => Ok(()),
            unfit => Err(format!("{unfit} events could not be recorded as JSON").into()),
        }
    }
}

/// Opens a file that holds no events, and keeps other recorders away from it.
fn create(path: &Path) -> io::Result<File> {
    if path.metadata().is_ok_and(|it| !it.is_file()) {
        // Such as a pipe, which has nothing to lose.
        return File::options().write(true).open(path);
    }
    let mut file =
        File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    // On Windows a lock would keep readers out too.
    if cfg!(unix) {
        file.try_lock().map_err(|_| io::Error::other("another recorder has it open"))?;
    }
    let mut start = Vec::new();
    Read::by_ref(&mut file).take(LONGEST_HEADER + 1).read_to_end(&mut start)?;
    let is_header = start.len() as u64 <= LONGEST_HEADER && format::read_header(&start).is_ok();
    if !start.is_empty() && !is_header {
        return Err(io::Error::new(
            ErrorKind::AlreadyExists,
            "it is there already; choose another name",
        ));
    }
    file.set_len(0)?;
    file.rewind().map(|()| file)
}

/// Leaves in `bytes` what has not been written.
fn write_out(bytes: &mut Vec<u8>, file: &mut File) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => drop(bytes.drain(..written)),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    bytes.shrink_to(2 * MOST_GATHERED);
    Ok(())
}

impl<L> fmt::Debug for Recorder<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recorder").field(&self.path).finish()
    }
}
