//! A way to the API server on which one watch can be made to lag while all else works.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use super::{Api, Cluster, listen_on_loopback};
use crate::support::*;

pub struct LaggingProxy {
    listener: TcpListener,
    held: Arc<(Mutex<String>, Condvar)>,
}

impl LaggingProxy {
    /// It speaks plain HTTP, and asks as `user`.
    pub fn start(cluster: &Cluster, user: &Value) -> Self {
        let token = user["token"].as_str().unwrap().into();
        let api =
            Arc::new(Api::new(cluster.api.server.clone(), &cluster.authority.certificate(), token));
        let (listener, held) = (listen_on_loopback(), Arc::default());
        let (accepting, shared) = (listener.try_clone().unwrap(), Arc::clone(&held));
        thread::spawn(move || {
            for stream in accepting.incoming().map_while(Result::ok) {
                let (api, held) = (api.clone(), Arc::clone(&shared));
                thread::spawn(move || relay(&stream, &api, &held));
            }
        });
        Self { listener, held }
    }

    pub fn kubeconfig(&self) -> Value {
        plain_kubeconfig(&self.listener)
    }

    /// The watch of this collection, until another or none is named.
    pub fn hold_back(&self, collection: &str) {
        *self.held.0.lock().unwrap() = collection.into();
        self.held.1.notify_all();
    }
}

fn relay(
    mut stream: &TcpStream,
    api: &Api,
    (held, released): &(Mutex<String>, Condvar),
) -> io::Result<()> {
    let Some(Asked { method, target, body }) = Asked::read(stream) else { return Ok(()) };
    let response = api.send(&method, &target, body.as_ref()).map_err(io::Error::other)?;
    write!(stream, "HTTP/1.1 {}\r\nConnection: close\r\n\r\n", response.status())?;
    let watched = target.split('?').next().filter(|_| target.contains("watch=true"));
    for line in BufReader::new(response.into_body().into_reader()).lines() {
        let line = line? + "\n";
        drop(released.wait_while(held.lock().unwrap(), |held| watched == Some(held)));
        stream.write_all(line.as_bytes())?;
    }
    Ok(())
}

impl Drop for LaggingProxy {
    fn drop(&mut self) {
        self.hold_back("");
        // This ends the thread that is accepting.
        _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}
