use std::error::Error;
use std::io::Read;
use std::time::Duration;

use ek_tcp::Framing;

use crate::*;

#[test]
fn a_batch_says_where_it_came_from_and_its_frames_share_a_buffer() {
    let (source, address) = alone(any_port());
    assert!(address.ip().is_loopback() && source.try_recv().is_none());
    let sender = send(address, "one\ntwo\n");
    let batch = source.recv().unwrap().unwrap();
    assert_eq!((&*batch.origin.source, batch.origin.connection), ("test", 1));
    assert_eq!(batch.origin.peer, sender.local_addr().unwrap());
    let frames: Vec<_> = batch.frames().collect();
    assert_eq!(frames, ["one", "two"]);
    assert_eq!(frames[0].as_ptr().wrapping_add(4), frames[1].as_ptr());

    source.close().unwrap();
    assert!(source.recv().is_none());
    assert_eq!(
        source.monitor().counters().to_string(),
        "connections=1 open=0 bytes=8 frames=2 buffered=0 pauses=0 failed_accepts=0 rejected=0"
    );
    std::net::TcpListener::bind(address).expect("the port is free");
}

#[test]
fn it_listens_on_ipv6() {
    let mut source = TcpSource::new(Settings { addr: "::1".parse().unwrap(), ..any_port() });
    match std::net::TcpListener::bind("[::1]:0") {
        Ok(_) => {
            send(source.start("six").unwrap(), "hello");
            assert_eq!(take(&source, 1), ["hello"]);
        }
        Err(_) => assert!(source.start("six").unwrap_err().to_string().contains("[::1]")),
    }
}

#[test]
fn a_port_in_use_fails_the_start() {
    let (_first, address) = alone(any_port());
    let second = TcpSource::new(Settings { port: address.port(), ..any_port() });
    let error = quiet().plugin_as("second", second).start().unwrap_err();
    let mut causes = std::iter::successors(Some(&error as &dyn Error), |&it| it.source());
    let kind = causes.find_map(|it| it.downcast_ref().map(std::io::Error::kind));
    assert_eq!(kind, Some(std::io::ErrorKind::AddrInUse));
    let error = error.to_string();
    assert!(
        error.contains("`second`") && error.contains(&format!("cannot listen on {address}")),
        "{error}"
    );
}

#[test]
fn frames_of_every_size_come_whole_with_any_size_of_read() {
    let lines: Vec<_> = (0..300).map(|n| format!("x{n}").repeat(n * n / 40)).collect();
    for tcp_recv_bytes in [7, 512, 64 << 10] {
        let (source, address) = alone(Settings { tcp_recv_bytes, ..any_port() });
        std::thread::scope(|scope| {
            scope.spawn(|| send(address, lines.join("\r\n")));
            assert!(take(&source, 300) == lines);
        });
    }
}

#[test]
fn rejections_come_in_their_place_and_garbage_ends_the_connection() {
    let (source, address) =
        alone(Settings { framing: Framing::Len, max_frame_bytes: 3, ..any_port() });
    let mut sender = send(address, "1 a4 long1 bjunk1 c");
    assert_eq!(take(&source, 4), ["a", "!too_long", "b", "!bad_count"]);
    assert_eq!(sender.read(&mut [0]).unwrap(), 0);
    send(address, "3 cu");
    let rejected = source.recv().unwrap().unwrap_err();
    assert_eq!((rejected.reason, &rejected.bytes[..]), (Reason::CutOff, &b"3 cu"[..]));
    assert_eq!(
        source.monitor().counters().rejected,
        [(Reason::TooLong, 1), (Reason::CutOff, 1), (Reason::BadCount, 1)].into()
    );
}

#[test]
fn a_pause_at_a_frame_boundary_settles_on_counts() {
    let (source, address) = alone(any_port());
    let mut sender = send(address, "3 one");
    assert_eq!(take(&source, 1), ["one"]);
    sender.write_all(b"4 t\nwo").unwrap();
    assert_eq!(take(&source, 1), ["t\nwo"]);
}

#[test]
fn a_line_cut_by_a_reset_is_not_passed_off_as_whole() {
    let (source, address) = alone(any_port());
    let sender = send(address, "whole\nprice=10");
    assert_eq!(take(&source, 1), ["whole"]);
    rustix::net::sockopt::set_socket_linger(&sender, Some(Duration::ZERO)).unwrap();
    drop(sender);
    assert_eq!(take(&source, 2), ["!cut_off", "!io"]);
}

