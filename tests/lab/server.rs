//! The config server, and a client for it that shares none of its code.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use base64::prelude::*;

use super::{Authority, Cluster, MCO_API, loopback_address};
use crate::support::*;

pub const MCO_NAMESPACE: &str = "openshift-machine-config-operator";
pub const SERVED_KUBECONFIG: &str = "/etc/kubernetes/kubeconfig";
pub const BOOTSTRAP_KUBECONFIG: &str =
    "clusters:\n- cluster: {server: 'https://api.test'}\n  name: local\n";

pub struct Server {
    pub process: Option<Process>,
    /// Its working directory, which holds all that it reads.
    pub files: Scratch,
    pub plain: SocketAddr,
    pub secure: SocketAddr,
    arguments: Vec<String>,
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Server {
    /// In bootstrap mode, with the config `first` for the pool `master`. It has yet to run.
    pub fn bootstrap(spec: Value) -> Self {
        let server =
            Self::with(["bootstrap", "--server-basedir=.", "--bootstrap-kubeconfig=kubeconfig"]);
        server.files.write("/kubeconfig", BOOTSTRAP_KUBECONFIG);
        server.save("/controller-config/machine-config-controller.yaml", &json!({"spec": {}}));
        server.save(
            "/machine-pools/master.yaml",
            &json!({"status": {"configuration": {"name": "first"}}}),
        );
        server.save("/machine-configs/first.yaml", &machine_config("first", spec));
        server
    }

    /// In bootstrap mode, and running.
    pub fn of(ignition: &Value) -> Self {
        let mut server = Self::bootstrap(json!({"config": ignition}));
        server.start(&[]);
        server
    }

    /// With the rights that we ship. It has yet to run.
    pub fn in_cluster(cluster: &Cluster, api_server_url: &str) -> Self {
        let url = format!("--apiserver-url={api_server_url}");
        let server =
            Self::with(["start", "--kubeconfig=kubeconfig", "--bootstrap-token-dir=.", &url]);
        cluster
            .kubectl(&["apply", "-f", &format!("{PROJECT}/packaging/manifests/server-rbac.yaml")])
            .ok();
        let token =
            cluster.kubectl(&["create", "token", "-n", MCO_NAMESPACE, "machine-config-server"]);
        let kubeconfig = cluster.kubeconfig(json!({"token": token.ok().stdout.trim()}));
        server.files.write("/kubeconfig", kubeconfig.to_string()).write("/token", "first-token");
        server.files.write("/ca.crt", cluster.authority.certificate());
        server
    }

    fn with<const N: usize>(arguments: [&str; N]) -> Self {
        let plain = loopback_address(22624);
        let mut arguments = Vec::from(arguments.map(String::from));
        arguments.extend([format!("--bind-address={}", plain.ip()), "--secure-port=0".into()]);
        Self {
            process: None,
            files: Scratch::bare(),
            plain,
            secure: (plain.ip(), 22623).into(),
            arguments,
        }
    }

    pub fn save(&self, path: &str, object: &Value) {
        self.files.write(path, serde_yaml::to_string(object).unwrap());
    }

    /// Turns the secure port on. Returns the authority, which keeps its files in `/pki`.
    pub fn use_tls(&mut self) -> Authority {
        fs::create_dir(self.files.path("/pki")).unwrap();
        let authority = Authority::create(&self.files.path("/pki"));
        authority.issue("tls", "/CN=first", &format!("IP:{}", self.secure.ip()));
        self.arguments.extend(
            ["--secure-port=22623", "--cert=pki/tls.crt", "--key=pki/tls.key"].map(String::from),
        );
        authority
    }

    /// It serves anybody, unless an option says who is served.
    pub fn command(&self, options: &[&str]) -> Command {
        let mut command = Command::new(SERVER);
        if !options.iter().any(|it| it.starts_with("--auth") || it.starts_with("--allow")) {
            command.arg("--allow-anonymous");
        }
        command.env_clear().current_dir(&self.files.root).args(&self.arguments).args(options);
        command
    }

    /// Returns once it is listening.
    pub fn start(&mut self, options: &[&str]) {
        self.process = None;
        self.files.input("log", "");
        let log = self.files.directory.path().join("log");
        let command = &mut self.command(options);
        let process = self.process.insert(Process::start(command, log));
        wait_until("the server listens", || {
            assert!(process.status().is_none(), "{}", process.output());
            process.output().contains("listening at").then_some(())
        });
    }

    pub fn log(&self) -> String {
        self.process.as_ref().map(Process::output).unwrap_or_default()
    }

    /// Sends these bytes, and returns all that comes until the server closes the connection.
    pub fn exchange(&self, request: impl AsRef<[u8]>) -> String {
        let mut stream = TcpStream::connect(self.plain).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(request.as_ref()).unwrap();
        let mut text = String::new();
        stream.read_to_string(&mut text).unwrap();
        text
    }

    pub fn ask(&self, method: &str, target: &str, headers: &[&str]) -> Answer {
        let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
        let text = self.exchange(format!(
            "{method} {target} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n{headers}\r\n"
        ));
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub fn get(&self, target: &str) -> Answer {
        self.ask("GET", target, &[])
    }

    pub fn config(&self, pool: &str, version: &str) -> Answer {
        self.ask("GET", &format!("/config/{pool}"), &[&accept(version)])
    }

    /// Waits for an answer about a pool, as a watch takes a moment.
    #[track_caller]
    pub fn wait_for(&self, pool: &str, condition: impl Fn(&Answer) -> bool) -> Answer {
        wait_until("the answer is as expected", || {
            Some(self.config(pool, "3.5.0")).filter(&condition)
        })
    }

    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let page = self.get("/metrics").body;
        let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {name} in {page}")).parse().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", self.log());
        }
    }
}

