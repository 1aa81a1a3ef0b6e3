//! The processes that the tests of ek-process start. The first argument says which this is.

mod worker;

use std::io::{BufRead, BufReader, Write};

use ek_core::prelude::*;
use ek_process::{AsChild, Process, Program};
use ek_tests::children::*;

fn main() -> Result<(), BoxError> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match (&*arguments[0], &arguments[1..]) {
        ("worker", _) => MainEngine::builder().with::<worker::Worker>().run_as_child::<Hired>(),
        ("waiter", _) => MainEngine::builder().with::<Holder>().run_as_child::<Waiter>(),
        ("lingerer", [code]) => {
            MainEngine::builder().with::<worker::Worker>().run_as_child::<Hired>()?;
            std::thread::sleep(std::time::Duration::from_millis(1500));
            println!("it has tidied up");
            std::process::exit(code.parse()?)
        }
        ("countdown", _) => MainEngine::builder().with::<Countdown>().run_as_child::<Echo>(),
        ("parrot", lines) => parrot(lines),
        ("host", [order, command @ ..]) => host(order, command),
        _ => Err("there is no such process".into()),
    }
}

#[plugin(provides = [Patient])]
#[derive(Default)]
struct Holder(Vec<Reply<u64>>);

#[handlers]
impl Patient for Holder {
    fn hold(&mut self, reply: Reply<u64>) {
        self.0.push(reply);
    }

    fn release(&mut self, number: u64) -> usize {
        self.0.drain(..).map(|reply| reply.send(number)).count()
    }
}

#[plugin(publishes = [Tock])]
#[derive(Default)]
struct Countdown;

#[handlers]
impl Countdown {
    #[on_event]
    fn tock(&mut self, ctx: &Ctx<Self>, tock: &Tock) -> Result<(), SendError> {
        tock.0.checked_sub(1).map_or(Ok(()), |next| ctx.publish(Tock(next)).send())
    }
}

/// Prints each line of the host's that is marked `>`, and sends each that is marked `<`. Then it reads on in silence.
fn parrot(lines: &[String]) -> Result<(), BoxError> {
    #[cfg(unix)]
    let channel = std::os::fd::AsFd::as_fd(&std::io::stdin()).try_clone_to_owned()?;
    #[cfg(windows)]
    let channel =
        std::os::windows::io::AsHandle::as_handle(&std::io::stdin()).try_clone_to_owned()?;
    let channel = std::fs::File::from(channel);
    let mut heard = BufReader::new(&channel).lines();
    for line in lines {
        match line.strip_prefix("< ") {
            Some(line) => writeln!(&channel, "{line}")?,
            None => println!("> {}", heard.next().ok_or("the host has gone")??),
        }
    }
    heard.count();
    Ok(())
}

/// Prints its child's id, gives it the order and a hundred notes, and runs until a signal comes.
fn host(order: &str, command: &[String]) -> Result<(), BoxError> {
    let (books, program) = (Books::default(), Program::new(&command[0]));
    let child = Process::<Hired>::new(command[1..].iter().fold(program, Program::arg));
    let engine = ek_tests::quiet().plugin(books.clone()).plugin(child).handle_signals().start()?;
    let work = engine.get::<dyn Work>()?;
    let id = work.obey("id".into()).wait()?;
    let _obeying = ek_tests::begun(work.obey(order.into()));
    (0..100).try_for_each(|number| work.note(number).send())?;
    println!("{id}");
    engine.run()?;
    println!("{} records", books.records.all().len());
    Ok(())
}
