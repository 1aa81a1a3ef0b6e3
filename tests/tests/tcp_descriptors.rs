//! A TCP source that runs out of descriptors. The limit is the process's, so this test is alone.
//! Other systems may drop a connection that cannot be accepted.
#![cfg(target_os = "linux")]

use std::io::Write;
use std::time::Instant;

use ek_tcp::{Settings, TcpSource};
use ek_tests::eventually;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[test]
fn running_out_of_descriptors_neither_spins_nor_ends_the_listener() {
    let mut source = TcpSource::new(Settings { port: 0, ..Settings::default() });
    let address = source.start("test").unwrap();
    let mut first = std::net::TcpStream::connect(address).unwrap();
    eventually(|| source.monitor().counters().open == 1);

    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let mut hoard: Vec<_> = std::iter::from_fn(|| first.try_clone().ok()).collect();
    hoard.pop();
    let begun = Instant::now();
    let mut second = std::net::TcpStream::connect(address).unwrap();
    second.write_all(b"waited\n").unwrap();
    eventually(|| source.monitor().counters().failed_accepts >= 3);
    let attempts = source.monitor().counters().failed_accepts;
    assert!(u128::from(attempts) <= 2 + begun.elapsed().as_millis() / 20, "{attempts} attempts");

    let next = || source.recv().unwrap().unwrap().frames().next().unwrap();
    first.write_all(b"served\n").unwrap();
    assert_eq!(next(), "served");
    drop(hoard);
    assert_eq!(next(), "waited");
}
