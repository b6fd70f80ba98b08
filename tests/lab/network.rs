//! Addresses, a network of a host's own, and a link to the API server that can be cut.

use std::fs::File;
use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use nix::sched::{CloneFlags, setns, unshare};

use crate::support::*;

/// The kubelet refuses an address on loopback. This one is reserved for examples.
pub const HOST_ADDRESS: &str = "192.0.2.2";

/// An address that nobody else has, so that ports need not be searched for.
pub fn loopback_address(port: u16) -> SocketAddr {
    static NEXT: AtomicU8 = AtomicU8::new(2);
    let [.., high, low] = std::process::id().to_be_bytes();
    ([127, high | 0x80, low, NEXT.fetch_add(1, Ordering::Relaxed)], port).into()
}

/// At an address that the API server's certificate covers.
pub fn listen_on_loopback() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

/// The metrics at `address`, or nothing if nobody is listening yet.
pub fn scrape(address: SocketAddr) -> String {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let response = agent.get(format!("http://{address}/metrics")).call();
    response.map(|mut response| response.body_mut().read_to_string().unwrap()).unwrap_or_default()
}

/// A network namespace with no way out. It outlasts its host's reboots.
pub struct Network(File);

impl Network {
    pub fn new() -> Self {
        let create = || {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            tool("ip", &[&"link", &"set", &"lo", &"up"]);
            tool("ip", &[&"address", &"add", &HOST_ADDRESS, &"dev", &"lo"]);
            Self(File::open("/proc/thread-self/ns/net").unwrap())
        };
        thread::spawn(create).join().unwrap()
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    /// A socket stays in the network that it was made in.
    pub fn inside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter = || setns(self.0.as_fd(), CloneFlags::CLONE_NEWNET).map(|()| work()).unwrap();
        thread::scope(|scope| scope.spawn(enter).join().unwrap())
    }
}

/// Passes each connection on to a server.
pub struct Link {
    pub address: SocketAddr,
    listener: TcpListener,
    /// None while it is cut.
    connections: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Link {
    pub fn new(listener: TcpListener, server: SocketAddr) -> Self {
        Self::greeting(listener, server, |_| {})
    }

    /// Has `greet` deal with each client first, as a proxy does.
    pub fn greeting(
        listener: TcpListener,
        server: SocketAddr,
        greet: impl Fn(&TcpStream) + Send + 'static,
    ) -> Self {
        let connections = Arc::new(Mutex::new(Some(Vec::new())));
        let (accepting, shared) = (listener.try_clone().unwrap(), connections.clone());
        thread::spawn(move || {
            for near in accepting.incoming().map_while(Result::ok) {
                greet(&near);
                if let Some(open) = &mut *shared.lock().unwrap()
                    && let Ok(far) = TcpStream::connect(server)
                {
                    pump(&near, &far);
                    pump(&far, &near);
                    open.push(near);
                }
            }
        });
        Self { address: listener.local_addr().unwrap(), listener, connections }
    }

    pub fn cut(&self) {
        for connection in self.connections.lock().unwrap().take().unwrap_or_default() {
            _ = connection.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self) {
        self.connections.lock().unwrap().get_or_insert_default();
    }
}

fn pump(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    _ = to.set_nodelay(true);
    thread::spawn(move || {
        _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    });
}

impl Drop for Link {
    fn drop(&mut self) {
        self.cut();
        // This ends the thread that is accepting.
        _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}
