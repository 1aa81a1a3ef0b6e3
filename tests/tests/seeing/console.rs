//! The console's server. Its page is tested in a browser, in `plugins/ek-console/browser`.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use ek_console::{Console, Settings};
use ek_core::EngineBuilder;
use futures::channel::oneshot;

use super::browser::Browser;
use super::*;

fn with_console() -> EngineBuilder {
    quiet().with::<Console>()
}

fn is_measured(browser: &Browser) -> bool {
    let time = || browser.json("snapshot.json")["plugins"][0]["measured"]["time"].take();
    time() != time()
}

#[test]
fn the_log_prints_a_link_to_loopback_with_a_token_of_its_own() {
    let [one, other] = [(); 2].map(|()| stage(with_console(), []));
    let [browser, others] = [&one, &other].map(|it| Browser::of(&it.engine));
    assert!(browser.address.starts_with("127.0.0.1:"));
    one.engine.settle().unwrap();
    assert!(one.witness.log.mentions(&[&format!("http://{}/{}/", browser.address, browser.token)]));

    assert_eq!(browser.ask(&format!("GET /{}/", browser.token)).0, 200);
    assert_eq!(browser.ask(&format!("GET /{}", browser.token)).0, 307);
    assert_eq!(browser.ask(&format!("GET /{}/../Cargo.toml", browser.token)).0, 404);
    for token in ["", &others.token, &browser.token[..31], "health"] {
        for path in ["", "snapshot.json", "view.json", "log.json", "plugins/console", "main.js"] {
            assert_eq!(browser.ask(&format!("GET /{token}/{path}")).0, 403, "{token}/{path}");
        }
    }
}

#[test]
fn other_origins_and_host_names_are_refused() {
    let engine =
        quiet().plugin(Console::new(Settings::default().hosts(["ops.example"]))).start().unwrap();
    let browser = Browser::of(&engine);
    for (headers, status) in [
        ("Host: localhost:1\r\n", 200),
        ("Host: [::1]:1\r\nOrigin: http://[::1]:1\r\n", 200),
        ("Host: OPS.example\r\nOrigin: https://ops.example\r\n", 200),
        ("Host: other.example\r\n", 403),
        ("Host: localhost.other.example\r\n", 403),
        ("Host: 127.0.0.1.other.example\r\n", 403),
        ("Host: localhost:1\r\nOrigin: http://other.example\r\n", 403),
        ("Host: localhost:1\r\nOrigin: http://localhost:2\r\n", 403),
        ("Host: localhost:1\r\nOrigin: null\r\n", 403),
    ] {
        for path in [format!("GET /{}/snapshot.json", browser.token), "GET /health".to_owned()] {
            assert_eq!(browser.send(&path, headers).0, status, "{headers}");
        }
    }
}

#[test]
fn buttons_act_only_if_they_are_switched_on() {
    for has_buttons in [false, true] {
        let console = Console::new(Settings::default().buttons(has_buttons));
        let Stage { engine, puppets: [a], .. } = stage(quiet().plugin(console), ["a"]);
        let browser = Browser::of(&engine);
        a.crash().send().unwrap();
        engine.settle().unwrap();
        assert_eq!(browser.probes(), [503, 503]);
        assert_eq!(browser.ask(&format!("GET /{}/revive/a", browser.token)).0, 404);
        let pressed =
            [browser.press("revive/a").0, browser.press("revive/b").0, browser.press("reload").0];
        assert_eq!(pressed, if has_buttons { [200, 409, 409] } else { [403; 3] });
        assert_eq!(engine.state("a") == Some(PluginState::Running), has_buttons);
    }
}

#[test]
fn a_reload_from_its_button_may_remove_the_console() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.toml");
    let entry = "[[instances]]\nkey = 'console'\nconnect = 'console'\nparams = { buttons = true }";
    std::fs::write(&path, entry).unwrap();
    let engine = quiet().source::<Console>("console").config_file(&path).start().unwrap();
    let browser = Browser::of(&engine);
    std::fs::write(&path, format!("{entry}\nenable = false")).unwrap();
    let mut stream = TcpStream::connect(&browser.address).unwrap();
    write!(stream, "POST /{}/reload HTTP/1.0\r\n\r\n", browser.token).unwrap();
    eventually(|| engine.state("console").is_none());
    engine.close().unwrap();
}

