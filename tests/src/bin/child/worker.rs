//! The child in Rust. `tests/process/worker.py` does the same.

use std::io::Write;
use std::time::Duration;

use ek_core::prelude::*;
use ek_tests::children::*;

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Settings {
    motto: String,
    /// The tock that it publishes as it stops.
    farewell: Option<u64>,
    /// A file that it must add a byte to, as it starts.
    needs: Option<std::path::PathBuf>,
}

#[plugin(config = Settings, deps = [dyn Ledger], provides = [Work], publishes = [Tock])]
pub struct Worker(Settings);

#[handlers]
impl Worker {
    #[new]
    fn new(settings: Settings) -> Result<Self, BoxError> {
        if let Some(path) = &settings.needs {
            std::fs::File::options().append(true).open(path)?.write_all(b".")?;
        }
        if settings.motto == "never" { Err("it will not start".into()) } else { Ok(Self(settings)) }
    }

    #[on_event]
    fn tick(&mut self, ctx: &Ctx<Self>, tick: &Tick) -> Result<(), BoxError> {
        if tick.number == UNLUCKY {
            return Err("that is unlucky".into());
        }
        Ok(ctx.publish(Tock(tick.number)).send()?)
    }

    #[on_stop]
    fn stop(&mut self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        if self.0.motto == "no goodbyes" {
            return Err("it will not say goodbye".into());
        }
        Ok(self.0.farewell.into_iter().try_for_each(|it| ctx.publish(Tock(it)).send())?)
    }
}

#[handlers]
impl Work for Worker {
    fn add(&mut self, a: u64, b: u64) -> u64 {
        a + b
    }

    fn repeat(&mut self, text: String, times: usize) -> String {
        text.repeat(times)
    }

    fn note(&mut self, ctx: &Ctx<Self>, number: u64) {
        assert_ne!(number, UNLUCKY);
        ctx.dep::<dyn Ledger>().record(number).wait().unwrap();
    }

    fn obey(&mut self, ctx: &Ctx<Self>, order: String) -> String {
        match &*order {
            "id" => return std::process::id().to_string(),
            "motto" => return self.0.motto.clone(),
            "colour" => return std::env::var("COLOUR").unwrap(),
            "arguments" => return std::env::args().skip(2).collect::<Vec<_>>().join("|"),
            "print" => {
                println!("answer - on stdout");
                eprintln!("on \x1b[31mstderr");
            }
            "read" => return std::io::read_to_string(std::io::stdin()).unwrap(),
            "stream" => {
                ctx.spawn(|own| Ok((0..3000).try_for_each(|it| own.publish(Tock(it)).send())?));
            }
            "close" => ctx.request_close(),
            "nap" => std::thread::sleep(Duration::from_millis(300)),
            "hang" => std::thread::sleep(Duration::from_secs(600)),
            "exit" => {
                ctx.dep::<dyn Ledger>().record(UNLUCKY).wait().unwrap();
                eprintln!("farewell, world");
                std::process::exit(3);
            }
            "segfault" => segfault(),
            _ => panic!("it does not know {order}"),
        }
        String::new()
    }
}

#[expect(unsafe_code, reason = "it is to crash")]
fn segfault() {
    // SAFETY: nothing is mapped there, so the write traps and changes no memory.
    unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(1) };
}
