//! Coming to a host after Ignition, and after the Go daemon.

use crate::lab::*;
use crate::support::*;

const GO_STATE: &str = "/etc/machine-config-daemon/state.json";

/// A node as a Go daemon leaves it: annotated at `a`, with `on_disk` written.
fn left_by_go(a: &Value, on_disk: (&str, &Value)) -> ScratchNode {
    let node = ScratchNode::provision(Cluster::shared(), a);
    let (label, ignition) = on_disk;
    if label != "a" {
        node.publish(label, ignition);
    }
    let config = node.cluster.api.get(&node.config_path(label));
    node.files.apply(&config);
    node.files.remove(STATE).remove(INITIAL_ANNOTATIONS).write(CURRENT_CONFIG, config.to_string());
    node.annotate("currentConfig", &node.config("a"));
    node.annotate("state", if label == "a" { "Done" } else { "Working" });
    node.desire(label);
    node
}

#[test]
#[ignore = "needs a cluster"]
fn a_new_node_is_annotated_and_cleared_of_leftovers() {
    const PRESET: &str = "/etc/systemd/system-preset/20-ignition.preset";
    let mut node = ScratchNode::provision(Cluster::shared(), &noted("a"));
    node.files
        .write(ENCAPSULATED_CONFIG, "{}")
        .write(PRESET, "")
        .write("/etc/kubernetes/kubeconfig", "");
    let watch = node.watch();
    node.start(&[]);
    assert_eq!(node.wait_for_done("a").annotation("desiredConfig"), node.config("a"));
    assert_eq!(node.story(&watch), ["", "Working", "Done"]);

    let host = &node.files;
    assert!(
        ![ENCAPSULATED_CONFIG, PRESET, INITIAL_ANNOTATIONS].iter().any(|path| host.exists(path))
    );
    assert!(host.exists(&format!("{ENCAPSULATED_CONFIG}.bak")));
    assert!(host.exists(&format!("{SHARED}/node-annotation.json.bak")));
    assert_eq!(
        [CURRENT_CONFIG, "/etc/kubernetes/kubeconfig"].map(|path| host.mode(path)),
        [0o600; 2]
    );
    host.mcdctl(&["verify"]).ok().says(&node.config("a"));
}

#[test]
#[ignore = "needs a cluster"]
fn mode_bits_that_ignition_dropped_are_put_right_and_are_no_drift() {
    let config = files([with(file(NOTE, ""), json!({"mode": 0o2755}))]);
    let mut node = ScratchNode::provision(Cluster::shared(), &config);
    node.files.chmod(NOTE, 0o755);
    let watch = node.watch();
    node.start(&[]);
    node.wait_for_done("a");
    assert_eq!(node.story(&watch), ["", "Working", "Done"]);
    assert_eq!(node.files.mode(NOTE), 0o2755);
}

#[test]
#[ignore = "needs a cluster"]
fn a_host_from_a_render_that_the_cluster_lacks_is_updated_from_its_own_copy() {
    let mut node = ScratchNode::provision(Cluster::shared(), &with(noted("a"), keyed("key")));
    node.cluster.api.delete(&node.config_path("a"));
    node.roll_out("b", &keyed("key"));
    node.start(&[]);
    node.wait_for_event("BootResync", &node.config("b"));
    node.wait_for_event("UpdatePlanned", "remove /etc/lab/note");
    node.reboot_into("b");
    assert!(!node.files.exists(NOTE));
}

#[test]
#[ignore = "needs a cluster"]
fn the_disk_outranks_the_annotation() {
    let mut node = left_by_go(&keyed("a"), ("b", &keyed("b")));
    node.desire("a");
    node.annotate("state", "Done");
    node.start(&[]);
    node.wait_for_event("NodeDone", &node.config("a"));
    assert_eq!(node.files.read(CORE_KEYS), "a\n");
}

#[test]
#[ignore = "needs a cluster"]
fn the_go_daemons_pending_update_is_finished_and_its_cordon_lifted() {
    for has_rebooted in [false, true] {
        let mut node = left_by_go(&noted("a"), ("b", &noted("b")));
        node.cordon(true);
        node.files.write(
            GO_STATE,
            json!({"pendingConfig": node.config("b"), "bootID": "boot"}).to_string(),
        );
        if has_rebooted {
            node.new_boot();
        }
        node.start(&[]);
        if !has_rebooted {
            node.reboot_into("b");
        }
        assert!(!node.wait_for_done("b").is_cordoned() && !node.files.exists(GO_STATE));
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_cordon_from_the_go_daemons_drain_request_is_ours() {
    let mut node = left_by_go(&noted("a"), ("b", &noted("b")));
    node.cordon(true);
    for key in ["desiredDrain", "lastAppliedDrain"] {
        node.annotate(key, &format!("drain-{}", node.config("b")));
    }
    node.start(&[]);
    let seen = node.wait_for_done("b");
    assert!(!seen.is_cordoned());
    assert_eq!(seen.annotation("desiredDrain"), format!("uncordon-{}", node.config("b")));
}

#[test]
#[ignore = "needs a cluster"]
fn what_the_go_daemon_never_checked_only_warns_at_takeover() {
    let service = units(json!([{"name": "a.service", "enabled": true, "contents": SERVICE}]));
    let (config, link) = (with(service.clone(), keyed("key")), format!("{WANTS}/a.service"));
    let mut node = left_by_go(&config, ("a", &config));
    node.files.remove(&link).write(CORE_KEYS, "key\nanother\n");
    node.start(&[]);
    node.wait_for_event("DifferencesAtTakeover", &link);
    node.wait_for_done("a");
    assert!(!node.files.exists(&link));

    node.roll_out("b", &with(service, keyed("new")));
    node.reboot_into("b");
    node.files.mcdctl(&["verify"]).ok();
}
