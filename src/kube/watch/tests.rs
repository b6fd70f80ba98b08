//! The faults that a real API server will not produce on demand, from a scripted one.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use super::events::Versioned;
use super::*;
use crate::kube::Origin;

const STREAM: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n";
/// At the end of a reply: keep the connection open, and send nothing more.
const HANG: &str = "...";

fn event(kind: &str, version: u32) -> String {
    format!(r#"{{"type":"{kind}","object":{{"metadata":{{"resourceVersion":"{version}"}}}}}}"#)
        + "\n"
}

/// Follows an object through `replies`. Returns what was asked and when, and what was received.
fn follow_script(replies: Vec<String>) -> (Vec<(String, Instant)>, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = format!(
        "current-context: c\ncontexts: [{{name: c, context: {{cluster: k}}}}]\nclusters: [{{name: k, cluster: {{server: 'http://{}'}}}}]",
        listener.local_addr().unwrap()
    );
    let server = thread::spawn(move || {
        let mut hanging = Vec::new();
        let serve = |reply: String| {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let target = head[0].split(' ').nth(1).unwrap();
            let asked = (target.rsplit(['&', '/']).next().unwrap().to_owned(), Instant::now());
            stream.write_all(reply.trim_end_matches(HANG).as_bytes()).unwrap();
            hanging.extend(reply.ends_with(HANG).then_some(stream));
            asked
        };
        replies.into_iter().chain([STREAM.to_owned() + &event("ADDED", 99)]).map(serve).collect()
    });
    let read = Arc::new(move |_: &_| Ok(Some(kubeconfig.clone().into_bytes())));
    let client = Client::new(Origin::Kubeconfig(vec!["config".into()], read));
    let idle_timeout = Duration::from_secs(2);
    let watch = Watch { idle_timeout, ..Watch::new(&client, Resource::NODES, "n") };
    let mut received = Vec::new();
    watch.run(|state: ApiResult<Option<Versioned>>| {
        received.push(match state {
            Ok(Some(object)) if object.metadata.resource_version == "99" => return Break(()),
            Ok(Some(object)) => object.metadata.resource_version,
            Ok(None) => "deleted".into(),
            Err(_) => "failure".into(),
        });
        Continue(())
    });
    (server.join().unwrap(), received)
}

fn targets(asked: &[(String, Instant)]) -> Vec<&str> {
    asked.iter().map(|(target, _)| target.as_str()).collect()
}

#[test]
fn resumes_at_a_bookmark_and_finds_a_deletion_that_a_410_hid() {
    let (asked, received) = follow_script(vec![
        format!("{STREAM}{}{}", event("ADDED", 1), event("BOOKMARK", 7)),
        format!("{STREAM}{}\n", r#"{"type":"ERROR","object":{"code":410}}"#),
        "HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n".into(),
    ]);
    assert_eq!(targets(&asked), ["resourceVersion=", "resourceVersion=7", "n", "resourceVersion="]);
    assert_eq!(received, ["1", "deleted"]);
}

#[test]
fn a_silent_watch_is_resumed_and_is_no_failure() {
    let (asked, received) = follow_script(vec![format!("{STREAM}{}{HANG}", event("ADDED", 1))]);
    assert_eq!(targets(&asked), ["resourceVersion=", "resourceVersion=1"]);
    assert_eq!(received, ["1"]);
}

#[test]
fn a_garbled_or_unanswered_watch_is_replaced() {
    let first = format!("{STREAM}{}", event("ADDED", 1));
    let object = format!(r#"{STREAM}{{"metadata":{{"resourceVersion":"2"}}}}"#);
    for faults in [vec![format!("{first}{{\"type\":")], vec![first, HANG.into()]] {
        let (asked, received) = follow_script([faults, vec![object.clone()]].concat());
        assert!(targets(&asked).ends_with(&["n", "resourceVersion="]));
        assert_eq!(received, ["1", "failure", "2"]);
    }
}

#[test]
fn retry_after_is_honoured() {
    let busy = "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nConnection: close\r\n\r\n";
    let (asked, _) = follow_script(vec![busy.into()]);
    assert!(asked[1].1 - asked[0].1 >= Duration::from_secs(1));
}
