//! Clients that are idle, slow, many or malformed.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;

use crate::lab::*;
use crate::support::*;

const REQUEST: &str = "GET /config/master HTTP/1.1\r\n\r\n";

fn open(server: &Server, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.plain).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(start.as_bytes()).unwrap();
    stream
}

#[test]
fn stalled_connections_keep_nobody_out_however_many_they_are() {
    let server = Server::of(&noted(&"a".repeat(100_000)));
    let never_read = REQUEST.repeat(100);
    let kinds = ["", "GET /config/mas", "GET /healthz HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\nA: "];
    let stall = |number: usize| {
        open(&server, if number.is_multiple_of(50) { &never_read } else { kinds[number % 4] })
    };
    let mut stalled = Vec::from_iter((0..200).map(stall));
    assert_eq!(server.config("master", "3.2.0").file(NOTE).len(), 100_000);
    assert_eq!(server.metric("mcs_connections_evicted_total"), 0);

    stalled.extend((200..600).map(stall));
    assert_eq!(server.config("master", "3.2.0").file(NOTE).len(), 100_000);
    assert!(
        server.metric("mcs_connections") <= 512
            && server.metric("mcs_connections_evicted_total") > 0
    );
}

#[test]
fn a_trickle_does_not_keep_a_connection() {
    let server = Server::of(&empty());
    let mut stream = open(&server, "GET / HTTP/1.1\r\nA: ");
    stream.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    wait_until("it is cut off", || {
        _ = stream.write_all(b"a");
        let is_open = stream
            .read(&mut [0])
            .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock);
        (!is_open).then_some(())
    });
}

#[test]
fn what_is_malformed_or_too_large_is_answered_and_closed() {
    let server = Server::of(&empty());
    let smuggled = format!("Content-Length: {}\r\n\r\n{REQUEST}", REQUEST.len());
    for (request, status) in [
        ("\x16\x03\x01\x02".into(), "400"),
        ("GET\r\n\r\n".into(), "400"),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(), "400"),
        (format!("GET /{} HTTP/1.1\r\n\r\n", "a".repeat(100_000)), "431"),
        (format!("GET / HTTP/1.1\r\n{}\r\n", "A: a\r\n".repeat(100)), "431"),
        (format!("GET /healthz HTTP/1.1\r\n{smuggled}"), "200"),
        (format!("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{REQUEST}"), "405"),
        (format!("GET /healthz HTTP/1.0\r\n\r\n{REQUEST}"), "200"),
    ] {
        let answer = server.exchange(&request);
        assert_eq!(
            (&answer[9..12], answer.matches("HTTP/1.1").count()),
            (status, 1),
            "{request:.50}"
        );
    }
    let several = "GET /healthz HTTP/1.1\r\n\r\nHEAD /config/master HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nConnection: Close\r\n\r\n";
    let answers = server.exchange(several);
    assert_eq!(
        Vec::from_iter(answers.split("HTTP/1.1 ").skip(1).map(|answer| &answer[..3])),
        ["200", "200", "404"]
    );
}

#[test]
fn a_stop_waits_for_a_reply_that_is_under_way_and_not_for_an_idle_client() {
    let mut server = Server::of(&noted(&"a".repeat(6_000_000)));
    let _idle = open(&server, "");
    let mut stream = open(&server, "GET /config/master HTTP/1.0\r\n\r\n");
    stream.read_exact(&mut [0]).unwrap();
    let process = server.process.as_mut().unwrap();
    process.signal(Signal::TERM);
    wait_until("it is stopping", || process.output().contains("stopping").then_some(()));
    let late = TcpStream::connect(server.plain).and_then(|mut late| {
        late.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").and_then(|()| late.read(&mut [0]))
    });
    assert!(late.is_err(), "it has accepted another connection");
    let mut rest = String::new();
    stream.read_to_string(&mut rest).unwrap();
    serde_json::from_str::<Value>(rest.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert!(server.process.as_mut().unwrap().wait().success());
    assert!(!server.log().contains("cutting off"));
}

#[test]
fn a_flood_of_refusals_is_abridged_and_does_not_hide_who_got_a_config() {
    let server = Server::of(&empty());
    let flood = "GET /config/other HTTP/1.1\r\n\r\n".repeat(300);
    server.exchange(flood + "GET /config/master HTTP/1.0\r\n\r\n");
    assert!(server.log().contains("served first"));
    wait_until("it has owned up", || {
        server.get("/config/other");
        server.log().contains("lines were left out").then_some(())
    });
}