#[test]
fn bad_settings_stop_the_start_with_their_cause() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (line, cause) in [
        (format!("address = '{}'", taken.local_addr().unwrap()), "cannot listen on 127.0.0.1:"),
        ("address = 'nowhere'".into(), "socket address"),
        ("hosts = ['ops.example:80']".into(), "no scheme, port or wildcard"),
        ("button = true".into(), "button"),
    ] {
        let builder = with_console().config_text("app.toml", &format!("[plugins.console]\n{line}"));
        let error = builder.start().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn it_answers_during_the_start_and_the_close_and_while_a_plugin_is_stuck() {
    let (starting, stopping) = (Gate::default(), Gate::default());
    let (tell, told) = crossbeam_channel::bounded(1);
    let (start, stop) = (starting.clone(), stopping.clone());
    let on_start = move |ctx: &Ctx<Puppet>| {
        tell.send(ctx.ask::<String>("console.link", ()).wait()?)?;
        start.pass();
        Ok(())
    };
    let puppet = Puppet::default().starting(on_start).stopping(move |_| {
        stop.pass();
        Ok(())
    });
    let builder = with_console().alarm_after(BRIEFLY).plugin_as("a", puppet);
    let starter = std::thread::spawn(|| builder.start().unwrap());
    let browser = Browser::at(&told.recv_timeout(PATIENCE).unwrap());
    assert_eq!(browser.probes(), [200, 503]);
    starting.open();
    let engine = starter.join().unwrap();
    eventually(|| browser.probes() == [200, 200]);

    let gate = engine.get::<Puppet>().unwrap().held();
    eventually(|| browser.probes() == [503, 200]);
    browser.await_summary("`a` is stuck.");
    gate.open();
    eventually(|| browser.probes() == [200, 200]);

    let closer = std::thread::spawn(move || engine.close());
    stopping.await_arrivals(1);
    assert_eq!(browser.probes(), [200, 503]);
    assert_eq!(browser.json("snapshot.json")["phase"], "Closing");
    stopping.open();
    closer.join().unwrap().unwrap();
}

#[test]
fn stalled_browsers_keep_nobody_out_and_do_not_hold_the_close() {
    let engine = with_console().start().unwrap();
    let browser = Browser::of(&engine);
    let stall = |at| {
        let mut stream = TcpStream::connect(&browser.address).unwrap();
        // Some never finish their request, and the rest never read the answer.
        let end = if at % 2 == 0 { "" } else { "\r\n" };
        let _ = write!(stream, "GET /{}/vendor/uplot.js HTTP/1.1\r\n{end}", browser.token);
        stream
    };
    let _stalled: Vec<_> = (0..200).map(stall).collect();
    assert_eq!(browser.probes(), [200, 200]);
    engine.close().unwrap();
}

#[test]
fn it_shows_log_lines_and_dead_letters_but_no_payloads_or_settings() {
    let builder = with_console().config_text("app.toml", "[plugins.console]\nhosts = ['secret']");
    let Stage { engine, puppets: [a], .. } = stage(builder, ["a"]);
    let browser = Browser::of(&engine);
    let gate = a.held();
    (0..3).for_each(|_| a.fail("secret").send().unwrap());
    a.crash().send().unwrap();
    gate.open();
    engine.settle().unwrap();
    for path in ["snapshot.json", "view.json", "log.json", "plugins/a", "plugins/console"] {
        assert!(!browser.json(path).to_string().contains("secret"), "{path}");
    }
    let letters = browser.json("log.json")["dead_letters"].take();
    assert_eq!((&letters[0]["plugin"], &letters[0]["count"]), (&"a".into(), &3.into()));
    assert!(letters[0]["text"].as_str().unwrap().starts_with("mail for `fail` was not handled"));
}

#[test]
fn a_flood_of_log_lines_is_bounded_and_fails_no_close() {
    let engine = with_console().overdraft(2000).plugin(Puppet::default()).start().unwrap();
    let flood = |ctx: &Ctx<Puppet>| (0..20_000).for_each(|number| ctx.write_log(number));
    engine.get::<Puppet>().unwrap().does(flood);
    engine.settle().unwrap();
    engine.put("eLog", "long ".repeat(1000)).send().unwrap();
    engine.settle().unwrap();
    let lines = Browser::of(&engine).json("log.json")["lines"].take();
    assert_eq!((lines.as_array().unwrap().len(), &lines[498]["text"]), (500, &"19999".into()));
    assert_eq!(lines[499]["text"].as_str().unwrap().chars().count(), 2049);
    engine.close().unwrap();
}

#[test]
fn only_the_page_makes_it_measure() {
    let engine = with_console().start().unwrap();
    let browser = Browser::of(&engine);
    browser.probes();
    assert!(!is_measured(&browser));
    browser.json("view.json");
    assert!(is_measured(&browser));
    engine.remove_plugin("console").unwrap();
    engine.add_plugin(Puppet::default()).unwrap();
    assert!(engine.inspector().snapshot().unwrap()["puppet"].measured.time.is_zero());
}

#[test]
#[ignore = "it waits for over a minute"]
fn it_stops_measuring_once_the_page_has_gone() {
    let engine = with_console().start().unwrap();
    let browser = Browser::of(&engine);
    browser.json("view.json");
    std::thread::sleep(Duration::from_secs(70));
    eventually(|| !is_measured(&browser));
    browser.await_summary("Nothing is backed up.");
}

#[test]
#[cfg(feature = "testing")]
fn it_does_not_listen_in_a_simulation() {
    let simulation = with_console().simulate(std::time::UNIX_EPOCH, 0).unwrap();
    let error = simulation.engine().ask::<String>("console.link", ()).wait().unwrap_err();
    assert!(error.to_string().contains("a simulation has no console"), "{error}");
}

#[plugin(manual, tasks = 1)]
#[derive(Default)]
struct Patient;

#[handlers]
impl Patient {
    #[on_notice]
    fn begin_task(&self, ctx: &Ctx<Self>, end: oneshot::Receiver<()>) {
        ctx.task(end, |_, _, _| Ok(()));
    }

    #[on_req(concurrent = 2)]
    async fn long_poll(&self, end: oneshot::Receiver<()>) {
        let _ = end.await;
    }
}

#[test]
fn long_waits_that_hold_up_no_mail_are_healthy() {
    let builder =
        with_console().alarm_after(BRIEFLY).plugin_as("tasks", Patient).plugin_as("polls", Patient);
    let Stage { engine, witness, .. } = stage(builder, []);
    let [(_task, task_ends), (poll, poll_ends)] = [(); 2].map(|()| oneshot::channel());
    engine.get_named::<Patient>("tasks").unwrap().begin_task(task_ends).send().unwrap();
    let polls = engine.get_named::<Patient>("polls").unwrap();
    let asker = std::thread::spawn(move || polls.long_poll(poll_ends).wait());
    eventually(|| ["tasks", "polls"].iter().all(|name| witness.log.mentions(&[name, "stuck"])));
    let browser = Browser::of(&engine);
    browser.await_summary("Nothing is backed up.");
    eventually(|| browser.probes() == [200, 200]);
    drop(poll);
    asker.join().unwrap().unwrap();
}
