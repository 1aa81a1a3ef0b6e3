//! Counts the regular files under a directory: one plugin walks, a pool reads, and one tallies.
//! Prints `LINES WORDS BYTES`. Like `wc`, it names what it cannot read, and then exits with 1.
//!
//! `cargo run --release --example wordcount -- DIR`

mod count;

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use ek_core::prelude::*;
use walkdir::WalkDir;

use count::Count;

#[plugin(manual, deps = [Reader, Tally])]
struct Walker {
    root: PathBuf,
}

#[handlers]
impl Walker {
    #[on_start]
    fn start(&mut self, ctx: &Ctx<Self>) {
        let root = self.root.clone();
        ctx.spawn(move |walker| {
            let (reader, tally) = (walker.dep::<Reader>(), walker.dep::<Tally>());
            let mut results = 0;
            for entry in WalkDir::new(root) {
                match entry {
                    // A link is followed only if it is the argument itself.
                    Ok(entry)
                        if entry.file_type().is_file()
                            || (entry.depth() == 0 && entry.path().is_file()) =>
                    {
                        reader.read(entry.into_path()).send()?
                    }
                    Ok(_) => continue,
                    Err(error) => tally.add(Err(format!("{:?}", error.to_string()))).send()?,
                }
                results += 1;
            }
            tally.expect(results).send()?;
            Ok(())
        });
    }
}

/// Reading blocks, so each of the four has a thread of its own.
#[plugin(deps = [Tally], pool = 4, mailbox = 64)]
#[derive(Default)]
struct Reader;

#[handlers]
impl Reader {
    #[on_notice]
    fn read(&mut self, ctx: &Ctx<Self>, path: PathBuf) -> Result<(), SendError> {
        let count = File::open(&path).and_then(Count::of);
        ctx.dep::<Tally>().add(count.map_err(|error| format!("{path:?}: {error}"))).send()
    }
}

#[plugin]
#[derive(Default)]
struct Tally {
    total: Count,
    unreadable: u64,
    received: u64,
    expected: Option<u64>,
    asker: Option<Reply<(Count, u64)>>,
}

#[handlers]
impl Tally {
    #[on_notice]
    fn add(&mut self, result: Result<Count, String>) {
        match result {
            Ok(count) => self.total += count,
            Err(problem) => {
                eprintln!("wordcount: {problem}");
                self.unreadable += 1;
            }
        }
        self.received += 1;
        self.answer_if_complete();
    }

    /// Says how many results there are in all.
    #[on_notice]
    fn expect(&mut self, results: u64) {
        self.expected = Some(results);
        self.answer_if_complete();
    }

    /// The total, and how many files or directories could not be read, once all are in.
    #[on_req]
    fn total(&mut self, reply: Reply<(Count, u64)>) {
        self.asker = Some(reply);
        self.answer_if_complete();
    }

    fn answer_if_complete(&mut self) {
        if let Some(reply) = self.asker.take_if(|_| self.expected == Some(self.received)) {
            reply.send((self.total, self.unreadable));
        }
    }
}

fn main() -> Result<ExitCode, BoxError> {
    let args: Vec<_> = std::env::args_os().skip(1).collect();
    let [root] = args.as_slice() else {
        eprintln!("usage: wordcount DIR");
        return Ok(ExitCode::from(2));
    };
    // A large file may take any time to read, and that is no cause for alarm.
    let builder = MainEngine::builder().discover().alarm_after(Duration::MAX);
    let engine = builder.plugin(Walker { root: root.into() }).start()?;
    let (total, unreadable) = engine.get::<Tally>()?.total().timeout(Duration::MAX).wait()?;
    engine.close()?;
    println!("{} {} {}", total.lines, total.words, total.bytes);
    Ok(if unreadable == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

#[test]
fn a_file_that_cannot_be_read_is_reported_to_the_tally() {
    let tally = ek_core::testing::Fake::<Tally>::new().on(TallyRef::add, |_| ());
    let test = MainEngine::builder().fake(tally).test::<Reader>();
    test.stub().read("absent".into()).send().unwrap();
    assert!(matches!(&test.calls(TallyRef::add)[..], [Err(it)] if it.contains("absent")));
}
