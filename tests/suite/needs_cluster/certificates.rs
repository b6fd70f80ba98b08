//! What the ControllerConfig carries. There is one for all nodes, so each test has its own cluster.

use base64::prelude::*;

use crate::lab::*;
use crate::support::*;

const KUBELET_CA: &str = "/etc/kubernetes/kubelet-ca.crt";
const SECRET: &str = "/etc/mco/internal-registry-pull-secret.json";
const REGISTRIES: &str = "/etc/docker/certs.d";
const NAME: &str = "machine-config-controller";

fn create(node: &Node, spec: Value) {
    let object = with(machine_config(NAME, spec), json!({"kind": "ControllerConfig"}));
    node.cluster.api.create(&format!("{MCO_API}/controllerconfigs"), &object);
}

fn patch(node: &Node, patch: Value) -> Value {
    node.cluster.api.patch(&format!("{MCO_API}/controllerconfigs/{NAME}"), &patch)
}

fn sync(node: &Node, change: Value) {
    let version = patch(node, change)["metadata"]["resourceVersion"].take();
    node.wait_until("the node has synced", |seen| {
        version == seen.annotation("lastSyncedControllerConfigResourceVersion")
    });
}

fn bundle(file: &str, data: &str) -> Value {
    json!({"file": file, "data": BASE64_STANDARD.encode(data)})
}

#[test]
#[ignore = "needs a cluster"]
fn certificates_rotate_apart_from_the_config_and_only_ours_are_removed() {
    let stale = files([file(KUBELET_CA, "as rendered\n")]);
    let mut node = ScratchNode::provision(Cluster::start(), &stale);
    node.files.write(&format!("{REGISTRIES}/theirs.test/ca.crt"), "theirs");
    create(
        &node,
        json!({
            "kubeAPIServerServingCAData": BASE64_STANDARD.encode("first"),
            "internalRegistryPullSecret": BASE64_STANDARD.encode("{}"),
            "imageRegistryBundleData": [bundle("ours.test..5000", "ours")],
            "imageRegistryBundleUserData": null,
        }),
    );
    node.start(&[]);
    node.wait_for_done("a");
    let host = &node.files;
    assert_eq!((host.read(KUBELET_CA).as_str(), host.mode(SECRET)), ("first\n", 0o600));
    assert_eq!(host.read(&format!("{REGISTRIES}/ours.test:5000/ca.crt")), "ours");

    let watch = node.watch();
    let second = BASE64_STANDARD.encode("second");
    sync(
        &node,
        json!({"spec": {"kubeAPIServerServingCAData": second, "imageRegistryBundleData": []}}),
    );
    assert_eq!(node.story(&watch), ["Done"]);
    assert!(!host.exists(&format!("{REGISTRIES}/ours.test:5000")));
    assert_eq!(host.read(&format!("{REGISTRIES}/theirs.test/ca.crt")), "theirs");
    node.roll_out("b", &with(stale, keyed("key")));
    node.wait_for_done("b");
    assert_eq!(host.read(KUBELET_CA), "second\n");

    patch(&node, json!({"spec": {"imageRegistryBundleData": [bundle("a/b", "x")]}}));
    node.wait_for("Degraded", "\"a/b\" is not the name of a registry");
    sync(&node, json!({"spec": {"imageRegistryBundleData": []}}));
    node.wait_for_done("b");
}

#[test]
#[ignore = "needs a cluster"]
fn a_new_server_authority_reaches_both_kubeconfigs() {
    const BOOTSTRAP: &str = "/etc/kubernetes/kubeconfig";
    const NAMESPACE: &str = "openshift-machine-config-operator";
    let mut node = ScratchNode::provision(Cluster::start(), &empty());
    node.files.write(BOOTSTRAP, node.files.read(KUBELET_KUBECONFIG));
    let (api, elsewhere) = (&node.cluster.api, Scratch::bare());
    let both =
        node.cluster.authority.certificate() + &Authority::create(&elsewhere.root).certificate();
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": NAMESPACE}}));
    api.create(
        &format!("/api/v1/namespaces/{NAMESPACE}/configmaps"),
        &json!({"metadata": {"name": "kubeconfig-data"}, "data": {"ca-bundle.crt": both}}),
    );
    create(&node, json!({}));
    node.start(&[]);
    assert_eq!(node.wait_for_event("NodeDone", "")["metadata"]["namespace"], NAMESPACE);

    sync(
        &node,
        json!({"metadata": {"annotations": {annotation_key("service-ca-rotate"): "true"}}}),
    );
    assert_eq!(node.get().annotation("lastObservedServerCAAnnotation"), "true");
    for path in [BOOTSTRAP, KUBELET_KUBECONFIG] {
        assert!(node.files.read(path).contains(&BASE64_STANDARD.encode(&both)), "{path}");
    }
    node.roll_out("b", &keyed("key"));
    node.wait_for_done("b");
}
