//! Asks a console as a browser would, over loopback.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::*;

pub struct Browser {
    pub address: String,
    pub token: String,
}

impl Browser {
    pub fn of(engine: &MainEngine) -> Self {
        Self::at(&engine.ask::<String>("console.link", ()).wait().unwrap())
    }

    pub fn at(link: &str) -> Self {
        let (address, token) =
            link["http://".len()..].trim_end_matches('/').split_once('/').unwrap();
        Self { address: address.to_owned(), token: token.to_owned() }
    }

    /// The status and the body. `headers` has whole lines.
    pub fn send(&self, method_and_path: &str, headers: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
            .write_all(format!("{method_and_path} HTTP/1.1\r\n{headers}\r\n").as_bytes())
            .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.trim_end().to_owned())
    }

    pub fn ask(&self, method_and_path: &str) -> (u16, String) {
        self.send(method_and_path, &format!("Host: {}\r\n", self.address))
    }

    pub fn press(&self, button: &str) -> (u16, String) {
        self.ask(&format!("POST /{}/{button}", self.token))
    }

    pub fn json(&self, path: &str) -> Value {
        let (status, body) = self.ask(&format!("GET /{}/{path}", self.token));
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The statuses of `/health` and `/ready`.
    pub fn probes(&self) -> [u16; 2] {
        ["GET /health", "GET /ready"].map(|probe| self.ask(probe).0)
    }

    /// Waits until the summary has just these sentences, where `#` stands for a number.
    #[track_caller]
    pub fn await_summary(&self, wanted: &str) {
        let until = Instant::now() + PATIENCE;
        loop {
            let sentences: Vec<String> =
                serde_json::from_value(self.json("view.json")["sentences"].take()).unwrap();
            let said = sentences.join(" ");
            let is_share = |word: &str| word.ends_with('%');
            let words: Vec<_> =
                said.split(' ').map(|word| if is_share(word) { "#%" } else { word }).collect();
            if words.join(" ") == wanted {
                return;
            }
            assert!(Instant::now() < until, "it still says: {said}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
