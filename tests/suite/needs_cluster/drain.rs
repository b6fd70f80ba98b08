//! Cordons, evictions and the taint.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::lab::*;
use crate::support::*;

/// Does as the Go controller does with a request.
fn answer(node: &Node, verb: &str, label: &str) {
    let request = format!("{verb}-{}", node.config(label));
    node.wait_until(&format!("it asks to {verb}"), |seen| {
        seen.annotation("desiredDrain") == request
    });
    node.cordon(verb == "drain");
    node.annotate("lastAppliedDrain", &request);
}

#[test]
#[ignore = "needs a cluster"]
fn all_pods_go_but_mirrors_and_those_of_a_daemon_set() {
    let (node, other) = (ScratchNode::join(&empty()), Node::register(Cluster::shared()));
    other.pretend_pod("elsewhere", json!({}));
    node.pretend_pod("agent", controlled_by("DaemonSet", "agents"));
    node.daemon_set("agents");
    node.pretend_pod("finished-agent", controlled_by("DaemonSet", "agents"));
    let status = format!("{}/status", node.pod_path("finished-agent"));
    node.cluster.api.patch(&status, &json!({"status": {"phase": "Succeeded"}}));
    node.pretend_pod("orphan", controlled_by("DaemonSet", "gone"));
    node.pretend_pod("mirror", json!({"annotations": {"kubernetes.io/config.mirror": "x"}}));
    // More than one page of the list.
    for replica in 0..105 {
        node.pretend_pod(&format!("web-{replica}"), controlled_by("ReplicaSet", "web"));
    }

    node.roll_out("b", &noted("b"));
    node.wait_for_due_reboot("b");
    assert_eq!([node.pods(), other.pods()].concat(), ["agent", "mirror", "elsewhere"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_budget_is_named_at_once_and_holds_up_only_its_own_pod() {
    let node = ScratchNode::join(&empty());
    node.block_drain("database");
    node.pretend_pod("web", json!({}));
    node.roll_out("b", &noted("b"));
    let blocked = format!(
        "pod {}/database cannot be evicted: The disruption budget keep-database",
        node.name
    );
    node.wait_for("Working", &blocked);
    node.wait_for_event("DrainBlocked", &blocked);
    node.wait_for_activity(&blocked);
    assert_eq!((node.pods(), node.files.exists(NOTE)), (vec!["database".into()], false));
}

#[test]
#[ignore = "needs a cluster"]
fn an_overdue_drain_goes_on_and_clears_when_the_budget_does() {
    let mut node = ScratchNode::join_with(&["--drain-timeout=1s"], &empty());
    node.block_drain("database");
    node.roll_out("b", &noted("b"));
    node.wait_for("Degraded", "keep-database");
    node.wait_for_event("FailedToDrain", "keep-database");
    node.wait_for_metric("\nmcd_drain_err 1\n");
    node.unprotect("database");
    node.wait_for_due_reboot("b");
    assert_eq!(node.get().annotation("state"), "Working");
    node.wait_for_metric("\nmcd_drain_err 0\n");
    node.reboot_into("b");
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_binds_late_is_evicted_unless_its_controller_keeps_sending_them() {
    let node = ScratchNode::join(&empty());
    node.pretend_pod("web-1", controlled_by("ReplicaSet", "web"));
    node.protect("web-1");
    node.roll_out("b", &noted("b"));
    node.wait_for("Working", "keep-web-1");
    let spec = json!({"containers": [{"name": "main", "image": "none"}], "terminationGracePeriodSeconds": 0});
    node.create_pod("web-2", controlled_by("ReplicaSet", "web"), spec);
    wait_until("the late pod is evicted", || (node.pods() == ["web-1"]).then_some(()));
    node.pretend_pod("web-3", controlled_by("ReplicaSet", "web"));
    node.unprotect("web-1");
    node.wait_for_due_reboot("b");
    assert_eq!(node.pods(), ["web-3"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_finalizer_that_keeps_a_pod_is_named() {
    let node = ScratchNode::join(&empty());
    node.pretend_pod("web", json!({"finalizers": ["example.com/keep"]}));
    node.roll_out("b", &noted("b"));
    let blocked = "web cannot be evicted: it is kept by the finalizer example.com/keep";
    node.wait_for("Working", blocked);
    node.wait_for_event("DrainBlocked", blocked);
    node.cluster.api.patch(&node.pod_path("web"), &json!({"metadata": {"finalizers": null}}));
    node.wait_for_due_reboot("b");
}

#[test]
#[ignore = "needs a cluster"]
fn an_administrators_cordon_stays() {
    let mut node = ScratchNode::join(&empty());
    node.cordon(true);
    node.roll_out("b", &noted("b"));
    node.reboot_into("b");
    assert!(node.get().is_cordoned());
}

#[test]
#[ignore = "needs a cluster"]
fn the_patch_that_cordons_says_whose_cordon_it_is() {
    let mut node = ScratchNode::join(&empty());
    let watch = node.watch();
    node.roll_out("b", &noted("b"));
    node.reboot_into("b");
    let versions = node.versions(&watch);
    assert!(versions.iter().any(Seen::is_cordoned));
    for seen in versions {
        assert_eq!(seen.is_cordoned(), seen.annotation("machine-config/cordon") == "daemon");
        assert!(!(seen.is_cordoned() && seen.annotation("state") == "Done"));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_single_node_is_not_drained() {
    let mut node = ScratchNode::join(&empty());
    node.block_drain("database");
    node.annotate("controlPlaneTopology", "SingleReplica");
    let watch = node.watch();
    node.roll_out("b", &noted("b"));
    node.wait_for_event("Drain", "skipped");
    node.reboot_into("b");
    assert_eq!(node.story(&watch), ["Done", "Working", "Done"]);
    assert_eq!(node.pods(), ["database"]);
}

#[test]
#[ignore = "needs a cluster"]
fn the_controller_drains_when_asked_to_or_when_we_may_not() {
    for is_forbidden in [false, true] {
        let mut node = ScratchNode::provision(Cluster::shared(), &empty());
        let arguments = match is_forbidden {
            true => node.save_kubeconfig(json!({"token": node.read_only_account("daemon")})),
            false => "--drain=controller".into(),
        };
        node.start(&[&arguments]);
        node.wait_for_done("a");
        node.pretend_pod("web", json!({}));
        node.roll_out("b", &noted("b"));
        node.wait_for_activity("the controller has not answered");
        assert_eq!((node.files.exists(NOTE), node.pods().len()), (false, 1));
        answer(&node, "drain", "b");
        node.wait_for_due_reboot("b");

        node.daemon = None;
        node.new_boot();
        node.start(&[&arguments]);
        node.wait_for_activity("waiting for the controller to uncordon");
        assert_eq!(node.get().annotation("state"), "Working");
        answer(&node, "uncordon", "b");
        assert!(!node.wait_for_done("b").is_cordoned());
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_controller_that_does_not_uncordon_is_not_waited_for_for_ever() {
    let mut node = ScratchNode::join_with(&["--drain=controller"], &empty());
    node.roll_out("b", &noted("b"));
    answer(&node, "drain", "b");
    node.wait_for_due_reboot("b");
    node.daemon = None;
    node.new_boot();
    node.start(&["--drain=controller", "--drain-timeout=1s"]);
    assert!(!node.wait_for_done("b").is_cordoned());
    node.wait_for_event("FailedToUncordon", "");
}

fn update_taint() -> Value {
    json!({"key": "UpdateInProgress", "effect": "PreferNoSchedule"})
}

#[test]
#[ignore = "needs a cluster"]
fn the_taint_is_left_to_the_controller_if_we_may_not_remove_it() {
    let node = ScratchNode::join(&empty());
    node.patch(json!({"spec": {"taints": [update_taint()]}}));
    node.roll_out("b", &keyed("key"));
    assert_eq!(node.wait_for_done("b").0["spec"]["taints"], json!([update_taint()]));
}

#[test]
#[ignore = "needs a cluster"]
fn a_taint_that_is_added_during_our_patch_survives() {
    let mut node = ScratchNode::provision(Cluster::shared(), &empty());
    node.start(&[&format!("--kubeconfig={}", node.cluster.admin_kubeconfig().display())]);
    node.wait_for_done("a");
    node.patch(json!({"spec": {"taints": [update_taint()]}}));
    node.publish("b", &keyed("key"));

    let (is_done, mut added) = (AtomicBool::new(false), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) && added.len() < 200 {
                let taint =
                    json!({"key": format!("other-{}", added.len()), "effect": "NoSchedule"});
                let append = json!([{"op": "add", "path": "/spec/taints/-", "value": taint}]);
                node.patch(append);
                added.push(taint);
                if added.len() == 1 {
                    node.desire("b");
                }
            }
        });
        node.wait_for_done("b");
        is_done.store(true, Ordering::Relaxed);
    });
    assert_eq!(node.get().0["spec"]["taints"], json!(added));
}

#[test]
#[ignore = "needs a cluster"]
fn a_node_that_is_uncordoned_before_its_reboot_is_drained_again() {
    let node = ScratchNode::join(&empty());
    node.pretend_pod("web-1", controlled_by("ReplicaSet", "web"));
    node.roll_out("b", &noted("b"));
    node.wait_for_due_reboot("b");
    node.pretend_pod("web-2", controlled_by("ReplicaSet", "web"));
    node.cordon(false);
    node.wait_until("it is drained", |seen| seen.is_cordoned() && node.pods().is_empty());

    let node = ScratchNode::join_with(&["--drain=controller"], &empty());
    node.roll_out("b", &noted("b"));
    answer(&node, "drain", "b");
    node.wait_for_due_reboot("b");
    node.cordon(false);
    node.wait_until("it asks again", |seen| seen.annotation("lastAppliedDrain").is_empty());
}
