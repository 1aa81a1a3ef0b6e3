//! What a console adds to the whole programs.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ek_console::Console;
use ek_core::prelude::*;

use crate::engines::{self, Extra, start_with_many, with_extra};
use crate::programs;
use crate::row::{Form, Group, Row};
use crate::work::each;

/// Asks for the view as the page does: at once, and then each second.
#[plugin(manual, deps = ["console"])]
struct Browser;

#[handlers]
impl Browser {
    #[on_start]
    fn start(&self, ctx: &Ctx<Self>) -> Result<(), BoxError> {
        let link: String = ctx.ask("console.link", ()).wait()?;
        ask_for_view(&link)?;
        ctx.spawn(move |browser| {
            while browser.sleep(Duration::from_secs(1)) {
                ask_for_view(&link)?;
            }
            Ok(())
        });
        Ok(())
    }
}

fn ask_for_view(link: &str) -> Result<(), BoxError> {
    let (address, path) = link.trim_start_matches("http://").split_once('/').ok_or("no link")?;
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(format!("GET /{path}view.json HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    assert!(answer.contains("sentences"), "{answer}");
    Ok(())
}

pub fn group() -> Group {
    let ways: [(&str, Extra); 2] = [
        ("unwatched", |builder| builder.without_log().with::<Console>()),
        ("watched", |builder| builder.without_log().with::<Console>().plugin(Browser)),
    ];
    let mut rows = Vec::new();
    for program in programs::group().rows.into_iter().filter(|it| !it.name.contains("shared")) {
        let run: Rc<dyn Fn(u64) -> f64> = program.ours.run.into();
        for (way, extra) in ways {
            let (ours, plain) = (run.clone(), run.clone());
            let name = format!("{way}: {}", program.name);
            let row = Row::new(name, program.count, move |it| with_extra(extra, || ours(it)));
            let plain = move |count| with_extra(|it| it.without_log(), || plain(count));
            rows.push(row.beside("no console", plain).rounds(21).times_as_fast(0.95));
        }
    }
    rows.push(Row::new("A snapshot of 500 plugins in a chain", 100, |count| {
        snapshots(count, true)
    }));
    rows.push(
        Row::new("A snapshot of 500 plugins that all hear each other", 16, |count| {
            snapshots(count, false)
        })
        .always_slow(),
    );
    Group {
        name: "Console",
        caption: "The times are as for the whole programs.",
        form: Form::List,
        charted: false,
        rows,
    }
}

#[plugin(manual, publishes = [u8])]
struct Idle;

#[handlers]
impl Idle {
    #[on_event]
    fn take(&self, _: &u8) {}
}

fn snapshots(count: u64, is_chain: bool) -> f64 {
    let mut builder = engines::builder();
    for at in (0..500).filter(|_| is_chain) {
        builder = builder.inputs(&format!("idle{at}"), (at > 0).then(|| format!("idle{}", at - 1)));
    }
    let (engine, _) = start_with_many(builder, 500, |_| Idle);
    let inspector = engine.inspector();
    let _measuring = inspector.measure().unwrap();
    let begun = Instant::now();
    for _ in 0..count {
        assert_eq!(inspector.snapshot().unwrap().plugins.len(), 501);
    }
    each(begun, count)
}
