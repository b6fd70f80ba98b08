//! From one config to the next.

use crate::inputs::serve_once;
use crate::lab::*;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn a_key_change_needs_neither_drain_nor_reboot() {
    let node = ScratchNode::join(&keyed("old"));
    node.block_drain("web");
    let watch = node.watch();
    node.roll_out("b", &keyed("new"));
    node.wait_for_done("b");
    assert_eq!(node.story(&watch), ["Done", "Working", "Done"]);
    assert_eq!((node.files.read(CORE_KEYS), node.pods()), ("new\n".into(), vec!["web".into()]));
    node.wait_for_event("ConfigDriftMonitorStopped", "");
    node.wait_for_event("SkipReboot", &node.config("b"));
    let event = node.wait_for_event("NodeDone", &node.config("b"));
    assert_eq!(event["involvedObject"]["uid"], node.get().0["metadata"]["uid"]);
    assert_eq!(node.files.mode(CURRENT_CONFIG), 0o600);
}

#[test]
#[ignore = "needs a cluster"]
fn a_file_change_is_done_only_after_a_drain_and_a_reboot() {
    let mut node = ScratchNode::join(&noted("a"));
    node.pretend_pod("web", json!({}));
    let watch = node.watch();
    node.roll_out("b", &noted("b"));
    node.wait_for_due_reboot("b");
    assert_eq!((node.files.read(NOTE).as_str(), node.pods().len()), ("b", 0));
    node.wait_for_event("UpdatePlanned", "disruption: reboot; change /etc/lab/note");

    node.start(&[]);
    node.wait_for_log("a reboot into");
    assert_eq!(node.get().annotation("currentConfig"), node.config("a"));
    node.reboot_into("b");
    assert_eq!(node.story(&watch), ["Done", "Working", "Working, cordoned", "Done"]);
    for event in ["Drain", "Cordon", "Uncordon", "NodeDone"] {
        node.wait_for_event(event, &node.config("b"));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn the_same_bytes_in_another_encoding_cost_nothing() {
    let node = ScratchNode::join(&noted("same"));
    let (watch, inode) = (node.watch(), node.files.stamps()[NOTE]);
    let contents = json!({"source": data_url(gzip("same")), "compression": "gzip"});
    let file = json!({"filesystem": "root", "path": NOTE, "contents": contents});
    node.roll_out("b", &json!({"ignition": {"version": "2.2.0"}, "storage": {"files": [file]}}));
    node.wait_for_done("b");
    assert_eq!(node.story(&watch), ["Done", "Working", "Done"]);
    assert_eq!(node.files.stamps()[NOTE], inode);
}

#[test]
#[ignore = "needs a cluster"]
fn the_target_may_change_during_the_drain_and_before_the_reboot() {
    let mut node = ScratchNode::join(&noted("a"));
    node.block_drain("web");
    node.roll_out("b", &noted("b"));
    node.wait_for("Working", &node.config("b"));
    node.roll_out("c", &noted("c"));
    node.wait_for("Working", &node.config("c"));
    assert_eq!(node.files.read(NOTE), "a");
    node.unprotect("web");
    node.wait_for_due_reboot("c");

    // This change alone would need no reboot, but the last one's is still owed.
    node.roll_out("d", &with(noted("c"), keyed("key")));
    node.reboot_into("d");
    assert_eq!(node.files.read(NOTE) + &node.files.read(CORE_KEYS), "ckey\n");
}

#[test]
#[ignore = "needs a cluster"]
fn the_old_rendered_config_is_not_needed() {
    let mut node = ScratchNode::join(&noted("a"));
    node.block_drain("web");
    node.roll_out("b", &empty());
    node.wait_for("Working", "keep-web");
    node.cluster.api.delete(&node.config_path("a"));
    node.start(&[]);
    node.unprotect("web");
    node.reboot_into("b");
    assert!(!node.files.exists(NOTE));
}

#[test]
#[ignore = "needs a cluster"]
fn the_desired_image_replaces_the_configs() {
    let node = ScratchNode::join(&empty());
    node.annotate("desiredImage", "registry.test/built:1\n");
    let done_with = |image| {
        node.wait_until("the image is current", |seen| {
            seen.is_done_at(&node.config("a")) && seen.annotation("currentImage") == image
        })
    };
    done_with("registry.test/built:1");
    assert_eq!(node.files.read(&format!("{SHARED}/currentimage")).trim(), "registry.test/built:1");
    node.wait_for_event("UpdatePlanned", "change osImageURL");
    node.wait_for_event("OSUpgradeSkipped", "not the running host");

    node.annotate("desiredImage", "");
    let annotations = &done_with("").0["metadata"]["annotations"];
    assert!(annotations.get(annotation_key("desiredImage")).is_none());
}

#[test]
#[ignore = "needs a cluster"]
fn the_policy_is_the_clusters_if_it_has_one_and_else_the_hosts() {
    const CONFIGURATIONS: &str = "/apis/operator.openshift.io/v1/machineconfigurations";
    let policy = |action| json!({"files": [{"path": NOTE, "actions": [{"type": action}]}]});
    let mut node = ScratchNode::provision(Cluster::start(), &noted("a"));
    node.files.write(POLICY, policy("None").to_string());
    node.start(&[]);
    node.wait_for_done("a");
    let is_drained_for = |label| {
        let watch = node.watch();
        node.roll_out(label, &noted(label));
        node.wait_for_done(label);
        node.story(&watch).iter().any(|state| state.contains("cordoned"))
    };
    assert!(!is_drained_for("b"));

    let object = json!({
        "apiVersion": "operator.openshift.io/v1",
        "kind": "MachineConfiguration",
        "metadata": {"name": "cluster"},
        "spec": {"nodeDisruptionPolicy": policy("Drain")},
    });
    node.cluster.api.create(CONFIGURATIONS, &object);
    assert!(is_drained_for("c"));

    let status = json!({"observedGeneration": 1, "nodeDisruptionPolicyStatus": {"clusterPolicies": policy("None")}});
    node.cluster.api.patch(&format!("{CONFIGURATIONS}/cluster/status"), &json!({"status": status}));
    assert!(!is_drained_for("d"));
}

#[test]
#[ignore = "needs a cluster"]
fn a_remote_config_applied_once_goes_through_the_cluster() {
    let mut node = ScratchNode::join(&noted("a"));
    node.daemon = None;
    node.pretend_pod("web", json!({}));
    let once = |node: &ScratchNode, contents| {
        let config = machine_config("remote", json!({"config": files([file("/etc/b", contents)])}));
        let (url, _server) = serve_once("200 OK", config.to_string());
        run(node.command().args(["--once-from", &url])).ok();
    };
    once(&node, "b");
    assert!(node.get().is_cordoned() && node.pods().is_empty());
    assert_eq!((node.files.read("/etc/b").as_str(), node.files.exists(NOTE)), ("b", false));

    node.new_boot();
    once(&node, "b");
    assert!(node.get().is_done_at("remote") && !node.get().is_cordoned());
    once(&node, "changed under the same name");
    assert_eq!(node.files.read("/etc/b"), "changed under the same name");
}
