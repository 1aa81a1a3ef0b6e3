//! Runs the server, and calls it over HTTP.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn concurrent_requests_are_all_counted_and_the_server_stops_cleanly() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_web"));
    let mut server = Server(command.arg("127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap());
    let mut output = BufReader::new(server.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let base = output.next().unwrap().replace("listening on ", "http://");
    let config =
        ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(60)));
    let client = ureq::Agent::from(config.build());
    let url = |name: u32| format!("{base}/hits/page{name}");

    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (0..50).for_each(|n| drop(client.post(url(n % 5)).send_empty().unwrap()))
            });
        }
    });
    for name in 0..5 {
        assert_eq!(
            client.get(url(name)).call().unwrap().body_mut().read_to_string().unwrap(),
            "40"
        );
    }
    assert!(matches!(client.get(url(5)).call(), Err(ureq::Error::StatusCode(404))));

    drop(client);
    if cfg!(windows) {
        // A Ctrl-C there goes to all who share the console, this test included.
        return;
    }
    let interrupt = format!("kill -INT {}", server.0.id());
    assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    assert_eq!(output.next().unwrap(), "206 requests handled");
    assert!(server.0.wait().unwrap().success());
}
