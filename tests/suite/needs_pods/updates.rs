//! Good configs.

use std::collections::BTreeSet;
use std::sync::mpsc::Receiver;

use super::administrator::*;
use super::workload::{DEPLOYMENTS, Web};
use crate::lab::*;
use crate::support::*;

/// The most nodes that were cordoned at once, in what a watch of them all has seen.
fn most_cordoned(watch: &Receiver<Value>) -> usize {
    let mut cordoned = BTreeSet::new();
    let counts = watch.try_iter().map(|node| {
        let name = name_of(&node).to_owned();
        if Seen(node).is_cordoned() {
            cordoned.insert(name);
        } else {
            cordoned.remove(&name);
        }
        cordoned.len()
    });
    counts.max().unwrap()
}

pub fn a_drain_waits_for_a_budget_and_then_each_worker_reboots_in_turn(cluster: &Kubeadm) {
    let web = Web::deploy(cluster);
    web.keep_available(2);
    let pods = web.pod_names();
    let boots = cluster.boots();
    let node_watch = cluster.api.watch_all(NODES);
    let web_watch = cluster.api.watch(DEPLOYMENTS, "web");

    cluster.apply_config("60-note", "worker", noted("worker"));
    let blocked = cluster.wait_until("a worker says that the budget blocks its drain", || {
        let mut workers = cluster.workers.iter().map(|worker| cluster.node(worker));
        workers.find(|seen| seen.annotation("machine-config/drain-obstacle").contains("keep-web"))
    });
    assert!(cluster.shell("mcdctl pools worker").contains("The disruption budget keep-web"));
    assert!(condition(&cluster.pool("worker"), "Stalled").starts_with("False"));
    assert!(blocked.is_cordoned());
    assert_eq!(web.answering(), 2);
    assert_eq!(web.pod_names(), pods);
    assert_eq!(cluster.nodes().map(|node| node.read(NOTE)), [None, None, None]);
    assert_eq!(cluster.boots(), boots);

    web.keep_available(1);
    cluster.wait_for_rollout("worker");
    assert_eq!(cluster.boots(), [boots[0], boots[1] + 1, boots[2] + 1]);
    for worker in &cluster.workers {
        assert_eq!(worker.read(NOTE).unwrap(), "worker");
    }
    assert_eq!(cluster.master.read(NOTE), None);
    web.wait_until_it_answers();
    assert!(web.pod_names().is_disjoint(&pods), "each pod was evicted");
    assert_eq!(most_cordoned(&node_watch), 1);
    let available = web_watch.try_iter().map(|web| web["status"]["availableReplicas"].as_u64());
    assert_eq!(available.min().unwrap(), Some(1));
    web.delete_budget();
}

/// The tutorial's policy says that this file needs only a restart.
pub fn configure_chrony(cluster: &Kubeadm, contents: &str) {
    cluster.apply_config("60-chrony", "worker", files([file(CHRONY_CONFIG, contents)]));
}

pub fn a_change_that_needs_only_a_restart_leaves_the_pods_running(cluster: &Kubeadm) {
    let web = Web::deploy(cluster);
    let pods = web.pod_names();
    let boots = cluster.boots();
    let invocations = cluster.workers.each_ref().map(|worker| worker.invocation(CHRONYD));
    let node_watch = cluster.api.watch_all(NODES);

    cluster.set_max_unavailable(2);
    configure_chrony(cluster, "restarted");
    cluster.wait_for_rollout("worker");
    for (worker, before) in cluster.workers.iter().zip(invocations) {
        assert_eq!(worker.read(CHRONY_CONFIG).unwrap(), "restarted");
        assert_ne!(worker.invocation(CHRONYD), before);
    }
    assert_eq!(cluster.boots(), boots);
    assert_eq!(web.pod_names(), pods);
    assert_eq!(most_cordoned(&node_watch), 0);
    cluster.set_max_unavailable(1);
}

pub fn a_hold_from_the_daemons_pod_holds_its_node(cluster: &Kubeadm) {
    let [held, other] = &cluster.workers;
    let before = held.read(CHRONY_CONFIG);
    cluster.in_daemon_pod(held, "mcdctl hold debugging");
    cluster.wait_until("the Node shows the hold", || {
        cluster.node(held).annotation("machine-config/hold").contains("debugging").then_some(())
    });

    // Both are given the config at once, so the other one shows how long an update takes.
    cluster.set_max_unavailable(2);
    configure_chrony(cluster, "after the hold");
    cluster.wait_until("the other worker is updated", || {
        let is_written = other.read(CHRONY_CONFIG)? == "after the hold";
        (is_written && cluster.node(other).is_done_at(&cluster.target("worker"))).then_some(())
    });
    assert_eq!(cluster.node(held).annotation("desiredConfig"), cluster.target("worker"));
    assert_eq!(held.read(CHRONY_CONFIG), before);

    cluster.in_daemon_pod(held, "mcdctl release");
    cluster.wait_for_rollout("worker");
    assert_eq!(held.read(CHRONY_CONFIG).unwrap(), "after the hold");
    cluster.set_max_unavailable(1);
}

/// The controller serves the drain, and has no other node to go to.
pub fn the_control_plane_reboots_and_comes_back(cluster: &Kubeadm) {
    let boots = cluster.boots();
    cluster.shell("kubectl cordon worker-1 worker-2");
    cluster.apply_config("60-master-note", "master", noted("master"));
    cluster.wait_for_rollout("master");
    assert_eq!(cluster.master.read(NOTE).unwrap(), "master");
    assert_eq!(cluster.boots(), [boots[0] + 1, boots[1], boots[2]]);
    cluster.shell("kubectl uncordon worker-1 worker-2");
    cluster.wait_for_our_pods("are ready again", |_| true);
    cluster.wait_for_rollout("worker");
}
