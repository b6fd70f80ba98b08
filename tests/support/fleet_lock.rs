//! A FleetLock server with one slot in the group `default`: either the real airlock, or one that is
//! written from the protocol's specification and answers 400 to any request that departs from it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use super::*;

pub struct FleetLock {
    pub address: SocketAddr,
    /// What comes before `/v1`.
    pub base: &'static str,
    listener: Option<TcpListener>,
    _airlock: Option<([Process; 2], Scratch)>,
}

impl FleetLock {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (accepting, mut holder) = (listener.try_clone().unwrap(), None);
        std::thread::spawn(move || {
            accepting.incoming().map_while(Result::ok).for_each(|it| _ = answer(&it, &mut holder))
        });
        let address = listener.local_addr().unwrap();
        Self { address, base: "/base", listener: Some(listener), _airlock: None }
    }

    /// It and its etcd listen at the IP address of `address`, which nobody else may have.
    pub fn airlock(address: SocketAddr) -> Self {
        let (files, ip, port) = (Scratch::bare(), address.ip(), address.port());
        files.write(
            "/airlock.toml",
            format!(
                "[service]\naddress = '{ip}'\nport = {port}\ntls = false\n[status]\nenabled = false\n\
                 [etcd3]\nendpoints = ['http://{ip}:12379']\n[lock]\ndefault_slots = 1\n"
            ),
        );
        let start = |program: &Path, arguments: &str| {
            let mut command = Command::new(program);
            command.env_clear().current_dir(&files.root).args(arguments.split(' '));
            Process::start(&mut command, files.directory.path().join("log"))
        };
        let etcd = format!(
            "--data-dir=etcd --listen-client-urls=http://{ip}:12379 --advertise-client-urls=http://{ip}:12379 --listen-peer-urls=http://{ip}:12380"
        );
        let airlock =
            Path::new(&std::env::var("MC_AIRLOCK").expect("MC_AIRLOCK is set")).join("airlock");
        let processes =
            [start(&which("etcd"), &etcd), start(&airlock, "serve --config airlock.toml")];
        let server = Self { address, base: "", listener: None, _airlock: Some((processes, files)) };
        wait_until("airlock answers", || server.request("steady-state", "probe").then_some(()));
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}{}", self.address, self.base)
    }

    /// Returns whether it succeeds.
    pub fn request(&self, operation: &str, id: &str) -> bool {
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let post = agent.post(format!("{}/v1/{operation}", self.url()));
        let body = json!({"client_params": {"id": id, "group": "default"}}).to_string();
        post.header("fleet-lock-protocol", "true").send(body).is_ok()
    }

    /// Takes the slot for an instant, to find out.
    pub fn is_free(&self) -> bool {
        self.request("pre-reboot", "probe") && self.request("steady-state", "probe")
    }
}

fn answer(mut stream: &TcpStream, holder: &mut Option<String>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let body: Value = serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
    let [id, group] = ["id", "group"].map(|it| body["client_params"][it].as_str().unwrap_or(""));
    let is_free = holder.as_ref().is_none_or(|it| it == id);
    let error = match head.first()?.as_str() {
        _ if id.is_empty() || !head.contains(&"fleet-lock-protocol: true".into()) => {
            Some((400, "invalid_request", "the ID or the header is missing"))
        }
        _ if group != "default" => Some((400, "unknown_group", "unknown group")),
        "POST /base/v1/pre-reboot HTTP/1.1" if is_free => {
            *holder = Some(id.into());
            None
        }
        "POST /base/v1/pre-reboot HTTP/1.1" => Some((423, "full", "all slots are locked")),
        "POST /base/v1/steady-state HTTP/1.1" => {
            holder.take_if(|_| is_free);
            None
        }
        _ => Some((400, "invalid_request", "no such endpoint")),
    };
    let (status, body) = error.map_or((200, String::new()), |(status, kind, value)| {
        (status, json!({"kind": kind, "value": value}).to_string())
    });
    write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len()).ok()
}

impl Drop for FleetLock {
    fn drop(&mut self) {
        // This ends the thread that is accepting.
        self.listener
            .iter()
            .for_each(|it| _ = rustix::net::shutdown(it, rustix::net::Shutdown::Both));
    }
}
