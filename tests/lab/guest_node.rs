//! A node whose host is a guest.

use std::sync::Arc;

use super::{
    Cluster, DAEMON_UNIT, Guest, KUBELET_KUBECONFIG, Link, Node, OS_1, SERVER_NAME, Seen,
    listen_on_loopback,
};
use crate::support::*;

pub struct GuestNode {
    pub guest: Guest,
    pub node: Node,
    _link: Link,
}

impl GuestNode {
    /// `Done` at the config `a`, with a daemon that logs each command.
    pub fn join(cluster: Arc<Cluster>, tools: &[&str]) -> Self {
        let guest = Guest::boot(tools);
        let link = Link::new(guest.machine.network.inside(listen_on_loopback), cluster.address);
        let node = Node::register(cluster);
        guest.put(|files| {
            node.provision(files, json!({"osImageURL": OS_1, "config": noted("a")}));
            node.issue_credentials(files, link.address);
            let kubeconfig = files.read(KUBELET_KUBECONFIG).replace("127.0.0.1", SERVER_NAME);
            files.write(KUBELET_KUBECONFIG, kubeconfig);
            files.write("/etc/sysconfig/machine-config-daemon", "OPTIONS=--v=4\n");
        });
        guest.sh(&format!("systemctl enable --now {DAEMON_UNIT}")).ok();
        let mut joined = Self { guest, node, _link: link };
        joined.wait_for_done("a");
        joined
    }

    /// As the `Node`'s own, but the guest may reboot meanwhile.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, condition: impl Fn(&Seen) -> bool) -> Seen {
        self.guest.wait_until(what, |_| Some(self.node.get()).filter(&condition))
    }

    #[track_caller]
    pub fn wait_for_done(&mut self, label: &str) -> Seen {
        let config = self.node.config(label);
        self.wait_until(&format!("the node is Done at {label}"), |seen| {
            assert!(!seen.is("Degraded", ""), "{}", seen.annotation("reason"));
            seen.is_done_at(&config)
        })
    }
}
