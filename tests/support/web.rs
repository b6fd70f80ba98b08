//! A web server on loopback that gives the answers that a test has set, and notes each request.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub struct Web {
    listener: TcpListener,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    answers: BTreeMap<String, Vec<u8>>,
    heads: Vec<String>,
}

pub fn hash_of(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256-{:x}", Sha256::digest(bytes))
}

impl Web {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (accepting, state) = (listener.try_clone().unwrap(), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        std::thread::spawn(move || {
            accepting.incoming().map_while(Result::ok).for_each(|it| _ = answer(&it, &shared))
        });
        Self { listener, state }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.listener.local_addr().unwrap())
    }

    /// Serves `body`, and returns it as a config's resource, with its hash.
    pub fn put(&self, path: &str, body: impl AsRef<[u8]>) -> Value {
        let body = body.as_ref();
        self.answer(path, &format!("200 OK\r\nContent-Length: {}", body.len()), body);
        json!({"source": self.url(path), "verification": {"hash": hash_of(body)}})
    }

    /// `head` is the status, and any headers.
    pub fn answer(&self, path: &str, head: &str, body: &[u8]) {
        let head = format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\n");
        self.state.lock().unwrap().answers.insert(path.into(), [head.as_bytes(), body].concat());
    }

    pub fn remove_all(&self) {
        self.state.lock().unwrap().answers.clear();
    }

    /// The heads of the requests since the last call, in lower case.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().heads)
    }
}

/// As a proxy, it answers in place of every server.
fn answer(mut stream: &TcpStream, state: &Mutex<State>) -> Option<()> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
    state.lock().unwrap().heads.push(head.to_lowercase());
    if head.starts_with("CONNECT") {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
        return answer(stream, state);
    }
    let found = state.lock().unwrap().answers.get(head.split([' ', '?']).nth(1)?).cloned();
    stream.write_all(&found.unwrap_or(b"HTTP/1.1 404 X\r\nContent-Length: 0\r\n\r\n".into())).ok()
}

impl Drop for Web {
    fn drop(&mut self) {
        // This ends the thread that is accepting.
        _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}
