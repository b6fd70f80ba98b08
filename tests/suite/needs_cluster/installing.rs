//! The kustomize base, upgrades, and uninstalling and installing again.

use crate::lab::*;
use crate::support::*;

const DAEMON_SET: &str = "daemonsets/machine-config-daemon";
const DEPLOYMENT: &str = "deployments/machine-config-controller";
const OWN: &str = "deployments/machine-config-operator";
const UNINSTALL: &str = "machine-config/uninstall";

fn pod_of(lab: &Installation, name: &str) -> Option<Value> {
    Some(lab.cluster.api.find(&workload(name))?["spec"]["template"]["spec"].take())
}

fn shipped() -> Installation {
    let mut lab = Installation::prepare_by(Method::Kustomize, Platform::Plain);
    start(&mut lab);
    lab
}

fn start(lab: &mut Installation) {
    lab.start_operator(&["--daemon=host"]);
    lab.controller = Some(lab.start_controller(&[]));
}

#[test]
#[ignore = "needs a cluster"]
fn the_operands_take_an_overlays_image_and_pull_secrets() {
    let mut lab = Installation::prepare_by(Method::Kustomize, Platform::Plain);
    tool("cp", &[&"-r", &format!("{PROJECT}/packaging/manifests"), &lab.files.path("/base")]);
    let patch = json!([
        {"op": "add", "path": "/spec/template/spec/imagePullSecrets", "value": [{"name": "ours"}]},
        {"op": "add", "path": "/spec/template/spec/containers/0/imagePullPolicy", "value": "Never"},
    ]);
    let overlay = json!({
        "resources": ["../base"],
        "images": [{"name": "localhost/machine-config", "newName": "a.test/mc", "newTag": "1"}],
        "patches": [{"target": {"kind": "Deployment"}, "patch": patch.to_string()}],
    });
    lab.files.write("/overlay/kustomization.yaml", overlay.to_string());
    lab.cluster.kubectl(&["apply", "-k", lab.files.path("/overlay").to_str().unwrap()]).ok();

    lab.start_operator(&["--node-selector=example.com/os=coreos"]);
    for name in [DAEMON_SET, DEPLOYMENT] {
        let pod = wait_until(name, || pod_of(&lab, name));
        let container = &pod["containers"][0];
        assert_eq!([&container["image"], &container["imagePullPolicy"]], ["a.test/mc:1", "Never"]);
        assert_eq!(pod["imagePullSecrets"], json!([{"name": "ours"}]));
    }
    assert_eq!(pod_of(&lab, DAEMON_SET).unwrap()["nodeSelector"]["example.com/os"], "coreos");

    // A node with no daemon is in no pool.
    lab.controller = Some(lab.start_controller(&[]));
    lab.wait_for_pool("worker", "Ready", "True");
    let [_ignored, managed] = lab.add_nodes("worker");
    managed.patch(json!({"metadata": {"labels": {"example.com/os": "coreos"}}}));
    managed.cordon(true);
    assert_eq!(lab.wait_for_pool("worker", "Ready", "False")["status"]["machineCount"], 1);

    // The operands follow once the new operator runs, and not before.
    let words = ["set", "image", "-n", MCO_NAMESPACE, OWN, "*=a.test/mc:2"];
    lab.cluster.kubectl(&words).ok();
    lab.cluster.api.delete(&workload(DAEMON_SET));
    let image =
        |lab: &Installation| Some(pod_of(lab, DAEMON_SET)?["containers"][0]["image"].take());
    assert_eq!(wait_until("it is put back", || image(&lab)), "a.test/mc:1");
    lab.start_operator(&[]);
    wait_until("the daemons follow", || image(&lab).filter(|it| it == "a.test/mc:2"));
}

