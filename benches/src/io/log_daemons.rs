//! A daemon that takes syslog lines over TCP, and writes to a file those that contain `ERROR`. The lines are of
//! 60 to 400 bytes, and about a third match.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use super::tcp::{listen, start_rsyslog, wait_until};
use crate::work::each;

/// With this as its first argument, this program is the pipeline example.
pub const AS_PIPELINE: &str = "--as-pipeline";
const LINES_PER_WRITE: usize = 250;

fn lines(count: u64) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut line = |number| {
        let level = if rng.u8(..3) == 0 { "ERROR" } else { "INFO" };
        let text: String = (0..rng.usize(20..360)).map(|_| rng.lowercase()).collect();
        format!("<13>Jan  1 00:00:00 host app: {level} {number} {text}\n")
    };
    (0..count).map(&mut line).collect()
}

/// `start` is given the address, the file to write, and a place for its configuration.
fn timed(senders: usize, count: u64, start: impl FnOnce(SocketAddr, &Path, &Path) -> Child) -> f64 {
    let lines = lines(count);
    let mut expected: Vec<_> = lines.iter().filter(|line| line.contains("ERROR")).collect();
    let size: usize = expected.iter().map(|line| line.len()).sum();
    let writes: Vec<_> = lines.chunks(LINES_PER_WRITE).map(<[_]>::concat).collect();
    let (folder, address) = (tempfile::tempdir().unwrap(), listen().local_addr().unwrap());
    let out = folder.path().join("out");
    let mut daemon = start(address, &out, &folder.path().join("config"));
    wait_until(|| TcpStream::connect(address).is_ok());
    let streams: Vec<_> = (0..senders).map(|_| TcpStream::connect(address).unwrap()).collect();

    let begun = Instant::now();
    for (write, mut stream) in writes.iter().zip(streams.iter().cycle()) {
        stream.write_all(write.as_bytes()).unwrap();
    }
    wait_until(|| std::fs::metadata(&out).is_ok_and(|it| it.len() >= size as u64));
    let time = each(begun, count);
    daemon.kill().and_then(|()| daemon.wait()).unwrap();

    let written = std::fs::read_to_string(out).unwrap();
    let mut written: Vec<_> = written.split_inclusive('\n').collect();
    written.sort_unstable();
    expected.sort_unstable();
    assert!(written == expected, "the file has other lines");
    time
}

pub fn ours(senders: usize, count: u64) -> f64 {
    timed(senders, count, |address, out, config| {
        let text = format!(
            r#"instances = [
                {{ key = "in", connect = "tcp_source", params = {{ port = {} }} }},
                {{ key = "errors", connect = "filter", inputs = ["in"], params = {{ contains = "ERROR" }} }},
                {{ key = "out", connect = "file_sink", inputs = ["errors"], params = {{ path = {out:?} }} }},
            ]"#,
            address.port()
        );
        std::fs::write(config, text).unwrap();
        let mut daemon = Command::new(std::env::current_exe().unwrap());
        daemon.arg(AS_PIPELINE).arg(config).stderr(Stdio::null()).spawn().unwrap()
    })
}

/// With `imptcp`. It filters and writes the raw message, so it need not format one.
pub fn rsyslog(senders: usize, count: u64) -> f64 {
    timed(senders, count, |address, out, config| {
        let text = format!(
            r#"global(net.enableDNS="off")
            module(load="imptcp")
            template(name="raw" type="string" string="%rawmsg%\n")
            input(type="imptcp" address="127.0.0.1" port="{}" ruleset="errors" socketBacklog="4096")
            ruleset(name="errors") {{
                if $rawmsg contains "ERROR" then action(type="omfile" file={out:?} template="raw" ioBufferSize="256k")
            }}"#,
            address.port()
        );
        start_rsyslog(config, &text)
    })
}
