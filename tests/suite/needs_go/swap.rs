//! Our daemon in the Go DaemonSet's pods, under the Go operator and controller.

use std::process::Command;

use crate::lab::*;
use crate::support::*;

const OURS: &str = "lab.test/machine-config:1";

/// Runs our daemon as the node's pod would: with its arguments, and with its token.
fn start_daemon(go: &GoCluster, node: &mut ScratchNode) {
    let pod = wait_until("the node has a pod of ours", || {
        go.daemon_pods().into_iter().find(|pod| {
            pod["spec"]["nodeName"] == node.name && pod["spec"]["containers"][0]["image"] == OURS
        })
    });
    let kubeconfig = node.save_kubeconfig(json!({"token": go.token_of(&pod)}));
    let arguments = pod["spec"]["containers"][0]["args"].as_array().unwrap()[1..].iter();
    let mut command = node.command();
    node.start_as(command.args(arguments.map(|it| it.as_str().unwrap())).arg(kubeconfig));
}

fn a_pool_rolls_out_and_reports_as_under_the_go_daemon(gates: &[&str]) {
    let go = GoCluster::running(gates);
    go.swap_daemon(&[OURS]).ok().says("The daemon of 1 node runs lab.test/machine-config:1.");

    // A machine that joins afterwards.
    let mut node = ScratchNode::provision(go.cluster.clone(), &empty());
    go.enrol(&node, "worker");
    start_daemon(&go, &mut node);
    let (path, target) = (format!("machineconfignodes/{}", node.name), go.target("worker"));
    node.wait_for_activity(&format!("a reboot into {target} is due"));
    go.wait_for_condition(&path, "RebootedNode", "Unknown");
    go.wait_for_condition(&path, "Drained", "True");
    assert_eq!(go.find("machineconfigpools/worker").unwrap()["status"]["updatedMachineCount"], 0);
    node.daemon = None;
    node.new_boot();
    start_daemon(&go, &mut node);
    let is_whole = |pool: &Value| {
        pool["status"]["machineCount"] == 1 && pool["status"]["updatedMachineCount"] == 1
    };
    wait_until("the pool is updated", || {
        Some(go.wait_for_pool("worker", "Updated", "True")).filter(is_whole)
    });
    let status = go.wait_for_condition(&path, "Updated", "True")["status"].take();
    assert_eq!(status["configVersion"], json!({"current": target, "desired": target}));

    // So after an undo, the Go daemon finds nothing to reboot for.
    let recorded = serde_json::from_str(&node.files.read(CURRENT_CONFIG)).unwrap();
    assert_same_to_the_go_daemon(&recorded, &go.find(&format!("machineconfigs/{target}")).unwrap());

    // The operator still passes certificates on.
    let bundle = go.cluster.authority.certificate().repeat(2);
    go.publish_map(
        "openshift-config-managed",
        "kube-apiserver-client-ca",
        json!({"ca-bundle.crt": bundle}),
    );
    wait_until("the kubelet's CA rotates", || {
        (node.files.read("/etc/kubernetes/kubelet-ca.crt") == bundle).then_some(())
    });

    // The cluster allows a change of disks, which the node only reports.
    let overrides = json!({"spec": {"irreconcilableValidationOverrides": {"storage": ["Disks"]}}});
    go.cluster
        .api
        .patch("/apis/operator.openshift.io/v1/machineconfigurations/cluster", &overrides);
    let disks = storage(json!({"disks": [{"device": "/dev/vdb", "wipeTable": true}]}));
    let config = go.retarget("worker", || go.apply_config("50-disks", "worker", &disks));
    go.wait_for_pool("worker", "Updated", config["metadata"]["name"].as_str().unwrap());
    wait_until("the difference is reported", || {
        (go.find(&path)?["status"]["irreconcilableChanges"][0]["fieldPath"]
            == "spec.config.storage.disks")
            .then_some(())
    });

    node.files.write("/etc/kubernetes/kubelet.conf", "edited");
    let pool = go.wait_for_pool("worker", "NodeDegraded", "/etc/kubernetes/kubelet.conf");
    assert_eq!(pool["status"]["degradedMachineCount"], 1);
    go.wait_for_condition(&path, "Updated", "False");
    assert!(!node.log().contains("MachineConfigNode"), "{}", node.log());
}

#[test]
#[ignore = "needs MC_GO"]
fn with_the_default_feature_gates() {
    a_pool_rolls_out_and_reports_as_under_the_go_daemon(&[]);
}

#[test]
#[ignore = "needs MC_GO"]
fn with_image_mode_status_reporting() {
    a_pool_rolls_out_and_reports_as_under_the_go_daemon(&["ImageModeStatusReporting"]);
}

#[test]
#[ignore = "needs MC_GO"]
fn the_swap_outlasts_an_upgrade_and_is_undone_by_one_command() {
    let mut go = GoCluster::running(&[]);
    let images = |go: &GoCluster| {
        let [pod] = &go.daemon_pods()[..] else { return None };
        Some([0, 1].map(|i| pod["spec"]["containers"][i]["image"].as_str().unwrap().to_owned()))
    };
    let [_, proxy] = wait_until("there is a pod", || images(&go));
    go.swap_daemon(&[OURS]).ok();
    assert_eq!(images(&go).unwrap(), [OURS, &proxy]);

    go.upgrade_images("lab.test/next");
    let upgraded = |daemon: &str| [daemon.into(), "lab.test/next:kube-rbac-proxy".to_owned()];
    wait_until("the pod is upgraded", || images(&go).filter(|it| *it == upgraded(OURS)));
    go.wait_for_operator("Degraded", "False");

    go.swap_daemon(&["--undo"]).ok();
    assert_eq!(images(&go).unwrap(), upgraded("lab.test/next:machine-config-operator"));
}

/// Its Prometheus reads the daemon's plain port through a sidecar, which the swap leaves in place.
#[test]
#[ignore = "needs MC_GO"]
fn the_clusters_alerts_for_the_daemon_go_by_metrics_that_ours_has() {
    let node = ScratchNode::join(&empty());
    let page = node.metrics();
    let text =
        std::fs::read_to_string(go_path("install/0000_90_machine-config_01_prometheus-rules.yaml"))
            .unwrap();
    let manifest = text.split("\n---\n").find(|it| it.contains("alert: MCDRebootError")).unwrap();
    let rules = serde_yaml::from_str::<Value>(manifest).unwrap()["spec"].take();
    let words = manifest.split(|c: char| !c.is_alphanumeric() && c != '_');
    let series = Vec::from_iter(words.filter(|it| it.starts_with("mcd_")).map(|name| {
        assert!(page.contains(&format!("\n{name} 0\n")), "{name} in {page}");
        json!({"series": name, "values": "3x20"})
    }));
    let firing = json!({"expr": "count(ALERTS{alertstate=\"firing\"})", "eval_time": "10m", "exp_samples": [{"labels": "{}", "value": 3}]});
    let test = json!({"interval": "1m", "input_series": series, "promql_expr_test": [firing]});
    node.files.write("/rules.yaml", rules.to_string());
    node.files
        .write("/tests.yaml", json!({"rule_files": ["rules.yaml"], "tests": [test]}).to_string());
    run(Command::new(which("promtool"))
        .args(["test", "rules"])
        .arg(node.files.path("/tests.yaml")))
    .ok();
}
