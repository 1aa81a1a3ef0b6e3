use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use metrics_exporter_prometheus::PrometheusBuilder;

use crate::*;

fn scrape(address: SocketAddr) -> String {
    let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    page
}

#[test]
fn prometheus_scrapes_the_stats() {
    // The exporter does not tell its port, and another test may take a free one first.
    let address = (0..10)
        .map(|_| TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap())
        .find(|&address| PrometheusBuilder::new().with_http_listener(address).install().is_ok())
        .unwrap();
    let has = |lines: &[&str]| {
        let page = scrape(address);
        lines.iter().all(|wanted| page.lines().any(|line| line.starts_with(wanted)))
    };
    for round in 1..=2 {
        let builder = quiet().plugin_as("scraped", Puppet::default()).measure_latency();
        let engine = builder.start().unwrap();
        let puppet = engine.get::<Puppet>().unwrap();
        let gate = puppet.held();
        (0..3).for_each(|n| puppet.note(n).send().unwrap());
        puppet.fail("no").send().unwrap();
        eventually(|| {
            has(&[
                r#"ek_queued{plugin="scraped",route="note"} 3"#,
                r#"ek_running{plugin="scraped"} 1"#,
            ])
        });
        gate.open();
        engine.close().unwrap();
        let after = [
            &format!(r#"ek_handled_total{{plugin="scraped",route="note"}} {}"#, 3 * round),
            &format!(r#"ek_failed_total{{plugin="scraped",route="fail"}} {round}"#),
            r#"ek_queued{plugin="scraped",route="note"} 0"#,
            r#"ek_running{plugin="scraped"} 0"#,
            r#"ek_queue_peak{plugin="scraped"} 4"#,
            r#"ek_handler_seconds{plugin="scraped",route="go",quantile="0.99"} "#,
        ];
        assert!(has(&after), "{}", scrape(address));
    }
}
