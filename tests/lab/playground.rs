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
    let tools = Vec::from_iter(std::env::args().skip(1));
    if tools.is_empty() {
        with_container();
    } else {
        with_guest(&Vec::from_iter(tools.iter().map(String::as_str)));
    }
}

fn with_container() {
    let mut node = HostNode::provision(Cluster::start(), &noted("a"));
    node.install_kubelet();
    node.join();
    node.run_pod("web", json!({}), json!({"terminationGracePeriodSeconds": 1}));
    node.publish("b", &noted("b"));
    describe_cluster(&node);
    let root = node.host.files.root.display();
    println!("  journalctl --directory {root}/var/log/journal --follow --unit {DAEMON_UNIT}");
    println!("\nThe host's files are under {root}.");
    until_enter(|| node.host.tend());
}

fn with_guest(tools: &[&str]) {
    println!("Booting the guest. The first time, building it takes a few minutes.");
    let mut joined = GuestNode::join(Cluster::start(), tools);
    let GuestNode { guest, node, .. } = &mut joined;
    for image in [OS_2, OS_3] {
        guest.registry.publish(image, |_| {});
    }
    let spec = json!({"osImageURL": OS_2, "kernelArguments": ["lab=1"], "config": noted("b")});
    node.publish_spec("b", spec);
    describe_cluster(node);
    let ssh = guest.ssh_as_root();
    let arguments = Vec::from_iter(ssh.get_args().map(|word| word.to_string_lossy())).join(" ");
    println!("  tail --follow {}", guest.machine.console_path().display());
    println!("  nsenter --net={} ssh {arguments}", guest.machine.network.path().display());
    println!("\nThe guest is at {OS_1}, and can also pull {OS_2} and {OS_3}.");
    until_enter(|| guest.machine.tend());
}

fn describe_cluster(node: &Node) {
    println!(
        "\nThe lab is up. In another shell:\n
  export KUBECONFIG={kubeconfig} PATH=$PATH:{programs}
  kubectl annotate --overwrite node {name} {key}={config}
  kubectl get events --watch",
        kubeconfig = node.cluster.admin_kubeconfig().display(),
        programs = which("kubectl").parent().unwrap().display(),
        name = node.name,
        key = annotation_key("desiredConfig"),
        config = node.config("b"),
    );
}

fn until_enter(mut tend: impl FnMut()) {
    println!("Press Enter to remove the lab.");
    let (entered, enter) = mpsc::channel();
    thread::spawn(move || entered.send(std::io::stdin().lines().next().is_some()));
    while enter.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout) {
        tend();
    }
}
