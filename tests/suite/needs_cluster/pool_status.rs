//! What the controller says of mistakes that admission cannot see, and of a cluster's size.

use crate::lab::*;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn a_mistake_shows_on_its_object_or_its_pool() {
    let lab = Installation::running(Platform::Plain);
    lab.apply_config("10-note", "wroker", &noted("a"));
    lab.wait_for_event("NotSelected", "/role is \"wroker\"");
    lab.cluster.kubectl(&["describe", "machineconfig", "10-note"]).ok().says("NotSelected");

    lab.apply_config("90-bad", "worker", &files([json!({"path": "relative"})]));
    let pool = lab.wait_for_pool("worker", "Stalled", "90-bad");
    assert!(condition(&pool, "Ready").starts_with("False"));
    lab.delete("machineconfigs/90-bad");
    let pool = lab.wait_for_pool("worker", "Ready", "True");
    let settings = lab.find("controllerconfigs/machine-config-controller").unwrap();
    for object in [pool, settings] {
        let conditions = object["status"]["conditions"].as_array().unwrap();
        assert!(conditions.iter().all(|it| it["reason"] != ""), "{object}");
    }
    let events = lab.cluster.api.list("/api/v1/events?fieldSelector=reason=NotSelected");
    assert_eq!(events.len(), 1);
}

#[test]
#[ignore = "needs a cluster"]
fn a_clusters_only_node_is_a_single_replica_until_another_joins() {
    let lab = Installation::running(Platform::Plain);
    let [first] = lab.add_nodes("master");
    first.wait_until("it is alone", |it| it.annotation("controlPlaneTopology") == "SingleReplica");
    let [_second] = lab.add_nodes("worker");
    first.wait_until("it is not", |it| it.annotation("controlPlaneTopology").is_empty());
}

#[test]
#[ignore = "needs a cluster"]
fn a_failure_that_every_node_shares_is_logged_once() {
    let mut lab = Installation::running(Platform::Plain);
    let _nodes = lab.add_nodes::<20>("worker");
    lab.stop_operator();
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/machine-config-controller";
    let read_only =
        json!([{"op": "replace", "path": "/rules/0/verbs", "value": ["list", "watch"]}]);
    lab.cluster.api.patch(role, &read_only);
    let controller = lab.controller.take().unwrap();
    lab.apply_config("10-note", "worker", &noted("a"));
    let patches = || {
        let writes = lab.writes_by("machine-config-controller");
        writes.iter().filter(|it| it.starts_with("patch nodes")).count()
    };
    wait_until("many patches have failed", || (patches() > 40).then_some(()));
    let log = controller.output();
    assert_eq!(log.matches("warning: patching /api/v1/nodes/").count(), 1, "{log}");
}