/// Uninstalls in the middle of a drain. Returns the node, which has the note `a`, and its config.
fn uninstall(lab: &mut Installation) -> (ScratchNode, String) {
    lab.wait_for_pool("worker", "Ready", "True");
    let [down] = lab.add_nodes("master");
    lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("a")));
    let first = lab.target("worker");
    let mut node = ScratchNode::provision(lab.cluster.clone(), &noted("a"));
    node.start(&[]);
    node.wait_until("it is adopted", |seen| seen.is_done_at(&first));
    node.block_drain("database");
    lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("b")));
    node.wait_for("Working", "keep-database");
    let waiting = Node::register(lab.cluster.clone());
    waiting.wait_until("it is tainted", Seen::is_tainted);

    lab.cluster.kubectl(&["annotate", "-n", MCO_NAMESPACE, OWN, &format!("{UNINSTALL}=")]).ok();
    // As the manual says to, for a node whose daemon will not answer.
    let awaited = format!("{}: its daemon has yet to answer", down.name);
    lab.operator.as_ref().unwrap().wait_for_output(&awaited);
    down.patch(json!({"metadata": {"annotations": {annotation_key("state"): null}}}));
    wait_until("it is done", || {
        (lab.cluster.api.get(&workload(OWN))["metadata"]["annotations"][UNINSTALL] == "done")
            .then_some(())
    });
    for seen in [node.get(), waiting.get()] {
        let annotations = seen.0["metadata"]["annotations"].to_string();
        assert!(!seen.is_cordoned() && !seen.is_tainted(), "{}", seen.0);
        assert!(!annotations.contains("machine"), "{annotations}");
    }
    assert!(pod_of(lab, DEPLOYMENT).is_none());
    lab.cluster.api.delete(&format!("{NODES}/{}", waiting.name));
    lab.stop_operator();
    (lab.controller, node.daemon) = (None, None);
    let roles = lab.cluster.kubectl(&["get", "clusterroles,clusterrolebindings", "-o", "name"]);
    roles.omits("machine-config-daemon").omits("machine-config-controller");

    // No controller here would empty the namespace, so it stays.
    let definitions = format!("{PROJECT}/packaging/manifests/definitions.yaml");
    lab.cluster.kubectl(&["delete", "-f", &definitions]).ok();
    lab.cluster.kubectl(&["annotate", "-n", MCO_NAMESPACE, OWN, &format!("{UNINSTALL}-")]).ok();
    let lease = ["delete", "-n", MCO_NAMESPACE, "lease", "machine-config-controller"];
    lab.cluster.kubectl(&lease).ok();
    assert_eq!(node.files.read(NOTE), "a");
    (node, first)
}

#[test]
#[ignore = "needs a cluster"]
fn a_reinstall_changes_no_host_and_waits_for_its_configs() {
    let mut lab = shipped();
    let (mut node, first) = uninstall(&mut lab);
    // The controller is first, and takes the node for one that has never had a config.
    start(&mut lab);
    node.wait_until("it has a turn", Seen::is_updating);
    node.start(&[]);
    lab.wait_for_pool("worker", "Stalled", &format!("{} has {first}, which this", node.name));
    node.wait_until("it stays", |seen| seen.is_done_at(&first));

    lab.apply_config("10-note", "worker", &noted("a"));
    lab.wait_for_pool(
        "worker",
        "Ready",
        &format!("True: All nodes are updated with MachineConfig {first}"),
    );
    assert!(node.files.read(NOTE) == "a" && !node.get().is_cordoned());
}

#[test]
#[ignore = "needs a cluster"]
fn an_operator_whose_deployment_is_deleted_installs_nothing_again() {
    let lab = shipped();
    lab.wait_for_pool("worker", "Ready", "True");
    lab.cluster.kubectl(&["annotate", "-n", MCO_NAMESPACE, OWN, &format!("{UNINSTALL}=")]).ok();
    lab.wait_for_event("Uninstalled", "");
    lab.cluster.kubectl(&["delete", "-n", MCO_NAMESPACE, OWN]).ok();
    lab.wait_for_event("Degraded", "has been deleted");
    assert!(pod_of(&lab, DEPLOYMENT).is_none());
}

#[test]
#[ignore = "needs a cluster"]
fn a_new_pool_replaces_an_unknown_config_once_it_is_told_to() {
    let mut lab = Installation::prepare_by(Method::Kustomize, Platform::Plain);
    let node = Node::register(lab.cluster.clone());
    ["currentConfig", "desiredConfig"].iter().for_each(|key| node.annotate(key, "rendered-old"));
    node.annotate("state", "Done");
    start(&mut lab);
    lab.wait_for_pool("worker", "Stalled", "`kubectl annotate mcp worker machine-config/adopt=`");
    assert!(!node.get().is_updating());
    let mut wait = std::process::Command::new(MCDCTL);
    wait.args(["wait", "worker", "--kubeconfig"]).arg(lab.cluster.admin_kubeconfig());
    run(&mut wait).exits(1).says("which this cluster lacks");
    lab.cluster.kubectl(&["annotate", "mcp", "worker", "machine-config/adopt="]).ok();
    node.wait_until("it has its turn", Seen::is_updating);
}
