//! A log pipeline whose sources, transforms and sinks are chosen and wired in a TOML file.
//!
//! SIGHUP reads the file again, and SIGTERM or Ctrl-C drains the pipeline and stops it.

mod lines;
mod sinks;
mod sources;
mod transforms;

use std::ffi::{OsStr, OsString};
use std::process::ExitCode;

use ek_console::{Console, Settings};
use ek_core::EngineBuilder;
use ek_core::prelude::*;
use ek_tcp::TcpSource;

const USAGE: &str = "usage: pipeline FILE [--check | --console | --graph]";

/// Runs the daemon, given the arguments that follow its name.
pub fn main(arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let (flags, files): (Vec<_>, Vec<_>) =
        arguments.partition(|it| it.as_encoded_bytes().starts_with(b"--"));
    let outcome = match (&files[..], &flags[..]) {
        ([file], []) => serve(builder(file)),
        ([file], [flag]) if flag == "--check" => check(&builder(file)),
        ([file], [flag]) if flag == "--console" => {
            serve(builder(file).plugin(Console::new(Settings::default().buttons(true))))
        }
        ([file], [flag]) if flag == "--graph" => draw(&builder(file)),
        _ => Err(USAGE.into()),
    };
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn builder(file: &OsStr) -> EngineBuilder {
    MainEngine::builder()
        .with::<sources::Rejects>()
        .source::<TcpSource>("tcp_source")
        .source::<sources::FileSource>("file_source")
        .source::<transforms::Filter>("filter")
        .source::<transforms::Json>("json")
        .source::<sinks::FileSink>("file_sink")
        .source::<sinks::TcpSink>("tcp_sink")
        .config_file(file)
}

fn check(builder: &EngineBuilder) -> Result<(), BoxError> {
    builder.check()?;
    println!("the file is in order");
    Ok(())
}

/// Prints as much of the graph as there is, and fails if the file has mistakes.
fn draw(builder: &EngineBuilder) -> Result<(), BoxError> {
    print!("{}", builder.graph().mermaid());
    Ok(builder.check()?)
}

fn serve(builder: EngineBuilder) -> Result<(), BoxError> {
    // A start would let a stage publish to nobody.
    builder.check()?;
    #[cfg(unix)]
    let builder = builder.reload_on_sighup();
    let engine = builder.handle_signals().start()?;
    for plugin in engine.stats().plugins {
        if let Ok(source) = engine.get_named::<TcpSource>(&plugin.name) {
            eprintln!("{} listens on {}", plugin.name, source.monitor().wait()?.local_addr());
        }
    }
    Ok(engine.run()?)
}
