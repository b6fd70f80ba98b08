//! A node whose host is only a scratch root. It needs no root, and runs no service.

use std::net::SocketAddr;
use std::ops::Deref;
use std::process::Command;
use std::sync::Arc;

use super::{Cluster, Node, Seen, loopback_address, scrape};
use crate::support::*;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

pub struct ScratchNode {
    pub daemon: Option<Process>,
    pub files: Scratch,
    metrics: SocketAddr,
    node: Node,
}

impl ScratchNode {
    /// Provisioned with the config `a`. Its daemon has yet to run.
    pub fn provision(cluster: Arc<Cluster>, ignition: &Value) -> Self {
        let metrics = loopback_address(18797);
        let (node, files) = (Node::register(cluster), Scratch::coreos());
        files.write(BOOT_ID, "boot");
        node.provision(&files, json!({"config": ignition}));
        node.issue_credentials(&files, node.cluster.address);
        Self { daemon: None, files, metrics, node }
    }

    /// `Done` at the config `a`.
    pub fn join(ignition: &Value) -> Self {
        Self::join_with(&[], ignition)
    }

    pub fn join_with(arguments: &[&str], ignition: &Value) -> Self {
        let mut node = Self::provision(Cluster::shared(), ignition);
        node.start(arguments);
        node.wait_for_done("a");
        node
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(DAEMON);
        command.env_clear().current_dir(self.files.directory.path());
        command
            .args(["start", "--kubelet-healthz-enabled=false", "--root-mount"])
            .arg(&self.files.root);
        command.arg(format!("--metrics-url={}", self.metrics));
        command
    }

    /// Returns the option that has the daemon act as `user`.
    pub fn save_kubeconfig(&self, user: Value) -> String {
        self.files.input("kubeconfig", self.cluster.kubeconfig(user).to_string());
        "--kubeconfig=kubeconfig".into()
    }

    /// Kills the daemon, if it is running, and starts another.
    pub fn start(&mut self, arguments: &[&str]) {
        self.start_as(self.command().args(arguments));
    }

    pub fn start_as(&mut self, command: &mut Command) {
        self.daemon = None;
        self.files.input("log", "");
        self.daemon = Some(Process::start(command, self.files.directory.path().join("log")));
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.files.directory.path().join("log")).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the daemon logs {text:?}"), || {
            self.log().contains(text).then_some(())
        });
    }

    /// Also waits for the status line, which is the last thing that the daemon writes.
    #[track_caller]
    pub fn wait_for_done(&self, label: &str) -> Seen {
        let seen = self.node.wait_for_done(label);
        self.wait_for_activity(&format!("at {}", self.config(label)));
        seen
    }

    #[track_caller]
    pub fn wait_for_due_reboot(&self, label: &str) {
        self.wait_for_activity(&format!("a reboot into {} is due", self.config(label)));
    }

    #[track_caller]
    pub fn wait_for_activity(&self, text: &str) {
        wait_until(&format!("the status has {text:?}"), || {
            self.activity().contains(text).then_some(())
        });
    }

    /// The daemon's status line, as `mcdctl status` has it.
    fn activity(&self) -> String {
        let status = self.files.mcdctl(&["status", "--json"]).ok().json();
        status["cluster"]["activity"].as_str().unwrap_or_default().into()
    }

    /// All that a scratch root has of a reboot is a new boot ID.
    pub fn new_boot(&self) {
        let id = self.files.read(BOOT_ID) + "+";
        self.files.input("boot_id", id);
        std::fs::rename(self.files.directory.path().join("boot_id"), self.files.path(BOOT_ID))
            .unwrap();
    }

    /// Sees an update that needs a reboot to its end.
    #[track_caller]
    pub fn reboot_into(&mut self, label: &str) {
        self.wait_for_due_reboot(label);
        self.daemon = None;
        self.new_boot();
        self.start(&[]);
        self.wait_for_done(label);
    }

    pub fn metrics(&self) -> String {
        scrape(self.metrics)
    }

    #[track_caller]
    pub fn wait_for_metric(&self, text: &str) {
        wait_until(&format!("the metrics have {text:?}"), || {
            self.metrics().contains(text).then_some(())
        });
    }
}

impl Deref for ScratchNode {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Drop for ScratchNode {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The daemon's log:\n{}", self.log());
        }
    }
}
