//! No failure needs an annotation edited by hand.

use crate::lab::*;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn a_bad_config_is_refused_before_the_drain_and_may_be_withdrawn() {
    let node = ScratchNode::join(&noted("a"));
    node.files.write("/etc/x", "the host's");
    let (watch, before) = (node.watch(), node.files.tree());
    let unknown_owner = with(file("/etc/b", ""), json!({"user": {"name": "nobody-here"}}));
    let hashed =
        json!({"source": "data:,b", "verification": {"hash": format!("sha512-{:0128}", 0)}});
    for (label, config, reason) in [
        ("clash", files([file("/etc/x/y", "")]), "/etc/x"),
        ("force", files([file(FORCE_FILE, "")]), FORCE_FILE),
        ("owner", files([file("/etc/a", ""), unknown_owner]), "nobody-here"),
        ("hash", files([json!({"path": "/etc/h", "contents": hashed})]), "/etc/h"),
        ("disks", storage(json!({"disks": [{"device": "/dev/vdb"}]})), "storage.disks"),
    ] {
        node.roll_out(label, &config);
        let seen = node.wait_for("Unreconcilable", reason);
        let prefix =
            format!("can't reconcile config {} with {}", node.config("a"), node.config(label));
        assert!(seen.annotation("reason").starts_with(&prefix), "{}", seen.annotation("reason"));
        node.wait_for_event("FailedToReconcile", reason);
        node.desire("a");
        node.wait_for_done("a");
    }
    assert!(!node.story(&watch).iter().any(|state| state.contains("cordoned")));
    node.files.tree().assert_same(&before, "after the refusals");
}

#[test]
#[ignore = "needs a cluster"]
fn a_node_that_fails_on_one_config_moves_on_to_the_next() {
    let node = ScratchNode::join(&empty());
    node.roll_out("b", &files([json!({"path": NOTE, "contents": {"source": ""}})]));
    node.wait_for("Unreconcilable", NOTE);
    node.roll_out("c", &keyed("key"));
    node.wait_for_done("c");
}

#[test]
#[ignore = "needs a cluster"]
fn a_desired_config_that_is_missing_is_waited_for() {
    let node = ScratchNode::join(&empty());
    node.annotate("desiredConfig", "../nodes");
    node.wait_for("Degraded", "../nodes does not exist");
    node.desire("b");
    node.wait_for("Degraded", &format!("{} does not exist", node.config("b")));
    node.publish("b", &keyed("key"));
    node.wait_for_done("b");
}

#[test]
#[ignore = "needs a cluster"]
fn a_config_withdrawn_during_the_drain_leaves_no_trace() {
    let node = ScratchNode::join(&noted("a"));
    node.block_drain("web");
    node.roll_out("b", &noted("b"));
    assert!(node.wait_for("Working", "keep-web").is_cordoned());
    node.cluster.api.delete(&node.config_path("b"));
    node.desire("a");
    let seen = node.wait_for_done("a");
    assert!(!seen.is_cordoned() && seen.annotation("machine-config/cordon").is_empty());
    assert_eq!((node.files.read(NOTE).as_str(), node.pods().len()), ("a", 1));
}

#[test]
#[ignore = "needs a cluster"]
fn a_host_that_keeps_coming_back_without_its_config_is_given_up_on() {
    let mut node = ScratchNode::join(&noted("a"));
    node.daemon = None;
    let path = format!("{STATE}/progress.json");
    let progress: Value = serde_json::from_str(&node.files.read(&path)).unwrap();
    let spent = json!({"phase": {"name": "rebooting"}, "target": {"config": node.config("b")}, "reboots": 3});
    node.files.write(&path, with(progress, spent).to_string());
    node.roll_out("b", &noted("b"));
    node.new_boot();
    node.start(&[]);
    node.wait_for("Degraded", "has rebooted 3 times");
    assert_eq!(node.files.read(NOTE), "a");
    node.files.write(FORCE_FILE, "");
    node.reboot_into("b");
}

#[test]
#[ignore = "needs a cluster"]
fn an_api_server_that_is_away_is_waited_out() {
    let mut node = ScratchNode::provision(Cluster::shared(), &empty());
    let link = Link::new(listen_on_loopback(), node.cluster.address);
    node.issue_credentials(&node.files, link.address);
    link.cut();
    node.start(&[]);
    node.wait_for_log("waiting for the API server");
    link.mend();
    node.wait_for_done("a");

    let watch = node.watch();
    link.cut();
    node.wait_for_activity("waiting for the API server");
    node.roll_out("b", &keyed("key"));
    link.mend();
    node.wait_for_done("b");
    assert_eq!(node.story(&watch), ["Done", "Working", "Done"]);
}

#[test]
#[ignore = "needs a cluster"]
fn a_node_that_is_deleted_and_registered_again_rejoins() {
    let node = ScratchNode::join(&empty());
    node.roll_out("b", &keyed("key"));
    node.wait_for_done("b");
    node.cluster.api.delete(&format!("{NODES}/{}", node.name));
    node.wait_for_activity("waiting for the Node");
    node.cluster.api.create(NODES, &json!({"metadata": {"name": node.name}}));
    assert_eq!(node.wait_for_done("b").annotation("desiredConfig"), node.config("b"));
}
