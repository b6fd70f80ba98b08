//! A cluster with one whole node, to play with. `tests/lab/up` runs this.

#[allow(dead_code, unused_imports)]
#[path = "mod.rs"]
mod lab;
#[allow(dead_code, unused_imports)]
#[path = "../support/mod.rs"]
mod support;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use self::lab::*;
use self::support::*;

fn main() {
    let mut node = HostNode::provision(Cluster::start(), &noted("a"));
    node.install_kubelet();
    node.join();
    node.run_pod("web", json!({}), json!({"terminationGracePeriodSeconds": 1}));
    node.publish("b", &noted("b"));
    println!(
        "\nThe lab is up. In another shell:\n
  export KUBECONFIG={kubeconfig} PATH=$PATH:{programs}
  kubectl annotate --overwrite node {name} {key}={config}
  kubectl get events --watch
  journalctl --directory {root}/var/log/journal --follow --unit {DAEMON_UNIT}

The host's files are under {root}. Press Enter to remove the lab.",
        kubeconfig = node.cluster.admin_kubeconfig().display(),
        programs = which("kubectl").parent().unwrap().display(),
        name = node.name,
        key = annotation_key("desiredConfig"),
        config = node.config("b"),
        root = node.host.files.root.display(),
    );

    let (entered, enter) = mpsc::channel();
    thread::spawn(move || entered.send(std::io::stdin().lines().next().is_some()));
    while enter.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout) {
        node.host.tend();
    }
}
