//! The plugin that starts the commands, and starts them again.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use ek_core::prelude::*;
use ek_core::{Level, Watch};

use crate::commands;
use crate::process::{self, Process};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

struct Job {
    command: String,
    /// `None` during a pause.
    process: Option<Process>,
    /// For its exit, or for the end of the pause.
    watch: Option<Watch>,
    pause: Duration,
}

#[plugin(manual)]
struct Supervisor {
    file: PathBuf,
    jobs: BTreeMap<String, Job>,
}

#[handlers]
impl Supervisor {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        // What a command leaves behind then becomes our child, and can be reaped.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        self.reload(ctx)
    }

    /// A file with a mistake changes nothing.
    #[on_signal(SIGHUP)]
    fn reload(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        let wanted = commands::read(&self.file)?;
        let outdated = self.jobs.extract_if(.., |name, job| wanted.get(name) != Some(&job.command));
        stop(ctx, outdated.collect());
        for (name, command) in wanted {
            if !self.jobs.contains_key(&name) {
                self.jobs.insert(
                    name.clone(),
                    Job { command, process: None, watch: None, pause: FIRST_PAUSE },
                );
                self.launch(ctx, name)?;
            }
        }
        Ok(())
    }

    #[on_stop]
    fn stop(&mut self, ctx: &Ctx<Self>) {
        stop(ctx, std::mem::take(&mut self.jobs));
    }

    fn launch(&mut self, ctx: &Ctx<Self>, name: String) -> Result<(), BoxError> {
        let job = self.jobs.get_mut(&name).ok_or("no such job")?;
        match Process::start(ctx, &name, &job.command) {
            Ok(process) => {
                let process = job.process.insert(process);
                ctx.write_log(format!("{name} started as process {}", process.child.id()));
                job.watch =
                    Some(ctx.watch_child(&mut process.child, |this, ctx| this.exited(ctx, name))?);
                Ok(())
            }
            Err(error) => {
                ctx.log(Level::Error, format!("{name} could not start: {error}"));
                self.exited(ctx, name)
            }
        }
    }

    fn exited(&mut self, ctx: &Ctx<Self>, name: String) -> Result<(), BoxError> {
        let job = self.jobs.get_mut(&name).ok_or("no such job")?;
        if let Some(process) = job.process.take() {
            if process.started.elapsed() > LONGEST_PAUSE {
                job.pause = FIRST_PAUSE;
            }
            ctx.log(
                Level::Warn,
                format!("{name} ended with {}; pausing for {:?}", process.finish()?, job.pause),
            );
        }
        job.watch = Some(ctx.after(job.pause, |this, ctx| this.launch(ctx, name))?);
        job.pause = (job.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}

/// Asks them all to end, and then makes them.
fn stop(ctx: &Ctx<Supervisor>, jobs: BTreeMap<String, Job>) {
    jobs.values().flat_map(|job| &job.watch).for_each(Watch::cancel);
    let mut running: Vec<_> =
        jobs.into_iter().filter_map(|(name, job)| Some((name, job.process?))).collect();
    process::terminate(running.iter_mut().map(|(_, process)| process).collect());
    for (name, process) in running {
        match process.finish() {
            Ok(status) => ctx.write_log(format!("{name} stopped with {status}")),
            Err(error) => ctx.log(Level::Error, format!("{name} could not be stopped: {error}")),
        }
    }
}

pub fn run() -> Result<(), BoxError> {
    let file = std::env::args_os().nth(1).ok_or("usage: supervisor FILE")?.into();
    Ok(MainEngine::builder().plugin(Supervisor { file, jobs: BTreeMap::new() }).run()?)
}
