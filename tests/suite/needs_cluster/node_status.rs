//! The MachineConfigNodes, and new machines that boot into a custom pool.

use crate::lab::*;
use crate::support::*;

on_each_platform!(each_node_shows_its_step_and_reason);

fn each_node_shows_its_step_and_reason(platform: Platform) {
    let lab = Installation::running(platform);
    lab.apply_manifests(&["admission.yaml"]);
    let [master] = lab.add_nodes("master");
    let mut node = ScratchNode::provision(lab.cluster.clone(), &empty());
    lab.enrol(&node, "worker");
    node.block_drain("web");
    lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("a")));
    node.start(&[]);
    let (path, target) = (format!("machineconfignodes/{}", node.name), lab.target("worker"));
    lab.wait_for_condition(&path, "Updated", &format!("False: draining for {target}: "));
    let object = wait_until("it has the target", || {
        lab.find(&path).filter(|it| it["spec"]["configVersion"]["desired"] == target)
    });
    assert_eq!(object["spec"]["pool"]["name"], "worker");
    assert_eq!(
        object["status"]["configVersion"],
        json!({"current": node.config("a"), "desired": target})
    );
    assert_eq!(
        ["UpdatePrepared", "Drained", "RebootedNode"].map(|it| condition(&object, it)),
        ["True: ", "Unknown: ", "False: "]
    );
    if platform == Platform::Plain {
        lab.cluster.kubectl(&["get", "machineconfignodes"]).ok().says("Draining").says("/web");
    }
    node.unprotect("web");
    lab.wait_for_condition(&path, "RebootedNode", "Unknown");
    node.new_boot();
    node.start(&[]);
    let object = lab.wait_for_condition(&path, "Updated", &format!("True: at {target}"));
    assert_eq!(condition(&object, "RebootedNode"), "False: ");

    node.files.write(NOTE, "edited");
    lab.wait_for_condition(&path, "NodeDegraded", NOTE);
    lab.delete(&path);
    assert!(
        condition(&lab.wait_for_condition(&path, "NodeDegraded", NOTE), "Updated")
            .starts_with("False")
    );

    let (path, patch) = (
        format!("{MCO_API}/machineconfignodes/{}/status", master.name),
        json!({"status": {"observedGeneration": 9}}),
    );
    let mut refusal =
        lab.cluster.api.as_node(&node.user()).send("PATCH", &path, Some(&patch)).unwrap();
    assert!(refusal.body_mut().read_to_string().unwrap().contains("its own node"));
    lab.cluster.api.delete(&format!("{NODES}/{}", master.name));
    wait_until("it goes with its Node", || {
        lab.find(&format!("machineconfignodes/{}", master.name)).is_none().then_some(())
    });
}

#[test]
#[ignore = "needs a cluster"]
fn a_machine_that_boots_from_a_custom_pools_config_joins_that_pool_once() {
    let lab = Installation::running(Platform::Plain);
    let [_master] = lab.add_nodes("master");
    lab.apply_config("10-note", "infra", &noted("infra"));
    lab.apply(&custom_pool("infra", json!({"matchLabels": {ROLE: "infra"}})));
    lab.wait_for_pool("infra", "Updated", "True");
    let (infra, worker) = (lab.target("infra"), lab.target("worker"));

    // Its kubelet is there first, so the controller takes it for a worker with no config.
    let mut node = ScratchNode::provision(lab.cluster.clone(), &noted("infra"));
    node.wait_until("it is given a turn", |seen| seen.annotation("desiredConfig") == worker);
    let keys = ["currentConfig", "desiredConfig", "firstPivotConfig"].map(annotation_key);
    node.files.write(
        INITIAL_ANNOTATIONS,
        Value::from_iter(keys.map(|key| (key, infra.clone()))).to_string(),
    );
    node.start(&[]);
    let label = "node-role.kubernetes.io/infra";
    node.wait_until("it is in its pool", |seen| {
        seen.is_done_at(&infra) && seen.0["metadata"]["labels"][label] == ""
    });
    assert_eq!(
        (node.get().annotation("desiredConfig"), &*node.files.read(NOTE)),
        (&*infra, "infra")
    );

    node.patch(json!({"metadata": {"labels": {label: null}}}));
    node.wait_until("it can be moved", |seen| seen.annotation("desiredConfig") == worker);
}