#[test]
fn a_silent_connection_is_ended_and_its_last_line_kept() {
    let (source, address) =
        alone(Settings { idle_timeout: Duration::from_millis(300), ..any_port() });
    let mut sender = send(address, "last");
    assert_eq!(take(&source, 2), ["last", "!idle"]);
    assert_eq!(sender.read(&mut [0]).unwrap(), 0);
}

#[test]
fn past_max_connections_a_sender_waits_for_a_place_and_is_then_refused() {
    let (source, address) = alone(Settings { max_connections: 2, ..any_port() });
    (0..50).for_each(|_| drop(send(address, "brief\n")));
    assert_eq!(take(&source, 50), ["brief"; 50]);

    let staying = [(); 2].map(|()| send(address, "in\n"));
    assert_eq!(take(&source, 2), ["in"; 2]);
    let mut refused = send(address, "out\n");
    assert_eq!(take(&source, 1), ["!too_many_connections"]);
    assert!(refused.read(&mut [0]).is_err());
    drop(staying);
    eventually(|| source.monitor().counters().open == 0);
    send(address, "again\n");
    assert_eq!(take(&source, 1), ["again"]);
}

#[test]
fn close_delivers_what_has_arrived_even_on_connections_not_yet_accepted() {
    let (source, address) = alone(Settings { max_connections: 1, ..any_port() });
    let _open = send(address, "a\nb");
    ["c\n", "1 d", "e"].into_iter().for_each(|bytes| drop(send(address, bytes)));
    source.close().unwrap();
    assert_eq!(take(&source, 5), ["a", "b", "c", "d", "e"]);
    assert!(source.recv().is_none());
}

#[test]
fn close_reads_on_from_a_busy_sender_and_passes_off_no_part_of_a_line() {
    let (engine, monitor, sink) = hosted(any_port());
    sink.gate.open();
    let mut sender = send(monitor.local_addr(), "pri");
    eventually(|| monitor.counters().bytes == 3);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while sender.write_all(b"ce=1000\npri").is_ok() {
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        engine.close().unwrap();
    });
    assert!(sink.frames.all().iter().all(|(_, frame)| frame == b"price=1000"));
    assert_eq!(sink.rejected.all(), [Reason::CutOff, Reason::Closing]);
}

#[test]
fn close_reads_the_backlog_of_a_sender_that_nobody_has_received_from() {
    let (source, address) = alone(any_port());
    let line = "x".repeat(999) + "\n";
    std::thread::scope(|scope| {
        scope.spawn(|| drop(send(address, line.repeat(12_000))));
        eventually(|| source.monitor().counters().pauses > 0);
        source.close().unwrap();
    });
    let counters = source.monitor().counters();
    assert_eq!((counters.frames, counters.rejected.len()), (12_000, 0));
}

#[test]
fn a_pool_of_one_source_is_refused() {
    let builder = quiet().plugin_with("in", |_| Ok(TcpSource::new(any_port())));
    let error = builder.pool("in", 2).start().unwrap_err().to_string();
    assert!(error.contains("cannot be a pool"), "{error}");
}

#[test]
fn close_waits_for_a_slow_subscriber_to_take_what_a_sender_left_behind() {
    let (engine, monitor, sink) = hosted(any_port());
    let mut sender = send(monitor.local_addr(), "");
    let sent = crate::pressure::fill(&mut sender, &monitor);
    drop(sender);
    std::thread::scope(|scope| {
        scope.spawn(|| engine.close().unwrap());
        // Past the second for which a close serves as usual, it reads a paused connection.
        let paused_at = monitor.counters().bytes;
        eventually(|| monitor.counters().bytes > paused_at || monitor.counters().open == 0);
        sink.gate.open();
    });
    assert_eq!(monitor.counters().bytes, sent as u64);
}

#[test]
#[cfg(target_os = "linux")]
fn keepalive_is_on_unless_it_is_zero() {
    // The kernel's table calls the keepalive timer 2, and no timer 0.
    for (keepalive, timer) in [(any_port().keepalive, "02:"), (Duration::ZERO, "00:")] {
        let (source, address) = alone(Settings { keepalive, ..any_port() });
        let sender = send(address, "here\n");
        assert_eq!(take(&source, 1), ["here"]);
        let ports = [address, sender.local_addr().unwrap()].map(|it| format!(":{:04X}", it.port()));
        eventually(|| {
            std::fs::read_to_string("/proc/net/tcp").unwrap().lines().any(|line| {
                let fields: Vec<_> = line.split_whitespace().collect();
                fields[1].ends_with(&ports[0])
                    && fields[2].ends_with(&ports[1])
                    && fields[5].starts_with(timer)
            })
        });
    }
}