pub fn accept(version: &str) -> String {
    format!("Accept: application/vnd.coreos.ignition+json;version={version}, */*;q=0.1")
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    /// The entry of a file, if the answer is a config that has one.
    pub fn entry(&self, path: &str) -> Option<Value> {
        let config: Value = serde_json::from_str(&self.body).ok()?;
        config["storage"]["files"].as_array()?.iter().find(|file| file["path"] == path).cloned()
    }

    /// Its contents, or nothing.
    pub fn file(&self, path: &str) -> String {
        let entry = self.entry(path).unwrap_or_default();
        let source = entry["contents"]["source"].as_str().unwrap_or("data:,");
        match source.split_once(',').unwrap() {
            ("data:", text) => {
                percent_encoding::percent_decode_str(text).decode_utf8().unwrap().into()
            }
            (_, encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap(),
        }
    }

    #[track_caller]
    pub fn object(&self, path: &str) -> Value {
        serde_yaml::from_str(&self.file(path)).unwrap()
    }
}

impl Cluster {
    /// Makes or replaces an object of the Machine Config API.
    pub fn put(&self, kind: &str, name: &str, spec: Value, status: Value) {
        let collection = format!("{MCO_API}/{}s", kind.to_lowercase());
        let path = format!("{collection}/{name}");
        match self.api.find(&path) {
            Some(_) => {
                self.api.patch(&path, &json!([{"op": "add", "path": "/spec", "value": spec}]))
            }
            None => self
                .api
                .create(&collection, &with(machine_config(name, spec), json!({"kind": kind}))),
        };
        if !status.is_null() {
            self.api.patch(&format!("{path}/status"), &json!({"status": status}));
        }
    }

    /// A pool that is at one config and on its way to another.
    pub fn put_pool(&self, name: &str, [current, target]: [&str; 2], updated: u32) {
        let status = json!({"configuration": {"name": current}, "updatedMachineCount": updated});
        self.put("MachineConfigPool", name, json!({"configuration": {"name": target}}), status);
    }

    pub fn put_controller_config(&self, spec: Value) {
        self.put("ControllerConfig", "machine-config-controller", spec, Value::Null);
    }
}
