//! A node with a whole host, which runs our shipped units and really reboots.

use std::ops::Deref;
use std::sync::Arc;

use super::{Cluster, LabHost, Link, Node, Seen, listen_on_loopback, scrape};
use crate::support::*;

pub const DAEMON_UNIT: &str = "machine-config-daemon.service";

pub struct HostNode {
    pub host: LabHost,
    /// The host's only way to the API server.
    pub link: Link,
    node: Node,
}

impl HostNode {
    /// Provisioned with the config `a`, and switched off.
    pub fn provision(cluster: Arc<Cluster>, ignition: &Value) -> Self {
        Self::provision_with(cluster, json!({"config": ignition}))
    }

    pub fn provision_with(cluster: Arc<Cluster>, spec: Value) -> Self {
        let blank = Self::blank(cluster);
        blank.node.provision(&blank.host.files, spec);
        blank
    }

    /// Switched off, with no more than its kubelet's credentials.
    pub fn blank(cluster: Arc<Cluster>) -> Self {
        let host = LabHost::install();
        let listener = host.network.inside(listen_on_loopback);
        let (link, node) = (Link::new(listener, cluster.address), Node::register(cluster));
        node.issue_credentials(&host.files, link.address);
        Self { host, link, node }
    }

    /// Boots it with the daemon enabled, and waits until it is `Done`.
    pub fn join(&mut self) {
        self.host.enable(DAEMON_UNIT);
        self.host.reset();
        self.wait_for_done("a");
    }

    /// As the `Node`'s own, but the host may reboot meanwhile.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, condition: impl Fn(&Seen) -> bool) -> Seen {
        self.host.wait_until(what, |_| Some(self.node.get()).filter(&condition))
    }

    #[track_caller]
    pub fn wait_for_done(&mut self, label: &str) -> Seen {
        let config = self.config(label);
        self.wait_until(&format!("the node is Done at {label}"), |seen| seen.is_done_at(&config))
    }

    #[track_caller]
    pub fn wait_for(&mut self, state: &str, reason: &str) -> Seen {
        self.wait_until(&format!("the node is {state}: {reason}"), |seen| seen.is(state, reason))
    }

    /// Waits for the line that `systemctl status` shows.
    #[track_caller]
    pub fn wait_for_status(&mut self, text: &str) {
        self.host.wait_until(&format!("the status has {text:?}"), |host| {
            let mut show =
                host.enter(&["systemctl", "show", "--property=StatusText", DAEMON_UNIT])?;
            run(&mut show).stdout.contains(text).then_some(())
        });
    }

    pub fn metrics(&self) -> String {
        self.host.network.inside(|| scrape(([127, 0, 0, 1], 8797).into()))
    }

    /// Under `/proc`.
    pub fn daemon_directory(&self) -> String {
        let shown =
            self.host.run(&["systemctl", "show", "--value", "--property=MainPID", DAEMON_UNIT]);
        format!("{}/{}", self.host.processes(), shown.ok().stdout.trim())
    }

    /// systemd starts another.
    pub fn kill_daemon(&self) {
        self.host
            .run(&["systemctl", "kill", "--kill-whom=main", "--signal=KILL", DAEMON_UNIT])
            .ok();
    }

    /// Adds to the daemon's unit, from the next boot on.
    pub fn drop_in(&self, name: &str, settings: &str) {
        let path = format!("/usr/lib/systemd/system/{DAEMON_UNIT}.d/{name}.conf");
        self.host.files.write(&path, format!("[Service]\n{settings}\n"));
    }
}

impl Deref for HostNode {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}
