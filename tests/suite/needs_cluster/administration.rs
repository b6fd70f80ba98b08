//! What an administrator sees of a node and can do to it: `mcdctl`, metrics and signals.

use rustix::process::Signal;

use crate::inputs::serve_once;
use crate::lab::*;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn a_hold_shows_on_the_node_and_the_pending_config_can_be_previewed() {
    let node = ScratchNode::join(&keyed("old"));
    let host = &node.files;
    host.mcdctl(&["hold", "chasing", "a bug"]).ok();
    node.wait_until("the hold shows", |seen| {
        seen.annotation("machine-config/hold").ends_with(": chasing a bug")
    });
    node.roll_out("b", &keyed("new"));
    let plan = wait_until("there is a preview", || {
        let plan = host.mcdctl(&["plan", "--desired", "--json"]);
        (plan.code == Some(0)).then(|| plan.json()).filter(|plan| plan["to"] == node.config("b"))
    });
    assert_eq!((changed_paths(&plan).len(), &plan["disruption"]["level"]), (1, &json!("none")));
    host.mcdctl(&["status"]).ok().says(&node.name).says("chasing a bug").says("plan --desired");
    assert_eq!(host.read(CORE_KEYS), "old\n");

    host.mcdctl(&["release"]).ok().says("Released");
    assert_eq!(node.wait_for_done("b").annotation("machine-config/hold"), "");
    host.mcdctl(&["release"]).ok().says("no hold");
}

#[test]
#[ignore = "needs a cluster"]
fn apply_needs_force_and_lasts_only_as_long_as_a_hold() {
    let node = ScratchNode::join(&keyed("theirs"));
    let host = &node.files;
    host.on(&["apply"], &keyed("mine")).exits(1).says(&node.name).says("--force");
    host.mcdctl(&["hold"]).ok();
    node.wait_for_activity("held by");
    let edited = machine_config(&node.config("a"), json!({"config": keyed("mine")}));
    host.on(&["apply", "--force"], &edited).ok();
    assert_eq!(host.read(CORE_KEYS), "mine\n");
    host.mcdctl(&["release"]).ok();
    wait_until("the cluster's key is back", || (host.read(CORE_KEYS) == "theirs\n").then_some(()));
}

#[test]
#[ignore = "needs a cluster"]
fn a_rollback_holds_the_daemon() {
    let node = ScratchNode::join(&keyed("old"));
    let host = &node.files;
    host.mcdctl(&["rollback"]).exits(1).says("no earlier generation");
    node.roll_out("b", &keyed("new"));
    node.wait_for_done("b");
    host.mcdctl(&["history"]).ok().says("machine-config-daemon  applied");

    host.mcdctl(&["rollback"]).ok().says("the daemon is held");
    let note = format!("rollback to {}", node.config("a"));
    node.wait_until("the hold shows", |seen| {
        seen.annotation("machine-config/hold").ends_with(&note)
    });
    node.wait_for_activity("held by");
    assert_eq!(host.read(CORE_KEYS), "old\n");
    host.mcdctl(&["release"]).ok();
    wait_until("the cluster's key is back", || (host.read(CORE_KEYS) == "new\n").then_some(()));
}

#[test]
#[ignore = "needs a cluster"]
fn one_daemon_runs_at_a_time_and_stops_when_asked_even_in_a_drain() {
    let mut node = ScratchNode::join(&empty());
    run(&mut node.command()).exits(1).says("is keeping this host already");
    node.block_drain("web");
    node.roll_out("b", &noted("b"));
    node.wait_for_activity("keep-web");
    let daemon = node.daemon.as_mut().unwrap();
    daemon.signal(Signal::TERM);
    assert!(daemon.wait().success());

    let cluster = node.files.mcdctl(&["status", "--json"]).ok().json()["cluster"].take();
    let told =
        ["node", "currentConfig", "desiredConfig", "state", "daemon"].map(|key| &cluster[key]);
    assert_eq!(
        json!(told),
        json!([node.name, node.config("a"), node.config("b"), "Working", null])
    );
    node.files.mcdctl(&["status"]).ok().says("not running");
}

#[test]
#[ignore = "needs a cluster"]
fn metrics_have_the_go_names_and_a_500_is_an_unhealthy_kubelet() {
    let (url, _kubelet) = serve_once("500 Internal Server Error", "ok".into());
    let probe = ["--kubelet-healthz-enabled", "--kubelet-healthz-endpoint", &url];
    let node = ScratchNode::join_with(&probe, &noted("a"));
    node.wait_for_log("the server answered 500");
    node.wait_for_metric("\nmcd_kubelet_state 1\n");
    node.wait_for_metric("\nmcd_host_os_and_version{os=\"RHCOS\",");
    node.wait_for_metric(&format!(
        "\nmcd_update_state{{config=\"MachineConfig: {}\",err=\"\"}} ",
        node.config("a")
    ));
    node.wait_for_metric("\nmcd_state{state=\"Done\"} ");

    node.files.remove(NOTE);
    node.wait_for_metric("\nmcd_state{state=\"Degraded\"} ");
    node.wait_for_metric("\nmcd_update_state{config=\"\",err=\"failed\"} ");
    let metrics = node.metrics();
    assert!(!metrics.contains(NOTE) && !metrics.contains("\"Done\""), "{metrics}");
}
