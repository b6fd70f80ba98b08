//! An API server that answers as a test tells it to, for what a real one cannot be made to do.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::*;

/// Gets the path. It may block, and may answer with a status of its own.
type Script = dyn Fn(&str) -> Option<u16> + Send + Sync;

pub struct ScriptedApi {
    listener: TcpListener,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    objects: BTreeMap<String, Value>,
    script: Option<Arc<Script>>,
    posted: Vec<Value>,
}

impl ScriptedApi {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (accepting, state) = (listener.try_clone().unwrap(), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        thread::spawn(move || {
            for stream in accepting.incoming().map_while(Result::ok) {
                let state = shared.clone();
                thread::spawn(move || answer(&stream, &state));
            }
        });
        Self { listener, state }
    }

    pub fn kubeconfig(&self) -> Value {
        plain_kubeconfig(&self.listener)
    }

    /// A query makes no difference to what is served.
    pub fn put(&self, path: &str, object: Value) {
        self.state.lock().unwrap().objects.insert(path.into(), object);
    }

    pub fn script(&self, script: impl Fn(&str) -> Option<u16> + Send + Sync + 'static) {
        self.state.lock().unwrap().script = Some(Arc::new(script));
    }

    pub fn posted(&self) -> Vec<Value> {
        self.state.lock().unwrap().posted.clone()
    }
}

pub fn plain_kubeconfig(listener: &TcpListener) -> Value {
    let server = format!("http://{}", listener.local_addr().unwrap());
    json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
    })
}

/// A request.
pub struct Asked {
    pub method: String,
    pub target: String,
    pub body: Option<Value>,
}

impl Asked {
    pub fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let length =
            |line: &String| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok();
        let mut body = vec![0; head.iter().find_map(length).unwrap_or(0)];
        reader.read_exact(&mut body).ok()?;
        let mut words = head.first()?.split(' ').map(String::from);
        Some(Self {
            method: words.next()?,
            target: words.next()?,
            body: serde_json::from_slice(&body).ok(),
        })
    }
}

fn answer(mut stream: &TcpStream, state: &Mutex<State>) -> Option<()> {
    let Asked { target, body, .. } = Asked::read(stream)?;
    let path = target.split('?').next()?;
    let script = state.lock().unwrap().script.clone();
    let refusal = script.and_then(|script| script(path));
    let failure = |code| (code, json!({"kind": "Status", "code": code, "message": "as scripted"}));
    let mut state = state.lock().unwrap();
    let (code, reply) = match (refusal, body) {
        (Some(code), _) => failure(code),
        (None, Some(object)) => (201, state.posted.push_mut(object).clone()),
        (None, None) => state.objects.get(path).map_or(failure(404), |it| (200, it.clone())),
    };
    drop(state);
    let reply = reply.to_string();
    let head = format!("HTTP/1.1 {code} X\r\nConnection: close\r\nContent-Length: {}", reply.len());
    stream.write_all(format!("{head}\r\n\r\n{reply}").as_bytes()).ok()
}

impl Drop for ScriptedApi {
    fn drop(&mut self) {
        // This ends the thread that is accepting.
        _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}
