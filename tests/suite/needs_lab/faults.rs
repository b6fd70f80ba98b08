//! Each fault in each of the daemon's phases ends in `Done`, with at most one extra reboot.

use std::sync::Arc;

use crate::lab::*;
use crate::support::*;

const PHASES: [&str; 5] = ["idle", "draining", "applying", "rebooting", "completing"];

/// Has `fault` strike once in each phase, each time in an update of its own.
fn survives(
    cluster: Arc<Cluster>,
    is_reset: bool,
    fault: impl Fn(&mut HostNode, &dyn Fn(&HostNode)),
) {
    let both = |contents| files([file(NOTE, contents), file("/var/lib/note", contents)]);
    let mut node = HostNode::provision(cluster, &both("a"));
    node.install_gates();
    node.join();
    for phase in PHASES {
        let reboots = node.host.reboots;
        node.publish(phase, &both(phase));
        match phase {
            "idle" => {}
            "draining" => node.block_drain("web"),
            gate => node.close_gate(gate),
        }
        if phase != "idle" {
            node.desire(phase);
        }
        match phase {
            "idle" => node.wait_for_status("at "),
            "draining" => _ = node.wait_for("Working", "keep-web"),
            gate => node.wait_at_gate(gate),
        }

        fault(&mut node, &|node| node.open_gates());
        match phase {
            "idle" => node.desire(phase),
            "draining" => node.unprotect("web"),
            _ => {}
        }
        assert!(!node.wait_for_done(phase).is_cordoned(), "{phase}");
        node.wait_for_status(&format!("at {}", node.config(phase)));
        // A reset that interrupts the reboot does its work.
        let fewest = usize::from(!(is_reset && phase == "rebooting"));
        assert!((fewest..=2).contains(&(node.host.reboots - reboots)), "{phase}");
        assert_eq!([NOTE, "/var/lib/note"].map(|path| node.host.files.read(path)), [phase; 2]);
        assert_eq!(node.host.status()["rebootDue"], false, "{phase}");
        node.host.run(&["mcdctl", "verify"]).ok();
    }
}

#[test]
#[ignore = "needs the lab"]
fn the_daemon_is_killed() {
    survives(Cluster::shared(), false, |node, go_on| {
        node.kill_daemon();
        go_on(node);
    });
}

#[test]
#[ignore = "needs the lab"]
fn the_host_is_stopped_dead() {
    survives(Cluster::shared(), true, |node, go_on| {
        node.host.switch_off();
        go_on(node);
        node.host.switch_on();
    });
}

#[test]
#[ignore = "needs the lab"]
fn the_host_is_cut_off_from_the_api_server() {
    survives(Cluster::shared(), false, |node, go_on| {
        node.link.cut();
        go_on(node);
        node.wait_for_status("waiting for the API server");
        node.link.mend();
    });
}

#[test]
#[ignore = "needs the lab"]
fn the_api_server_is_restarted() {
    survives(Cluster::start(), false, |node, go_on| {
        node.cluster.kill_api_server();
        go_on(node);
        node.cluster.start_api_server();
    });
}
